package plan

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func builtFrom(content, inputs, base string) release.Image {
	image := release.Image{
		Name: "api", Inputs: digest.Digest(inputs),
		Variants: map[string]release.Variant{"linux/amd64": {ID: digest.FromString(content)}},
	}
	if base != "" {
		image.Bases = map[string]digest.Digest{"docker.io/library/alpine:3": digest.FromString(base)}
	}
	return image
}

func pulledAs(ref, content string) release.Image {
	image := builtFrom(content, ref, "")
	image.Pulled = &release.Upstream{Ref: ref}
	return image
}

func TestDefaultMessageSaysWhatChangedBesidesTheSource(t *testing.T) {
	const again = "api built again from the same source"
	for name, c := range map[string]struct {
		was, now     release.Image
		commit, want string
	}{
		"an edit":              {was: builtFrom("1", "a", "x"), now: builtFrom("2", "b", "x"), want: "Subject"},
		"a newer base":         {was: builtFrom("1", "a", "x"), now: builtFrom("2", "a", "y"), want: "newer base image alpine:3"},
		"a base with no say":   {was: builtFrom("1", "a", "x"), now: builtFrom("1", "a", "y"), want: "Subject"},
		"an unrecorded base":   {was: builtFrom("1", "a", ""), now: builtFrom("2", "a", "y"), want: again},
		"the same base":        {was: builtFrom("1", "a", "x"), now: builtFrom("2", "a", "x"), want: again},
		"no inputs":            {was: builtFrom("1", "", ""), now: builtFrom("2", "", ""), want: again},
		"no inputs, a commit":  {was: builtFrom("1", "", ""), now: builtFrom("2", "", ""), commit: "new", want: "Subject"},
		"a moved tag":          {was: pulledAs("db:15", "1"), now: pulledAs("db:15", "2"), want: "newer db:15"},
		"moved, with a commit": {was: pulledAs("db:15", "1"), now: pulledAs("db:15", "2"), commit: "new", want: "Subject; newer db:15"},
		"another tag":          {was: pulledAs("db:15", "1"), now: pulledAs("db:16", "2"), commit: "new", want: "Subject"},
	} {
		history := release.History{
			{Number: 1, Applied: true, Status: release.Healthy, Origin: release.Origin{Commit: "old"}, Images: []release.Image{c.was}},
			{Number: 2, Applied: true, Status: release.Failed, Images: []release.Image{c.now}},
		}
		origin := release.Origin{Commit: cmp.Or(c.commit, "old"), Message: "Subject"}
		if got := DefaultMessage(origin, []release.Image{c.now}, history); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPulledImagesAreTaggedByTheirContent(t *testing.T) {
	id, long := digest.FromString("1").Encoded(), strings.Repeat("x", 128)
	for ref, want := range map[string]string{
		"db:15": "15", "host:5000/db:15@sha256:" + id: "15", "db@sha256:" + id: "pulled", "db:" + long: long[:111],
	} {
		running := pulledAs("db:other", "1")
		running.Tag = "other-" + id[:8]
		if got := Tags(pulledAs(ref, "1"), running, "1ded273"); !slices.Equal(got, []string{want + "-" + id[:8], want + "-" + id[:16]}) {
			t.Errorf("%s has the tags %q", ref, got)
		}
	}
}
