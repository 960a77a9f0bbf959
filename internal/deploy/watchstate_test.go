package deploy

import (
	"context"
	"errors"
	"strconv"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/manifest"
)

func TestOnlyAPasswordThatWorkedIsRemembered(t *testing.T) {
	asked := 0
	memory := passwordMemory{ask: func(context.Context, string) (string, error) { asked++; return strconv.Itoa(asked), nil }}
	for i, round := range []struct {
		want    string
		failure error
	}{
		{"1", errors.New("the build failed")},
		{"2", nil},
		{"2", errors.New("the build failed")},
		{"2", errors.New("sudo did not accept the password")},
		{"3", nil},
	} {
		if got, err := memory.get(t.Context(), "node1"); got != round.want || err != nil {
			t.Errorf("deploy %d: got %q, %v; want %q", i+1, got, err, round.want)
		}
		memory.judge(round.failure == nil, round.failure)
	}
}

func TestLogsOfACronJobAreThoseOfItsRuns(t *testing.T) {
	source, _ := logSource(&manifest.Object{Object: map[string]any{"apiVersion": "batch/v1", "kind": "CronJob", "metadata": map[string]any{"name": "backup"}}})
	for job, want := range map[string]bool{"backup-29000000": true, "backup-db-29000000": false, "backup": false, "": false} {
		if got := source.Selector.Matches(labels.Set{batchv1.JobNameLabel: job}); got != want {
			t.Errorf("a pod of job %q matches: %t", job, got)
		}
	}
}
