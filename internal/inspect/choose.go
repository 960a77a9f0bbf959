package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Deployed lists the objects of the current release.
func Deployed(ctx context.Context, s *target.Session) (refs []manifest.Ref, err error) {
	history, err := s.Records.History(ctx)
	if err != nil {
		return nil, err
	}
	if len(history) == 0 {
		return nil, fmt.Errorf("%s is not deployed in namespace %s%s\n  `%s` deploys it",
			s.Owner.App, s.Owner.Namespace, s.ElsewhereHint(ctx), s.App.Options.Command("up"))
	}
	refs = history.Deployed()
	slices.SortFunc(refs, func(a, b manifest.Ref) int { return manifest.Compare(a.Key, b.Key) })
	return refs, nil
}

// choose finds api, deployment/api or deploy/api among refs. An error calls the objects by the noun in what.
func choose(s *target.Session, refs []manifest.Ref, what, wanted string) (chosen []manifest.Ref, err error) {
	full := manifest.LongName(wanted)
	var names []string
	for _, ref := range refs {
		names = append(names, ref.String())
		if ref.Name == wanted || ref.String() == full {
			chosen = append(chosen, ref)
		}
	}
	if len(chosen) > 0 {
		return chosen, nil
	}
	advice := "it has: " + strings.Join(names, ", ")
	if file := s.App.Project.File; file != nil && slices.Contains(file.Environments(), wanted) {
		advice = "for the environment of that name, use -e " + wanted
	}
	return nil, target.Usage(fmt.Errorf("%s has no %s %q\n  %s", s.Owner.App, what, wanted, advice))
}

// ChooseOne finds the one object that a name such as api or deploy/api means.
func ChooseOne(s *target.Session, refs []manifest.Ref, what, wanted string) (manifest.Ref, error) {
	chosen, err := choose(s, refs, what, wanted)
	if err != nil {
		return manifest.Ref{}, err
	}
	if len(chosen) > 1 {
		var names []string
		for _, ref := range chosen {
			names = append(names, ref.String()+" in "+ref.Namespace)
		}
		return manifest.Ref{}, target.Usage(fmt.Errorf("%q could be %s\n  give its kind too, as in %s", wanted, strings.Join(names, " or "), chosen[0]))
	}
	return chosen[0], nil
}
