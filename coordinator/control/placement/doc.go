// Package placement gives pending VMs a host, preempts lesser VMs to make room, and evicts VMs from tainted hosts.
//
// The scheduler makes the choices. This package records each in the same command as its reservation.
package placement
