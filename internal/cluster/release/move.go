package release

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// CopyTo gives another owner in the same namespace the records, their manifests and what the charts have
// stored. A Secret that the other owner already has is not overwritten.
func (s *Store) CopyTo(ctx context.Context, to *Store) error {
	parts, records, err := s.stored(ctx)
	if err != nil {
		return err
	}
	// The records go last, so that a copied one is whole. The newest is first, so that it is the current one from then on.
	slices.Reverse(records)
	for _, secret := range slices.Concat(parts, records) {
		labels := maps.Clone(secret.Labels)
		labels[manifest.EnvironmentLabel] = to.owner.Environment
		name := strings.TrimSuffix(secret.Name, s.owner.Name()) + to.owner.Name()
		copied := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Type: secret.Type, Data: secret.Data}
		if _, err := to.secrets.Create(ctx, copied, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("copying secret/%s: %w", secret.Name, err)
		}
	}
	return nil
}

// DeleteAll deletes what CopyTo copies, the newest record last.
func (s *Store) DeleteAll(ctx context.Context) error {
	parts, records, err := s.stored(ctx)
	if err != nil {
		return err
	}
	for _, secret := range slices.Concat(parts, records) {
		if err := s.remove(ctx, secret.Name); err != nil {
			return err
		}
	}
	return nil
}

// stored returns the owner's records, oldest first, and its other Secrets.
func (s *Store) stored(ctx context.Context) (parts, records []corev1.Secret, err error) {
	for _, role := range []string{manifest.GeneratedRole, manifest.RendersRole, manifestsRole, recordRole} {
		list, err := s.secrets.List(ctx, metav1.ListOptions{LabelSelector: s.owner.Selector(role)})
		if err != nil {
			return nil, nil, fmt.Errorf("reading the releases: %w", err)
		}
		if role == recordRole {
			records = list.Items
		} else {
			parts = append(parts, list.Items...)
		}
	}
	number := func(secret corev1.Secret) int {
		n, _ := strconv.Atoi(secret.Labels[manifest.ReleaseLabel]) // shipit wrote the label
		return n
	}
	slices.SortFunc(records, func(a, b corev1.Secret) int { return cmp.Compare(number(a), number(b)) })
	return parts, records, nil
}

// SharesRelease reports whether one history has a copy of a record of the other.
func (h History) SharesRelease(other History) bool {
	return slices.ContainsFunc(other, func(r *Record) bool {
		copied := h.Find(r.Number)
		return copied != nil && copied.Started.Equal(r.Started)
	})
}

// UnfinishedMove returns the environment to which the app was being moved when that was interrupted, or "". The store's
// owner is either end of the move. Only during a move do two owners have the same record.
func (s *Store) UnfinishedMove(ctx context.Context) (environment string, err error) {
	all, err := owners(ctx, s.secrets, manifest.AppLabel+"="+s.owner.App+",")
	unnamed := manifest.Owner{App: s.owner.App, Namespace: s.owner.Namespace}
	if err != nil || len(all) < 2 || !slices.Contains(all, unnamed) {
		return "", err
	}
	old, err := (&Store{s.secrets, unnamed, s.Kubectl}).History(ctx)
	if err != nil {
		return "", err
	}
	for _, owner := range all {
		if owner == unnamed || s.owner != unnamed && s.owner != owner {
			continue
		}
		history, err := (&Store{s.secrets, owner, s.Kubectl}).History(ctx)
		if err != nil || history.SharesRelease(old) {
			return owner.Environment, err
		}
	}
	return "", nil
}
