package release

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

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
		copied := &corev1.Secret{Type: secret.Type, Data: secret.Data}
		copied.Name = strings.TrimSuffix(secret.Name, s.owner.Name()) + to.owner.Name()
		copied.Labels = labels.Merge(secret.Labels, labels.Set{manifest.EnvironmentLabel: to.owner.Environment})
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
	return s.removeAll(ctx, slices.Concat(parts, records))
}

// stored returns the owner's records, oldest first, and its other Secrets.
func (s *Store) stored(ctx context.Context) (parts, records []corev1.Secret, err error) {
	for _, role := range []string{manifest.GeneratedRole, manifest.RendersRole, manifestsRole, recordRole} {
		list, err := s.list(ctx, s.owner.Selector(role))
		if err != nil {
			return nil, nil, err
		}
		if role == recordRole {
			records = list
		} else {
			parts = append(parts, list...)
		}
	}
	number := func(secret corev1.Secret) int {
		n, _ := strconv.Atoi(secret.Labels[manifest.ReleaseLabel]) // shipit wrote the label
		return n
	}
	slices.SortFunc(records, func(a, b corev1.Secret) int { return cmp.Compare(number(a), number(b)) })
	return parts, records, nil
}

// Overview is an owner's records, and what the app's other records in the namespace say about a move.
type Overview struct {
	History History
	// Unnamed has the records of the app with no environment.
	Unnamed History
	// MovingTo is the environment of an unfinished move that has the owner at either end, or "".
	MovingTo string
}

// Overview is History for a command that has to know of a move. It also takes one request.
func (s *Store) Overview(ctx context.Context) (o Overview, err error) {
	selector := labels.Set{
		manifest.AppLabel: s.owner.App, manifest.HomeLabel: s.owner.Namespace, manifest.RoleLabel: recordRole,
	}
	all, err := s.list(ctx, selector.String())
	if err != nil {
		return o, err
	}
	byEnvironment := map[string][]corev1.Secret{}
	for _, secret := range all {
		name := secret.Labels[manifest.EnvironmentLabel]
		byEnvironment[name] = append(byEnvironment[name], secret)
	}
	if o.History, err = s.decodeHistory(byEnvironment[s.owner.Environment]); err != nil {
		return o, err
	}
	if o.Unnamed, err = s.decodeHistory(byEnvironment[""]); err != nil || len(o.Unnamed) == 0 {
		return o, err
	}
	for name, secrets := range byEnvironment {
		if name == "" || s.owner.Environment != "" && name != s.owner.Environment {
			continue
		}
		named, err := s.decodeHistory(secrets)
		if err != nil {
			return o, err
		}
		if slices.ContainsFunc(o.Unnamed, named.Has) { // Only during a move do two owners have the same record.
			o.MovingTo = name
		}
	}
	return o, nil
}
