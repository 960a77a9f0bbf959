package manifest

import (
	"strings"
	"testing"
)

func TestStartingUndoesStopping(t *testing.T) {
	const apps, cron = "apiVersion: apps/v1, kind: ", "apiVersion: batch/v1, kind: CronJob, metadata: {annotations: {a: b}}"
	const metadata = ", metadata: {annotations: {kubernetes.io/change-cause: deploy}}"
	for text, stopped := range map[string]string{
		apps + "Deployment" + metadata + ", spec: {replicas: 3}":                                                              "replicas: 0",
		apps + "Deployment" + metadata + ", spec: {replicas: 0}":                                                              "replicas: 0",
		apps + "StatefulSet" + metadata + ", spec: {replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}": "whenScaled: Retain",
		apps + "DaemonSet" + metadata + ", spec: {template: {spec: {hostPID: true}}}":                                         "nodeSelector:",
		apps + "DaemonSet" + metadata + ", spec: {template: {spec: {nodeSelector: {disk: ssd}}}}":                             "runs on no node",
		cron + ", spec: {suspend: false}":                                                                                     "suspend: true",
		cron + ", spec: {suspend: true}":                                                                                      "suspend: true",
		"apiVersion: keda.sh/v1alpha1, kind: ScaledObject" + metadata:                                                         `paused: "true"`,
	} {
		live := parse(t, "{"+text+"}")
		// A second stop must not store the state that the first has left.
		twice := Stopped(Stopped(live, StoppedByUser), StoppedForRestore)
		if stop, _ := StopOf(twice); !IsStopped(twice) || IsStopped(live) || stop.Reason != StoppedByUser || !strings.Contains(YAML(twice), stopped) {
			t.Errorf("stopped, %s is\n%s", text, YAML(twice))
		}
		same(t, Started(twice), "{"+text+"}")
	}
}

func TestACountThatWasSetSinceTheStopStays(t *testing.T) {
	const set = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {annotations: {a: b}}, " +
		"spec: {replicas: 3, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}}"
	scaled := Stopped(parse(t, set), StoppedByUser)
	scaled.Object["spec"].(map[string]any)["replicas"] = int64(1)
	if IsStopped(scaled) {
		t.Error("a workload with a replica counts as stopped")
	}
	for _, live := range []*Object{scaled, Stopped(scaled, StoppedForHook)} {
		same(t, Started(live), strings.Replace(set, "replicas: 3", "replicas: 1", 1))
	}
}

func TestTheStoredFormOfAStop(t *testing.T) {
	with := func(text string) *Object {
		return parse(t, "{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0}, metadata: {annotations: {shipit-k8s.github.io/stopped: '"+text+"'}}}")
	}
	if count, _ := Replicas(Started(with(`{"version":1,"reason":"stop","replicas":4}`))); count != 4 {
		t.Errorf("version 1 starts with %d replicas", count)
	}
	for _, text := range []string{`{"version":2,"replicas":4}`, "yes"} {
		if CheckStop(with(text)) == nil {
			t.Errorf("%s is not refused", text)
		}
	}
}
