// Package host keeps what is known of hosts, and decides when one is fenced.
//
// A silent host keeps its VMs. They are started elsewhere only after its power is known to be off.
package host
