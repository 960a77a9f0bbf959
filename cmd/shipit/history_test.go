package main

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
)

func TestHistoryKeepsTheMessageAtEightyColumns(t *testing.T) {
	const message = "Move the sessions from the cookies to the database, and expire them after a week"
	var p page
	writeHistory(&p, []inspect.Release{
		{Number: 1, Status: release.Healthy, Kept: true, Dirty: true, Snapshot: "aaaaaaaa", Cause: "deploy 1ded273 (dirty): " + message},
		{Number: 2, Status: release.Failed, UndoneBy: 3, Dirty: true, Snapshot: "bbbbbbbb", Cause: "deploy 1ded273 (dirty): " + message},
		{Number: 3, Status: release.Healthy, Kept: true, Automatic: true, Current: true, Cause: "rollback to 1ded273 (release 1): " + message},
	}, 80)
	for line := range strings.Lines(p.String()) {
		if len(line) > 81 {
			t.Errorf("too long: %s", line)
		}
	}
	words := strings.Join(strings.Fields(p.String()), " ")
	for text, want := range map[string]int{message: 3, "healthy kept aaaaaaa": 1, "failed, undone - bbbbbbb": 1, "healthy, automatic kept": 1} {
		if got := strings.Count(words, text); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &p)
		}
	}
}
