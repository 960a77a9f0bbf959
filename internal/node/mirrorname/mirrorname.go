// Package mirrorname names the images that nodes share: shipit.invalid/DIGEST/shop/api:1ded273.
//
// The digest is in the path, and the image is pulled by its tag. Spegel 0.7 and 0.8 answer a pull by
// digest with 404 when two nodes have the image, because it asks for the same key twice in a row.
package mirrorname

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// Registry begins each name. No resolver answers for .invalid and no public certificate names it, so a
// pull that the mirror cannot serve ends there.
const Registry = "shipit.invalid"

// digits of the digest are in a name. That is too long for an account on Docker Hub, should a node
// send all its pulls to a copy of that.
const digits = 32

var prefix = regexp.MustCompile(fmt.Sprintf("^%s/[0-9a-f]{%d}/", regexp.QuoteMeta(Registry), digits))

// Is reports whether the nodes pull an image from each other.
func Is(ref string) bool { return strings.HasPrefix(ref, Registry+"/") }

// Repository is that of one content of an image. Before the build, the content may be empty.
func Repository(name string, content digest.Digest) string {
	if content.Validate() != nil {
		return Registry + "/" + pathOf(name)
	}
	return Registry + "/" + content.Encoded()[:digits] + "/" + pathOf(name)
}

// Plain is a reference without what Repository has put before it.
func Plain(ref string) string { return prefix.ReplaceAllString(ref, "") }

// Pattern is a regular expression for every Repository of an image.
func Pattern(name string) string {
	return prefix.String()[1:] + regexp.QuoteMeta(pathOf(name))
}

func pathOf(name string) string {
	named, err := reference.ParseNormalizedNamed(name)
	switch {
	case err != nil:
		return name
	case strings.Contains(reference.Domain(named), ":"): // a port cannot be part of a path
		return reference.Path(named)
	}
	return reference.FamiliarName(named)
}
