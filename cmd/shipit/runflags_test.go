package main

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/target"
)

func TestAnEnvironmentAfterTheTaskIsRefused(t *testing.T) {
	environments := []string{"dev", "prod"}
	for args, refused := range map[string]bool{
		"-e prod": true, "-eprod": true, "-e=prod": true, "--env prod": true, "--env=prod": true,
		"-ve prod": true, "-veprod": true, "a -e x b -e dev c": true,
		"-e": false, "-e other": false, "prod": false, "--envprod": false, "--environment prod": false,
		"-xe prod": false, "-- -e prod": false, "a -- -e prod": false, "-ex prod": false,
	} {
		if err := checkTaskArguments(target.Options{}, "seed", strings.Fields(args), environments); (err != nil) != refused {
			t.Errorf("%s: got %v", args, err)
		}
	}
	err := checkTaskArguments(target.Options{}, "psql", []string{"-e", "prod", "-c", "select 1"}, environments)
	for _, want := range []string{"shipit run -e prod psql -c 'select 1'\n", "shipit run psql -- -e prod -c 'select 1'"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
