package mirrorname

import (
	"regexp"
	"testing"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

func TestRepository(t *testing.T) {
	content := digest.FromString("")
	const start = "shipit.invalid/e3b0c44298fc1c149afbf4c8996fb924/"
	paths := map[string]string{
		"api": "api", "docker.io/library/api": "api", "shop/api": "shop/api", "ghcr.io/me/api": "ghcr.io/me/api", "localhost:5000/web": "web",
	}
	for name, path := range paths {
		got := Repository(name, content)
		if _, err := reference.ParseNamed(got); err != nil || got != start+path || !Is(got) || Plain(got) != path {
			t.Errorf("%s is %s: %v", name, got, err)
		}
		for other, otherPath := range paths {
			if matches := regexp.MustCompile("^" + Pattern(other) + "$").MatchString(got); matches != (otherPath == path) {
				t.Errorf("the pattern of %s matches %s: %t", other, got, matches)
			}
		}
	}
}
