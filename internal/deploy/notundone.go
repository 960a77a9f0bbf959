package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// notUndone is what has happened since a release, and stays when that is restored. The history ends with the
// rollback's own record, if there is one.
func notUndone(history release.History, wanted *release.Record, facts plan.Facts) *release.Effects {
	effects := history.EffectsSince(wanted, history.Last().Number)
	for _, name := range wanted.Secrets {
		live := facts.Live[manifest.SecretRef(facts.Owner.Namespace, name).Key]
		if wanted.Finished.IsZero() || live == nil {
			continue
		}
		writers := manifest.KeyWriters(live, wanted.Finished)
		for _, key := range slices.Sorted(maps.Keys(writers)) {
			effects.Secret(release.SecretKey{Secret: name, Key: key}).ChangedBy = writers[key]
		}
	}
	return &effects
}

// DescribeEffects has an indented line for each effect, each after a line break. It is safe for a terminal.
func DescribeEffects(effects release.Effects) string {
	var text strings.Builder
	add := func(format string, args ...any) { text.WriteString("\n  " + ui.Text(fmt.Sprintf(format, args...))) }
	ends := map[release.HookOutcome]string{release.HookFailed: ", and failed", release.HookStarted: ", and was interrupted"}
	for _, h := range effects.Hooks {
		add("the %s hook %s ran in release %d%s", h.Phase, h.Name, h.Release, ends[h.Outcome])
	}
	for _, s := range effects.Secrets {
		var by []string
		if len(s.Releases) > 0 {
			by = append(by, "in "+releaseList(s.Releases))
		}
		if s.ChangedBy != "" {
			by = append(by, "by "+s.ChangedBy)
		}
		add("%s in secret/%s was changed %s", s.Key, s.Secret, strings.Join(by, " and "))
	}
	if len(effects.Unrecorded) > 0 {
		add("any hooks and changed secrets of %s, which are not recorded", releaseList(effects.Unrecorded))
	}
	return text.String()
}

func releaseList(numbers []int) string {
	first, last := numbers[0], numbers[len(numbers)-1]
	switch {
	case len(numbers) == 1:
		return fmt.Sprint("release ", first)
	case len(numbers) > 3 && last-first == len(numbers)-1:
		return fmt.Sprintf("releases %d to %d", first, last)
	}
	var words []string
	for _, number := range numbers {
		words = append(words, strconv.Itoa(number))
	}
	return "releases " + strings.Join(words, ", ")
}
