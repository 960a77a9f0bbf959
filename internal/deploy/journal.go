package deploy

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// This file writes into a record what `show` and a later rollback say of the release.

// longestLine bounds each recorded line of a log, since all records are read by every command.
const longestLine = 500

// describe adds to a new record what is known before its first step.
func (e executor) describe(record *release.Record, p plan.Plan) {
	record.CIRun, record.HooksRun = ciRun(), []release.HookRun{}
	record.Containers = release.ContainersOf(p.Facts.Manifests)
	for i, c := range record.Containers {
		record.Containers[i].Image = e.console.Masked(c.Image)
	}
}

// recordHook saves a hook before it starts, so that it is known even if the deploy is killed. Its outcome is saved
// with the record's next write.
func (r *stepRun) recordHook(ctx context.Context, run release.HookRun) error {
	run.Name = r.console.Masked(run.Name)
	runs := r.record.HooksRun
	if run.Outcome != release.HookStarted {
		r.record.HooksRun = append(slices.Clone(runs[:len(runs)-1]), run)
		return nil
	}
	r.record.HooksRun = append(slices.Clip(runs), run)
	return r.records.Save(ctx, r.record)
}

// recordSecretKeys saves the names of the keys of `secrets:` that are about to change.
func (r *stepRun) recordSecretKeys(ctx context.Context, changes []plan.Change) error {
	declared, known := manifest.SetOf(r.plan.Facts.Secrets), len(r.record.SecretKeys)
	for _, c := range changes {
		released := r.plan.Facts.History.Newest(func(earlier *release.Record) bool {
			return slices.Contains(earlier.Secrets, c.Name)
		})
		if declared[c.Key] == nil || c.Action == plan.Keep || c.Live == nil && released == nil {
			continue
		}
		for _, name := range changedKeys(c.Live, c.Request("")) {
			if key := (release.SecretKey{Secret: c.Name, Key: name}); !slices.Contains(r.record.SecretKeys, key) {
				r.record.SecretKeys = append(slices.Clip(r.record.SecretKeys), key)
			}
		}
	}
	if len(r.record.SecretKeys) == known {
		return nil
	}
	return r.records.Save(ctx, r.record)
}

// changedKeys lists the keys of a live Secret, which may be nil, that a request changes, adds or removes.
func changedKeys(live, request *manifest.Object) (keys []string) {
	before, after := manifest.Data(live), manifest.Data(request)
	for key, value := range after {
		if was, existed := before[key]; !existed || was != value {
			keys = append(keys, key)
		}
	}
	for key := range before {
		if _, stays := after[key]; !stays && manifest.Manages(live, "data", key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// recordFailure keeps the diagnosis, since the pod and its events will soon be gone.
func (e executor) recordFailure(record *release.Record, failure error) {
	record.Error, _, _ = strings.Cut(e.console.Masked(failure.Error()), "\n")
	var log release.Log
	if failed, ok := errors.AsType[*hook.Failure](failure); ok {
		log = failed.Log
	}
	if failed, ok := errors.AsType[*rollout.Failure](failure); ok {
		record.Events = maskedLines(e.console, failed.Events)
		if len(log.Lines) == 0 {
			log = release.Log{Source: fmt.Sprintf("container %s in pod %s", failed.Container, failed.Pod), Lines: failed.Logs}
		}
	}
	if len(log.Lines) > 0 {
		record.Log = &release.Log{Source: e.console.Masked(log.Source), Lines: maskedLines(e.console, log.Lines)}
	}
}

// maskedLines cuts long lines only after masking, so that no half of a secret is left.
func maskedLines(console target.Console, lines []string) (masked []string) {
	for line := range strings.Lines(maskedText(console, strings.Join(lines, "\n"))) {
		masked = append(masked, ansi.Truncate(strings.TrimSuffix(line, "\n"), longestLine, "…"))
	}
	return masked
}

// maskedText masks twice, since dropping a colour from the middle of a value puts the value together.
func maskedText(console target.Console, text string) string {
	return console.Masked(ui.Lines(console.Masked(text)))
}

// ciVariables hold the address of a run in GitLab, Woodpecker, Drone, CircleCI, Buildkite and Jenkins.
var ciVariables = []string{
	"CI_JOB_URL", "CI_PIPELINE_URL", "DRONE_BUILD_LINK", "CIRCLE_BUILD_URL", "BUILDKITE_BUILD_URL", "BUILD_URL",
}

// ciRun is the address of the CI run that this process belongs to, or "".
func ciRun() string {
	var addresses []string
	if id := os.Getenv("GITHUB_RUN_ID"); id != "" && ui.InGitHubActions() {
		address := os.Getenv("GITHUB_SERVER_URL") + "/" + os.Getenv("GITHUB_REPOSITORY") + "/actions/runs/" + id
		if attempt := os.Getenv("GITHUB_RUN_ATTEMPT"); attempt != "" && attempt != "1" {
			address += "/attempts/" + attempt
		}
		addresses = append(addresses, address)
	}
	for _, name := range ciVariables {
		addresses = append(addresses, os.Getenv(name))
	}
	for _, address := range addresses {
		if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
			parsed.User = nil
			return parsed.String()
		}
	}
	return ""
}
