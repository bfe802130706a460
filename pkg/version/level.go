package version

// Level says how much a program understands of what a cluster stores and tells its hosts. A program
// that reports none has FirstRelease.
type Level uint32

// The feature levels.
const (
	FirstRelease Level = iota
	// Conditions brought conditions of VMs, pause and resume, stray domains, roll calls and problems of pools.
	Conditions
	// Platform brought the facts of hosts and guests beside their CPUs, and the hazards that are judged by them.
	Platform
	// Operations brought journalled operations on running VMs, stored device names, reserved pool space and maintenance jobs.
	Operations
)

// CurrentLevel returns the level of this build.
func CurrentLevel() Level { return Operations }
