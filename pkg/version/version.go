// Package version tells which build of Drover this is.
package version

// version is set by the Makefile, through the linker.
var version = "development"

// String returns the version of this build.
func String() string { return version }
