package project

import (
	"slices"
	"testing"
)

func TestEditLogKnowsWhenATreeHadEdits(t *testing.T) {
	type look struct {
		commit  string
		at      int64
		file    fileVersion
		changed bool
	}
	edited := look{"a", 20, fileVersion{Written: 10}, true}
	for name, test := range map[string]struct {
		looks []look
		want  []editPeriod
	}{
		"still uncommitted": {[]look{edited, {"a", 50, edited.file, true}}, []editPeriod{{"f", 10, 50, false}}},
		"committed":         {[]look{edited, {"b", 50, edited.file, false}}, nil},
		"restored":          {[]look{edited, {"a", 50, fileVersion{Written: 40}, false}}, []editPeriod{{"f", 10, 39, false}}},
		"removed":           {[]look{edited, {"a", 50, fileVersion{40, true}, false}}, []editPeriod{{"f", 10, 20, false}}},
		"a committed deletion": {
			[]look{{"a", 20, fileVersion{10, true}, true}, {"b", 50, fileVersion{40, true}, false}}, nil,
		},
		"edited again, and then committed": {
			[]look{edited, {"a", 40, fileVersion{Written: 30}, true}, {"b", 50, fileVersion{Written: 30}, false}},
			[]editPeriod{{"f", 10, 29, true}},
		},
		"edited again after a commit": {
			[]look{edited, {"b", 50, fileVersion{Written: 40}, true}}, []editPeriod{{"f", 40, 50, false}, {"f", 10, 20, false}},
		},
	} {
		var log editLog
		for _, l := range test.looks {
			changed := map[string]fileVersion{}
			if l.changed {
				changed["f"] = l.file
			}
			log.observe(observation{commit: l.commit, time: l.at, changed: changed, version: func(string) fileVersion { return l.file }})
		}
		if got := log.periods(); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
