// Package txn gathers decisions into a log entry.
//
// A Turn is one entry in the making, and a Draft is one command of it. Each command is applied at once to the turn's own
// copy of the state, so the next decision sees it: many decisions share an entry, and none can overbook another's room.
//
// The leader takes one turn at a time, and every caller waits for it. So a turn has two limits. It is Full when its entry
// is large, and Busy when it has done a few milliseconds of work. What is left waits in the Backlog for the next turn.
package txn
