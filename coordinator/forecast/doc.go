// Package forecast says how long a migration will take and pause its guest, and chooses the settings that depend on that.
//
// A forecast has three parts:
//
//   - What the hosts and their link can do, which is learnt from past moves and canaries (history.go, costs.go and link.go).
//   - What the guest does, which an agent has read (guest.go).
//   - The passes over its memory, played through as the source's agent steers them (passes.go).
//
// Its ranges come from the errors of the forecasts that past migrations keep, and grow with whatever is not known (ranges.go).
//
// The package does no I/O and stores nothing. A new leader, and the CLI with --from, learn the same from the same state.
package forecast
