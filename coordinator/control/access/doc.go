// Package access decides who has joined the cluster, who has been revoked, and what only an admin may change.
//
// A revocation is a time. Every certificate or token that was issued up to that time is refused, so no list of serial
// numbers is kept.
package access
