package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// summarize adds a deploy to the summary of a GitHub Actions job. result is nil if no release was recorded.
func (c *cli) summarize(result *deploy.Result, failure error) {
	path := os.Getenv("GITHUB_STEP_SUMMARY")
	if path == "" || !ui.InGitHubActions() {
		return
	}
	m := c.console().Markdown()
	m.Paragraph("### " + summaryTitle(m, result, failure))
	if failure != nil {
		m.Block(failureText(failure))
	}
	if result != nil && result.UndoneBy == 0 && result.NotUndone != nil && !result.NotUndone.None() {
		m.Block("not undone:" + deploy.DescribeEffects(*result.NotUndone))
	}
	if result != nil {
		summarizeRelease(m, result)
	}
	// The deploy has happened, so its exit status must not depend on this.
	if err := appendFile(path, m.String()); err != nil {
		c.console().Warn(fmt.Sprintf("writing the job's summary: %v\n  check $GITHUB_STEP_SUMMARY", err))
	}
}

func summaryTitle(m *ui.Markdown, result *deploy.Result, failure error) string {
	outcome := "failed"
	if errors.Is(failure, context.Canceled) {
		outcome = "was interrupted"
	}
	switch {
	case result == nil:
		return "The deploy " + outcome
	case failure != nil:
		return fmt.Sprintf("%s: release %d %s", m.Code(result.App), result.Release, outcome)
	case result.Changed:
		return fmt.Sprintf("%s: release %d is live", m.Code(result.App), result.Release)
	}
	return fmt.Sprintf("%s: nothing changed, release %d is live", m.Code(result.App), result.Release)
}

func failureText(failure error) string {
	text := errorText(failure)
	if stopped, ok := errors.AsType[*deploy.Stopped](failure); ok {
		text += "\n\n" + stopped.State(errors.Is(failure, context.Canceled))
	}
	return text
}

func summarizeRelease(m *ui.Markdown, r *deploy.Result) {
	m.Table([]string{"Cluster", "Environment", "Namespace", "Cause", "Time"}, [][]string{{
		m.Code(r.Context), m.Code(r.Environment), m.Code(r.Namespace), m.Code(r.Cause),
		ui.Duration(r.Took()),
	}})

	var images, workloads, changes, addresses [][]string
	for _, image := range r.Images {
		images = append(images, []string{m.Code(image.Name), m.Code(image.Tag), m.Code(image.Digest.String())})
	}
	m.Table([]string{"Image", "Tag", "Digest"}, images)

	for _, w := range r.Workloads {
		var revision, ready string
		if w.Revision > 0 {
			revision = strconv.FormatInt(w.Revision, 10)
		}
		if w.Wanted > 0 {
			ready = fmt.Sprintf("%d/%d", w.Ready, w.Wanted)
		}
		workloads = append(workloads, []string{m.Code(strings.ToLower(w.Kind) + "/" + w.Name), revision, ready, m.Code(w.Detail)})
	}
	for _, resource := range r.CustomResources {
		workloads = append(workloads, []string{m.Code(nameIn(resource.Key, r.Namespace)), "", string(resource.Readiness), m.Code(resource.Detail)})
	}
	m.Table([]string{"Workload", "Revision", "Ready", "Detail"}, workloads)

	for _, change := range r.Changes {
		changes = append(changes, []string{m.Code(nameIn(change.Key, r.Namespace)), change.Action, strings.Join(change.Rolls, ", ")})
	}
	m.Table([]string{"Object", "Change", "Rolls for"}, changes)

	for _, address := range r.Addresses {
		addresses = append(addresses, []string{m.Code(address)})
	}
	m.Table([]string{"Address"}, addresses)
}

func appendFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
