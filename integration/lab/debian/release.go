// Package debian builds the root file systems of the lab's machines, from the package sources of the
// machine that the lab runs on, and keeps them in a cache.
//
// A root is Debian as its packages leave it. It has no name, address or key, so any number of machines
// can start from it.
package debian

import (
	"fmt"
	"strconv"
)

// Release is the number of a Debian release.
type Release int

// The releases that a machine can run.
const (
	Bookworm Release = 12
	Trixie   Release = 13
	Latest           = Trixie
)

var codenames = map[Release]string{Bookworm: "bookworm", Trixie: "trixie"}

// ParseRelease reads a release's number or code name.
func ParseRelease(text string) (Release, error) {
	for release, codename := range codenames {
		if text == codename || text == strconv.Itoa(int(release)) {
			return release, nil
		}
	}
	return 0, fmt.Errorf("the lab has no Debian %q; use 12 (bookworm) or 13 (trixie)", text)
}

// Codename is the name by which apt knows r.
func (r Release) Codename() string { return codenames[r] }
