package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

type scenario struct {
	name, title string
	// targets have the most that shipit may take on a link, as a share of the registry baseline's time.
	targets map[link]float64
	// maxBytes, if set, is the most that shipit may send to each node over the uplink.
	maxBytes float64
	// setUp, if set, gives the app what prepare then changes. It is deployed, and not timed.
	setUp func(*app) error
	// prepare is not timed.
	prepare func(*app) error
	// command is shipit's. The baselines have only one way to deploy.
	command string
	// once is set if the case cannot be repeated in one app.
	once bool
}

// editTargetOfImport is the most that an edit may take, as a share of the import baseline's time.
const editTargetOfImport = 0.2

var scenarios = []scenario{
	{name: "first", title: "First deploy", targets: map[link]float64{full: 0.85}, prepare: nothing, once: true},
	{name: "edit", title: "One-line edit", targets: map[link]float64{full: 0.65}, prepare: editPage},
	{name: "unchanged", title: "Nothing changed", targets: map[link]float64{full: 0.25}, prepare: nothing},
	{name: "binary", title: "Changed 30 MB binary", prepare: changeBinary, once: true},
	{name: "rollback", title: "Rollback", prepare: deployAndRegret, command: "rollback"},
	{name: "chart", title: "Nothing changed, with a chart", targets: map[link]float64{full: 0.25}, prepare: addChart, once: true},
	{name: "source", title: "One of 400 source files", targets: map[link]float64{uplink: 0.6}, maxBytes: 150e3, setUp: addSources, prepare: editSource},
	{name: "deps", title: "A package added", targets: map[link]float64{uplink: 0.6}, maxBytes: 500e3, setUp: addDependencies(50e6), prepare: addPackage},
	{name: "program", title: "A Go program recompiled", targets: map[link]float64{uplink: 0.6}, maxBytes: 1.1e6, setUp: addProgram, prepare: compileProgram},
	{name: "large", title: "A package added to 200 MB", targets: map[link]float64{uplink: 0.4}, setUp: addDependencies(200e6), prepare: addPackage},
	{name: mirrorCase, title: "First deploy to five nodes, with `mirror`", prepare: nothing, once: true},
}

func scenarioNames() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// begin brings the app to where the case starts from, on the case's link.
func (s scenario) begin(a *app, on link) error {
	moved := a.link.registry() != on.registry()
	a.link = on
	if s.setUp != nil {
		if err := s.setUp(a); err != nil {
			return err
		}
	} else if !moved || s.name == "first" || s.name == mirrorCase {
		return nil
	}
	_, err := a.deploy("up")
	return err
}

func (s scenario) measure(a *app) (m measurement, err error) {
	if err := s.prepare(a); err != nil {
		return m, err
	}
	if err := settle(); err != nil {
		return m, err
	}
	err = a.link.during(func() (err error) {
		pause()
		m, err = a.deploy(cmp.Or(s.command, "up"))
		return err
	})
	if err != nil {
		return m, err
	}
	created, err := a.containerCreated()
	m.untilCreated = max(0, created.Sub(m.began).Seconds())
	return m, errors.Join(err, a.checkPage())
}

func nothing(*app) error { return nil }

func editPage(a *app) error {
	if err := os.WriteFile(filepath.Join(a.dir, pageFile), []byte(rand.Text()+"\n"), 0o644); err != nil {
		return err
	}
	_, err := run(a.dir, "git", "commit", "-qam", "Edit the page")
	return err
}

// changeBinary gives api a new program in place of its dependencies: a real one, which compresses as programs do.
func changeBinary(a *app) error {
	path, err := exec.LookPath("kubelet")
	if err != nil {
		return err
	}
	program, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	blob, err := os.Create(filepath.Join(a.dir, "services/api/deps/blob"))
	if err != nil {
		return err
	}
	_, err = io.CopyN(blob, program, 30<<20)
	if err := errors.Join(err, blob.Close()); err != nil {
		return err
	}
	return editPage(a)
}

// addChart deploys helm's own starter chart, with no pods, beside shipit's app. The baselines go without.
func addChart(a *app) error {
	if !a.usesShipit() {
		return nil
	}
	const charts = "charts: {extra: {chart: extra, set: {replicaCount: 0}}}"
	if _, err := run(a.dir, "sh", "-ec", `helm create extra; echo "$0" >>deploy.yaml; git add -A; git commit -qm "Add a chart"`, charts); err != nil {
		return err
	}
	_, err := a.deploy("up")
	return err
}

// deployAndRegret deploys an edit and reverts it in git. A baseline goes back by deploying that.
func deployAndRegret(a *app) error {
	if err := editPage(a); err != nil {
		return err
	}
	if _, err := a.deploy("up"); err != nil {
		return err
	}
	_, err := run(a.dir, "git", "revert", "--no-edit", "HEAD")
	return err
}
