// Package control holds the decisions of a cluster: what follows from a call, from an agent's report, and from the
// passing of time.
//
// It does no I/O. The leader hands a txn.Turn the state, the time and a seed, feeds it whatever has happened, and gets
// back one log entry.
//
// This package has the entry points that span several subjects: Apply, Delete, Report, Tick, Settle and Assignments.
// Each subject has a package below it, and imports only those before it in this list:
//
//   - txn: turns, drafts and the audit log
//   - access: users, tokens and revocation
//   - vm: the life of a VM
//   - adoption: domains that become VMs, and VMs that are given back
//   - backups: the records of backups, and their policies
//   - migration: one move, from its verdict to its outcome
//   - hotplug: changes to a running guest, and restarts
//   - rehearsal: canaries, and the verdicts on pairs of hosts
//   - placement: first hosts, preemption and eviction
//   - job: drains, rebalances and maintenance
//   - host: hosts' facts, labels, taints and fences
//   - restore: restoring a snapshot, and guests that turn up where they were not expected
package control
