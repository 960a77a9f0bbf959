package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func TestKeepCountsDistinctStates(t *testing.T) {
	// A letter is a deploy of that state, a digit a rollback to that release, and ! a failed deploy.
	for deploys, want := range map[string][]int{
		"a b c":           {2, 3},
		"a b ! 2 ! 4 ! 6": {1, 2, 6, 8},
		"a b 1 2 1 2":     {1, 2, 5, 6},
		"a b c 2 d":       {2, 4, 5},
		"a b b b b":       {1, 4, 5},
		"a ! 2 b b b":     {3, 5, 6},
	} {
		var history release.History
		var got []int
		for i, word := range strings.Fields(deploys) {
			record := &release.Record{Number: i + 1, Status: release.Healthy, Applied: true, Parts: 1, Sum: digest.FromString(word)}
			if word == "!" {
				record.Status = release.Failed
			} else if word[0] <= '9' {
				record.RollbackOf = int(word[0] - '0')
			}
			history, got = append(history, record), nil
			kept := Kept(history, 2)
			for _, r := range history {
				if slices.Contains(kept, r) {
					got = append(got, r.Number)
				} else {
					r.Parts = 0
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("after %s, %v are kept; want %v", deploys, got, want)
		}
	}
}

func TestTheReleaseThatAtomicWentBackToIsKept(t *testing.T) {
	var history release.History
	for i, rollbackOf := range []int{0, 0, 1, 0, 3} { // Two deploys fail in a row, and each is undone.
		status := []release.Status{release.Healthy, release.Failed}[i%2]
		history = append(history, &release.Record{
			Number: i + 1, Status: status, Applied: true, Parts: 1, RollbackOf: rollbackOf, Holder: strings.Repeat("x", (i+1)/2),
		})
	}
	if kept := Kept(history, 1); !slices.Equal(kept, release.History{history[0], history[2], history[4]}) {
		t.Errorf("%d releases are kept, and not 1, 3 and 5", len(kept))
	}
}
