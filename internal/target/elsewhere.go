package target

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Elsewhere is a place in the same cluster where the app is deployed.
type Elsewhere struct {
	Environment string `json:"environment"`
	Namespace   string `json:"namespace"`
}

func (e Elsewhere) String() string {
	if e.Environment == "" {
		return fmt.Sprintf("it is live with no environment in namespace %s: -n %[1]s, with no -e, selects that", e.Namespace)
	}
	return fmt.Sprintf("the environment %s is live in namespace %s: -e %[1]s selects it", e.Environment, e.Namespace)
}

// DeployedElsewhere is for an app that is not deployed here. It is only a hint, and so has no error.
func (s *Session) DeployedElsewhere(ctx context.Context) (places []Elsewhere) {
	owners, err := release.Owners(ctx, s.Cluster.Core, "", s.Owner.App)
	if apierrors.IsForbidden(err) {
		owners, _ = release.Owners(ctx, s.Cluster.Core, s.Owner.Namespace, s.Owner.App)
	}
	slices.SortFunc(owners, func(a, b manifest.Owner) int { return strings.Compare(a.ID(), b.ID()) })
	for _, owner := range owners {
		if owner.Environment != s.Owner.Environment {
			places = append(places, Elsewhere{owner.Environment, owner.Namespace})
		}
	}
	return places
}

// ElsewhereHint has an indented line for each of those places, to follow the first line of an error.
func (s *Session) ElsewhereHint(ctx context.Context) (lines string) {
	for _, place := range s.DeployedElsewhere(ctx) {
		lines += "\n  " + place.String()
	}
	return lines
}
