// Package proto holds the source of the public API. The drover command reads the comments in it to explain the fields of objects.
package proto

import "embed"

// Source has the files of drover/v1.
//
//go:embed drover/v1/*.proto
var Source embed.FS
