package env

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Colour is a terminal's code for a colour. All codes have the same length, so a column stays aligned if each cell has one.
type Colour string

// The colours.
const (
	Red      Colour = "31"
	Green    Colour = "32"
	Yellow   Colour = "33"
	Ordinary Colour = "39"
)

// Palette is true if a stream can show colour.
type Palette bool

// PaletteOf returns the palette of a stream. Only a terminal gets colour, and NO_COLOR turns that off.
func PaletteOf(w io.Writer) Palette {
	return Palette(isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Paint escapes text, and colours it if the stream allows that.
func (p Palette) Paint(c Colour, text string) string {
	if !p {
		return Escape(text)
	}
	return "\x1b[" + string(c) + "m" + Escape(text) + "\x1b[0m"
}

// colourOf returns the colour for the name of a phase, a health or an event type.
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
