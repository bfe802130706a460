package convert

import (
	"cmp"
	"path"
	"regexp"
	"strings"
)

const maxName = 63

var (
	notInName      = regexp.MustCompile(`[^a-z0-9.]+`)
	fileExtensions = regexp.MustCompile(`(\.(qcow2|raw|img|iso|vmdk|gz|xz|zst|tar))+$`)
)

// image returns the name of the Image for a container image, a URL or another source that a disk is filled from.
func (m *machine) image(origin value) string {
	from := strings.TrimPrefix(origin.text(), "docker://")
	if from == "" {
		origin.fail("is missing")
		return ""
	}
	usual := imageName(from)
	if chosen := cmp.Or(m.Images[origin.text()], m.Images[from], m.Images[usual], m.Images[""]); chosen != "" {
		return chosen
	}
	if other := m.imageSources[usual]; other != "" && other != from {
		origin.fail("%s and %s would both become the image %s; name one with --image SOURCE=IMAGE", other, from, usual)
	}
	m.imageSources[usual] = from
	origin.note("%s becomes the image %s; import the disk of %s with drover image import, or choose another with --image",
		origin.path, usual, from)
	return usual
}

// imageName names an image after the last part of its source, with the tag: quay.io/containerdisks/fedora:40 gives fedora-40.
func imageName(source string) string {
	source, _, _ = strings.Cut(source, "?")
	last, _, _ := strings.Cut(path.Base(source), "@")
	return plainName(fileExtensions.ReplaceAllString(strings.TrimSuffix(last, ":latest"), ""))
}

// plainName turns any text into a name that an object can have.
func plainName(text string) string {
	name := notInName.ReplaceAllString(strings.ToLower(text), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), maxName)], "-."), "disk")
}
