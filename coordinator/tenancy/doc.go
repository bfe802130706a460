// Package tenancy keeps teams apart. A team is a VMGroup, and a tenant is a user who is limited to some of those.
//
// It answers three questions, all from a state and without I/O:
//
//   - What may this user see and name? That is their Scope. What lies outside it is answered as if it did not exist.
//   - May the cluster store this? Admit holds a command to the quotas and allowances of the groups that it touches. It runs in the
//     leader's turn, so calls that arrive together are judged one after the other.
//   - Whose is this volume? A VM's spec says so while the VM has it. After that the state remembers, so that one team's new VM
//     cannot boot another's old disk.
package tenancy
