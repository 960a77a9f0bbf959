package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func imageFrom(t *testing.T, settings string) (Image, error) {
	file, err := load(filepath.Join(t.TempDir(), "deploy.yaml"), minimal+"images:\n  db: {pull: true}\n  "+settings+"\n")
	if err != nil {
		return Image{}, err
	}
	c, err := file.resolveAll("", testVariables)
	if err != nil {
		return Image{}, err
	}
	return c.Images["api"], nil
}

func TestACommandStaysAsTyped(t *testing.T) {
	image := must(imageFrom(t, `api: {command: 'ko "${SHIPIT_OUTPUT}" $$', inputs: [cmd, "!cmd/out", "**/*.go"]}`))
	equal(t, image.Command, `ko "${SHIPIT_OUTPUT}" $$`)
	equal(t, image.Inputs, Patterns{
		Include: []string{image.Context + "/cmd", image.Context + "/**/*.go"}, Exclude: []string{image.Context + "/cmd/out"},
	})
}

func TestKeysOfAnotherKindOfImageAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		"api: {command: ko, dockerfile: D}":   "dockerfile does not apply to an image that a command builds",
		"api: {command: ' '}":                 "command is empty",
		"api: {inputs: cmd}":                  "inputs goes with command",
		"api: {command: ko, inputs: ['!a']}":  "only leaves files out",
		"api: {command: ko, inputs: ['a[']}":  "not a valid pattern",
		"api: {command: ko, inputs: [a, '']}": "inputs has an empty item",
		"api: {pull: true, context: a}":       "context does not apply to an image that is pulled",
		"api: {prepare: {inputs: a}}":         "prepare has no command",
		"api: {pull: true, prepare: make}":    "prepare does not apply",
		"api: {pull: always}":                 "true or false",
		"api: {plainHTTP: true}":              "plainHTTP goes with pull",
		"api:15: {pull: true}":                "belongs in the manifests",
		"api: {contexts: {a: 'image:db'}}":    "the pulled image db as a context",
	} {
		if _, err := imageFrom(t, settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
