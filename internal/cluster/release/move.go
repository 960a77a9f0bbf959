package release

import (
	"bytes"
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
	if err := s.copyAll(ctx, parts, to); err != nil {
		return err
	}
	if to.owner.App != s.owner.App && len(records) > 0 {
		// Records are listed by the app's name, so both ends need this to find the other.
		metav1.SetMetaDataAnnotation(&records[0].ObjectMeta, manifest.RenameAnnotation, s.owner.Name()+" "+to.owner.Name())
		if _, err := s.secrets.Update(ctx, &records[0], metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("updating secret/%s: %w", records[0].Name, err)
		}
	}
	return s.copyAll(ctx, records, to)
}

func (s *Store) copyAll(ctx context.Context, secrets []corev1.Secret, to *Store) error {
	for _, secret := range secrets {
		copied := &corev1.Secret{Type: secret.Type, Data: secret.Data}
		copied.Name = strings.TrimSuffix(secret.Name, s.owner.Name()) + to.owner.Name()
		copied.Labels = labels.Merge(secret.Labels, labels.Set{manifest.AppLabel: to.owner.App, manifest.EnvironmentLabel: to.owner.Environment})
		if rename, marked := secret.Annotations[manifest.RenameAnnotation]; marked {
			copied.Annotations = map[string]string{manifest.RenameAnnotation: rename}
		}
		_, err := to.secrets.Create(ctx, copied, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			err = s.checkCopy(ctx, copied, to)
		}
		if err != nil {
			return fmt.Errorf("copying secret/%s: %w", secret.Name, err)
		}
	}
	return nil
}

// checkCopy refuses a rename that would lose generated passwords, since `down` has kept others under the new name.
func (s *Store) checkCopy(ctx context.Context, copied *corev1.Secret, to *Store) error {
	if to.owner.App == s.owner.App || copied.Labels[manifest.RoleLabel] != manifest.GeneratedRole {
		return nil
	}
	there, err := to.secrets.Get(ctx, copied.Name, metav1.GetOptions{})
	if err != nil || maps.EqualFunc(there.Data, copied.Data, bytes.Equal) {
		return err
	}
	return fmt.Errorf("secret/%s has the generated values of an earlier app of that name\n"+
		"  if none of its volumes needs them: %s -n %s delete secret %[1]s", copied.Name, s.Kubectl(), s.owner.Namespace)
}

// HasSecrets reports whether there is anything that CopyTo would copy. `down` leaves the charts' generated values.
func (s *Store) HasSecrets(ctx context.Context) (bool, error) {
	parts, records, err := s.stored(ctx)
	return len(parts)+len(records) > 0, err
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
	// Move is an unfinished move that has the owner at either end, or nil.
	Move *Move
}

// Move hands an app's objects and records to another owner in the same namespace.
type Move struct{ From, To manifest.Owner }

func (m Move) String() string {
	if m.From.App != m.To.App {
		return fmt.Sprintf("the renaming of %s to %s", m.From.App, m.To.App)
	}
	return fmt.Sprintf("the move of %s to the environment %s", m.To.App, m.To.Environment)
}

// Overview is History for a command that has to know of a move. It also takes one request, and a second
// between a rename and the next release.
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
	s.OnRead(o.History)
	if last := o.History.Last(); last != nil {
		if o.Move, err = s.findRename(ctx, all, last); err != nil || o.Move != nil {
			return o, err
		}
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
			o.Move = &Move{From: s.ownerNamed(s.owner.App), To: s.ownerNamed(s.owner.App + "." + name)}
		}
	}
	return o, nil
}

// findRename reads the mark on the newest record. The rename is unfinished for as long as the old owner has that record.
func (s *Store) findRename(ctx context.Context, secrets []corev1.Secret, last *Record) (*Move, error) {
	i := slices.IndexFunc(secrets, func(secret corev1.Secret) bool { return secret.Name == s.name(last.Number) })
	if i < 0 {
		return nil, nil
	}
	mark := secrets[i].Annotations[manifest.RenameAnnotation]
	from, to, marked := strings.Cut(mark, " ")
	if !marked {
		return nil, nil
	}
	m := &Move{From: s.ownerNamed(from), To: s.ownerNamed(to)}
	old := Store{owner: m.From}
	original, err := s.secrets.Get(ctx, old.name(last.Number), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && original.Annotations[manifest.RenameAnnotation] != mark {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the releases: %w", err)
	}
	return m, nil
}

// ownerNamed is the owner in the store's namespace that has this manifest.Owner.Name.
func (s *Store) ownerNamed(name string) manifest.Owner {
	app, environment, _ := strings.Cut(name, ".")
	return manifest.Owner{App: app, Environment: environment, Namespace: s.owner.Namespace}
}
