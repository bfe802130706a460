// Package restore brings the cluster's records back in line with what hosts really run: after a snapshot is restored,
// after a fenced host returns, or after someone has moved a guest with virsh.
//
// It believes the hosts over the records, and starts and destroys nothing while two hosts could have the same guest.
package restore
