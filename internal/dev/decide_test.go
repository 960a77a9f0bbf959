package dev

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
)

func fileKey(path string) watch.Key  { return watch.Key{Kind: watch.File, Name: path} }
func imageKey(name string) watch.Key { return watch.Key{Kind: watch.Image, Name: name} }
func whenKey(entry string) watch.Key { return watch.Key{Kind: watch.When, Name: entry} }

func TestWhatAChangeNeeds(t *testing.T) {
	usual := situation{
		images: map[string]syncableImage{
			"web": {filesChanged: true}, "api": {filesChanged: true}, "newArgs": {}, "base": {filesChanged: true, baseOf: "api"},
		},
		deployReads: map[string]bool{"/deploy.yaml": true},
	}
	suspended := usual
	suspended.suspended = errors.New("the last deploy failed")
	web := imageKey("web")
	for name, test := range map[string]struct {
		situation
		changed []watch.Key
		want    string
	}{
		"files of images":          {usual, []watch.Key{imageKey("api"), web}, "sync [api web]"},
		"a prepare hook's source":  {usual, []watch.Key{fileKey("/page.in")}, "sync []"},
		"that and an image":        {usual, []watch.Key{fileKey("/page.in"), web}, "sync [web]"},
		"deploy.yaml and an image": {usual, []watch.Key{fileKey("/deploy.yaml"), web}, "deploy: <nil>"},
		"an image with no sync":    {usual, []watch.Key{imageKey("worker"), web}, "deploy: <nil>"},
		"a build argument":         {usual, []watch.Key{imageKey("newArgs")}, "deploy: <nil>"},
		"a broken manifest":        {usual, []watch.Key{{Kind: watch.Failure}}, "deploy: <nil>"},
		"a base image":             {usual, []watch.Key{imageKey("base")}, "deploy: api is built on base"},
		"a path under when":        {usual, []watch.Key{web, whenKey("web")}, "deploy: a hook runs when web changes"},
		"after a failure":          {suspended, []watch.Key{web}, "deploy: the last deploy failed"},
		"a manifest after that":    {suspended, []watch.Key{fileKey("/deploy.yaml")}, "deploy: <nil>"},
		"no image has sync":        {situation{}, []watch.Key{fileKey("/page.in"), whenKey("seeds")}, "deploy: <nil>"},
	} {
		d := decide(test.situation, test.changed)
		got := fmt.Sprint("sync ", d.sync)
		if d.deploy {
			got = fmt.Sprint("deploy: ", d.reason)
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestHowAChangeIsDescribed(t *testing.T) {
	s := &scanner{project: &project.Project{Config: &config.Config{Dir: "/shop"}}}
	manifest := fileKey("/shop/k8s/web.yaml")
	for _, test := range []struct {
		changed []watch.Key
		want    []string
	}{
		{[]watch.Key{manifest, whenKey("seeds")}, []string{"seeds", "k8s/web.yaml"}},
		{[]watch.Key{fileKey("/shop/schema.sql"), whenKey("schema.sql")}, []string{"schema.sql"}},
		{[]watch.Key{manifest, imageKey("web")}, []string{"k8s/web.yaml"}},
		{[]watch.Key{imageKey("web"), whenKey("seeds")}, []string{"seeds", "the source of web"}},
		{[]watch.Key{{Kind: watch.Failure}}, nil},
	} {
		if got := s.describe(test.changed); !slices.Equal(got, test.want) {
			t.Errorf("%v: got %q, want %q", test.changed, got, test.want)
		}
	}
}

func TestSyncEndsWithItsRelease(t *testing.T) {
	ours := &release.Record{Number: 1, Applied: true, Started: time.Unix(1, 0)}
	for name, test := range map[string]struct {
		now  release.History
		want string
	}{
		"nothing happened":    {release.History{ours}, "<nil>"},
		"a rollback":          {release.History{ours, {Number: 2, Applied: true}}, "release 2 is not from this"},
		"a deploy under way":  {release.History{ours, {Number: 2}}, "release 2 is not from this"},
		"down":                {nil, "no longer deployed"},
		"down and up":         {release.History{{Number: 1, Applied: true, Started: time.Unix(2, 0)}}, "release 1 is not from this"},
		"protected, in place": {release.History{{Number: 1, Applied: true, Started: ours.Started, Protected: true}}, "`protect`"},
	} {
		if got := fmt.Sprint(checkSameRelease(release.History{ours}, test.now)); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
