package main

import (
	"strings"
	"testing"
)

func TestReportJudgesMeansAgainstTheTargets(t *testing.T) {
	text := report(defaultTools, results{
		{"full", "edit", shipit}: {
			{seconds: 1, sent: 100_000, memory: 40e6, phases: []phase{{"build", 0.2}}},
			{seconds: 2, sent: 200_000, memory: 60e6, phases: []phase{{"build", 0.4}}},
		},
		{"full", "edit", registry}: {{seconds: 2, untilCreated: 1}, {seconds: 2, untilCreated: 1.5}},
		{"full", "edit", imported}: {{seconds: 10}, {seconds: 10}},

		{uplink, "source", shipit}:     {{seconds: 1, sent: 400_000}},
		{uplink, "source", registry}:   {{seconds: 2}},
		{uplink, "source", imported}:   {{seconds: 4}},
		{uplink, mirrorCase, shipit}:   {{seconds: 2, sent: 84e6, imageSize: 40e6}},
		{uplink, mirrorCase, registry}: {{seconds: 1}},
		{uplink, mirrorCase, imported}: {{seconds: 4}},
	})
	for _, want := range []string{
		"| shipit | 1.50 ± 0.50 s |",
		"`baseline registry` | 75% (target 65%: **missed**) |",
		"`baseline import` | 15% (target 20%: met) |",
		"| `baseline registry` | 1.25 + 0.75 s |",
		"| shipit | 150 kB |",
		"| shipit | 60 MB |",
		"| build | 0.30 s |",
		"| 50% (target 60%: met) | 200% |",
		"| 200 kB (target 150 kB: **missed**) | in all, 2.10 times the images' 40 MB (target 2.2: met) |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the report lacks %q:\n%s", want, text)
		}
	}
}

func TestTutorialReportJudgesOnlyWhatWasMeasured(t *testing.T) {
	text := tutorialReport([]string{"go", "node", "vite"}, map[string]saveTimes{
		"go":   {singleUp: {2, 4}, registry: {10, 10}, dev: {2}, tilt: {20}, local: {1}},
		"node": {dev: {3}, local: {1}},
		"vite": {dev: {4}, tilt: {16}},
	})
	for _, want := range []string{
		"| `shipit up` | 3.00 ± 1.00 s |  |  |",
		"| 30% (target 20%: **missed**) |  |  |",
		"| 10% (target 20%: met) |  | 25% |",
		"| 1.00 s (target 1.5 s: met) | 2.00 s (target 1.5 s: **missed**) |  |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the report lacks %q:\n%s", want, text)
		}
	}
}
