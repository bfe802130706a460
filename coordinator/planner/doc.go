// Package planner answers questions about many VMs at once. Like the scheduler, whose rules it
// goes by, it works on a state and does no I/O.
package planner
