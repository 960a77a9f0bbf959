package config

import (
	"strings"
	"testing"
)

func TestPorts(t *testing.T) {
	const content = minimal + "ports: {service/web: 8080, db: [\"15432:5432\", \"9000:metrics\"], cache: }\nenvironments: {qa: {ports: null}}\n"
	equal(t, must(resolve(t, content, "")).Ports, []Port{{"cache", 0, "", nil}, {"db", 15432, "5432", nil}, {"db", 9000, "metrics", nil}, {"service/web", 8080, "", nil}})
	equal(t, must(resolve(t, content, "qa")).Ports, nil)
	equal(t, must(resolve(t, minimal+"ports: {}", "")).Ports, []Port{})
	equal(t, must(resolve(t, minimal+"ports: {web: 22:22}", "")).Ports, []Port{{"web", 22, "22", nil}}) // no number of YAML 1.1
}

func TestSync(t *testing.T) {
	for text, want := range map[string]Sync{
		"true": {Enabled: true}, "false": {}, "null": {}, "{run: kill -HUP $$}": {Enabled: true, Run: "kill -HUP $$"},
		"{ignoreRunSteps: true}": {Enabled: true, IgnoreRunSteps: true},
		"restart":                {Enabled: true, Restart: true}, "{restart: true, ignoreRunSteps: true}": {Enabled: true, Restart: true, IgnoreRunSteps: true},
	} {
		content := minimal + "images: {api: {sync: " + text + "}}\nenvironments: {prod: {images: {api: {sync: false}}}}"
		equal(t, must(resolve(t, content, "")).Images["api"].Sync, want)
		equal(t, must(resolve(t, content, "prod")).Images["api"].Sync.Enabled, false)
	}
}

func TestAnEnvironmentReplacesAWholeTask(t *testing.T) {
	const content = minimal + "tasks: {seed: {from: deployment/api, command: [./seed]}}\nenvironments: {dev: {tasks: {seed: 'run:seed'}}}"
	equal(t, must(resolve(t, content, "")).Tasks["seed"], Task{From: "deployment/api", Command: []string{"./seed"}})
	equal(t, must(resolve(t, content, "dev")).Tasks["seed"], Task{Run: "run:seed"})
}

func TestFaultsInPortsSyncAndTasks(t *testing.T) {
	for text, want := range map[string]string{
		"ports: {web: 70000}":                        "is not a port",
		"ports: {web: '80:'}":                        "is not a port",
		"ports: {web: 8080/tcp}":                     "is not a port",
		"ports: {a: 80, b: '80:81'}":                 "both have the local port 80",
		"images: {api: {sync: yes}}":                 "sync must be true, false or restart",
		"tasks: {a: {from: deployment/a}}":           "has no command",
		"tasks: {a: {command: [x]}}":                 "go with from",
		"tasks: {a: {run: x, from: deployment/api}}": "both run and from",
	} {
		if _, err := resolve(t, minimal+text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
