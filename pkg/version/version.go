// Package version tells which build of Drover this is.
package version

import (
	"runtime/debug"
	"strings"
	"sync"
)

// version is set by the Makefile, through the linker.
var version string

// String returns the version of this build. One from go install has that of its module.
func String() string { return current() }

var current = sync.OnceValue(func() string {
	if version != "" {
		return version
	} else if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version
	}
	return "development"
})
