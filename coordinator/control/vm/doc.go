// Package vm decides the life of a VM: what follows from its spec, from its user's calls, and from what its host reports.
//
// A VM leaves its host only on that host's word, or after a fence. If its guest may run somewhere else, it is not started
// again until every ready host has answered a roll call.
package vm
