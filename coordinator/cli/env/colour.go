package env

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Colour is a terminal's code for one. They are equally long, so cells that all have one stay aligned.
type Colour string

const (
	Red      Colour = "31"
	Green    Colour = "32"
	Yellow   Colour = "33"
	Ordinary Colour = "39"
)

// palette is whether a stream takes colour.
type palette bool

func PaletteOf(w io.Writer) palette {
	return palette(isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Paint makes text plain first.
func (p palette) Paint(c Colour, text string) string {
	if !p {
		return Plain(text)
	}
	return "\x1b[" + string(c) + "m" + Plain(text) + "\x1b[0m"
}

// colourOf judges a phase, or the like.
func colourOf(phase string) Colour {
	switch first, rest, _ := strings.Cut(phase, ","); first {
	case "Failed", "Unresolved", "Unknown", "NotReady", "Unhealthy", "Crashed":
		return Red
	case "Pending", "Warning":
		return Yellow
	case "Running", "Ready", "Healthy", "Succeeded":
		if rest != "" {
			return Yellow
		}
		return Green
	default:
		return Ordinary
	}
}
