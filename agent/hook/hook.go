//go:build !hooks

// Package hook lets a test stop an agent at an exact step. Only a build with the tag "hooks" can be stopped.
package hook

import "context"

// Reach does nothing.
func Reach(context.Context, string) {}
