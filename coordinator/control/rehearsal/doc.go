// Package rehearsal queues rehearsals, gives them to their hosts, and keeps their verdicts for as long as they hold.
//
// A rehearsal changes nothing about where a VM runs, so the leader may give one up at any time. Its hosts clean up by themselves.
// Package verdict says what the finished ones mean for a move.
package rehearsal
