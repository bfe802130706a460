package cli

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// colour is a terminal's code for one. They are equally long, so cells that all have one stay aligned.
type colour string

const (
	red      colour = "31"
	green    colour = "32"
	yellow   colour = "33"
	ordinary colour = "39"
)

// palette is whether a stream takes colour.
type palette bool

func paletteOf(w io.Writer) palette {
	return palette(isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// paint makes text plain first.
func (p palette) paint(c colour, text string) string {
	if !p {
		return plain(text)
	}
	return "\x1b[" + string(c) + "m" + plain(text) + "\x1b[0m"
}

// colourOf judges a phase, or the like.
func colourOf(phase string) colour {
	switch first, rest, _ := strings.Cut(phase, ","); first {
	case "Failed", "Unresolved", "Unknown", "NotReady", "Unhealthy", "Crashed":
		return red
	case "Pending", "Warning":
		return yellow
	case "Running", "Ready", "Healthy", "Succeeded":
		if rest != "" {
			return yellow
		}
		return green
	default:
		return ordinary
	}
}
