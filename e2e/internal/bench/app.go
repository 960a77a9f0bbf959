package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	shipit   = "shipit"
	registry = "registry"
	imported = "import"
	// whole is shipit with no deltas.
	whole    = "whole"
	pageFile = "services/api/src/index.html"
)

var defaultTools = []string{shipit, registry, imported}

// app is a default sample that one tool deploys. It shares no layer with any other.
type app struct {
	tool, name, work, dir string
	// link is the one that the app is measured on.
	link     link
	deployed bool
	// edits counts the changes that have been made, so that each is new.
	edits int
}

type measurement struct {
	began   time.Time
	seconds float64
	// untilCreated is the seconds until containerd created api's container, or 0 if the deploy made none. Unlike
	// the rest, it does not depend on when the kubelet next looks.
	untilCreated float64
	// sent is all that left the workstation, in bytes.
	sent int64
	// imageSize is that of the images' compressed layers, if the case has a target for it.
	imageSize int64
	// memory is the peak resident size of the tool's largest process, in bytes.
	memory int64
	phases []phase
}

type phase struct {
	Name    string
	Seconds float64
}

func newApp(tool string) (*app, error) {
	work, err := os.MkdirTemp("", "")
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s-%.6s", tool, strings.ToLower(rand.Text()))
	a := &app{tool: tool, name: name, work: work, dir: filepath.Join(work, "app")}
	_, err = run("", script("sample"), a.dir, a.name)
	return a, err
}

func (a *app) usesShipit() bool { return a.tool == shipit || a.tool == whole }

func (a *app) deploy(command string) (m measurement, err error) {
	cmd := exec.Command(script("baseline"), a.tool)
	if a.usesShipit() {
		cmd = exec.Command(os.Getenv("SHIPIT_BIN"), command, "-o", "json")
	}
	cmd.Dir = a.dir
	cmd.Env = append(cmd.Environ(), "XDG_CACHE_HOME="+filepath.Join(a.work, "cache"), "REGISTRY="+a.link.registry())
	if a.tool == whole {
		cmd.Env = append(cmd.Env, "SHIPIT_DELTAS=never")
	}
	if a.link == uplink && !a.deployed {
		cmd.Env = append(cmd.Env, "FIRST_ALONE=1")
	}
	a.deployed = true

	before, err := sent()
	if err != nil {
		return m, err
	}
	m.began = time.Now()
	out, err := output(cmd)
	if err != nil {
		return m, err
	}
	m.seconds = time.Since(m.began).Seconds()
	after, err := sent()
	if err != nil {
		return m, err
	}
	m.sent = after - before
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		m.memory = usage.Maxrss << 10
	}
	if a.tool == shipit {
		var result struct{ Phases []phase }
		if err := json.Unmarshal([]byte(out), &result); err != nil {
			return m, fmt.Errorf("reading shipit's output: %w", err)
		}
		m.phases = result.Phases
	}
	return m, nil
}

// checkPage makes sure that a time is that of a deploy which worked.
func (a *app) checkPage() error {
	want, err := os.ReadFile(filepath.Join(a.dir, pageFile))
	if err != nil {
		return err
	}
	address, err := a.podAddress()
	if err != nil {
		return err
	}
	page, err := run("", "curl", "-fsS", "--retry", "5", "--retry-connrefused", "http://"+address+":8080/")
	if err == nil && page != strings.TrimSpace(string(want)) {
		return fmt.Errorf("api serves %q, not %q", page, want)
	}
	return err
}

// containerCreated asks containerd, since a pod's status has only whole seconds.
func (a *app) containerCreated() (time.Time, error) {
	place, err := run("", "kubectl", "-n", a.name, "get", "pods", "-l", "app=api", "-o",
		"go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.spec.nodeName}} {{(index .status.containerStatuses 0).containerID}}{{end}}{{end}}")
	if err != nil {
		return time.Time{}, err
	}
	node, id, _ := strings.Cut(place, " containerd://")
	text, err := run("", labScript, "on", node, "ctr", "-n", "k8s.io", "containers", "info", id)
	if err != nil {
		return time.Time{}, err
	}
	var info struct{ CreatedAt time.Time }
	err = json.Unmarshal([]byte(text), &info)
	return info.CreatedAt, err
}

func (a *app) podAddress() (string, error) {
	return run("", "kubectl", "-n", a.name, "get", "pods", "-l", "app=api", "-o",
		"go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.status.podIP}}{{end}}{{end}}")
}

// remove frees the nodes and the disk, of which a full benchmark would else take tens of gigabytes.
func (a *app) remove() error {
	_, err := run("", "kubectl", "delete", "namespace", a.name, "--ignore-not-found")
	for _, node := range nodes {
		err = errors.Join(err, removeImages(node, a.name))
	}
	return errors.Join(err, os.RemoveAll(a.work))
}
