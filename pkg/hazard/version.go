package hazard

// Version is the first three numbers of a version, in an order that compares. Zero is unknown.
type Version uint64

const versionBase = 10_000

// V returns a version.
func V(major, minor, patch uint64) Version {
	return Version((major*versionBase+minor)*versionBase + patch)
}

// ParseVersion reads the start of a text such as "11.3.0" or "6.1.0-50-amd64". It does not allocate.
func ParseVersion(text string) Version {
	var numbers [3]uint64
	i := 0
	for _, c := range text {
		switch {
		case '0' <= c && c <= '9':
			numbers[i] = min(10*numbers[i]+uint64(c-'0'), versionBase-1)
		case c == '.' && i < len(numbers)-1:
			i++
		default:
			return V(numbers[0], numbers[1], numbers[2])
		}
	}
	return V(numbers[0], numbers[1], numbers[2])
}

// release leaves out the patch level.
func (v Version) release() Version { return v - v%versionBase }

// before reports whether the version is known, and lower than another.
func (v Version) before(other Version) bool { return v != 0 && v < other }

// within reports whether the version is at least one, and lower than another.
func (v Version) within(first, fixed Version) bool { return first <= v && v < fixed }
