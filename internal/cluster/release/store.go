package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

const (
	recordRole    = "release"
	manifestsRole = "manifests"
	secretType    = "shipit-k8s.github.io/release"
	dataKey       = "data"
	// partSize leaves room under a Secret's limit of 1 MiB.
	partSize = 900 << 10
)

// Store holds the records of one owner. Writers must hold the owner's lock.
type Store struct {
	secrets corev1client.SecretInterface
	owner   manifest.Owner
	// Kubectl returns the program and flags that select the records' cluster, for advice.
	Kubectl func() string
	// OnRead is called with each history of this owner that is read.
	OnRead func(History)
}

// NewStore opens an owner's records.
func NewStore(core corev1client.SecretsGetter, owner manifest.Owner) *Store {
	return &Store{secrets: core.Secrets(owner.Namespace), owner: owner, Kubectl: func() string { return "kubectl" }, OnRead: func(History) {}}
}

// Owners lists the owners that have records. An empty namespace or app means any.
func Owners(ctx context.Context, core corev1client.SecretsGetter, namespace, app string) ([]manifest.Owner, error) {
	selector := manifest.RoleLabel + "=" + recordRole
	if app != "" {
		selector += "," + manifest.AppLabel + "=" + app
	}
	list, err := core.Secrets(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("looking for releases: %w", err)
	}
	var owners []manifest.Owner
	for _, secret := range list.Items {
		if owner, ok := manifest.OwnerOf(secret.Labels); ok && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return owners, nil
}

// History reads every record.
func (s *Store) History(ctx context.Context) (History, error) {
	secrets, err := s.list(ctx, s.owner.Selector(recordRole))
	if err != nil {
		return nil, err
	}
	history, err := s.decodeHistory(secrets)
	s.OnRead(history)
	return history, err
}

func (s *Store) list(ctx context.Context, selector string) ([]corev1.Secret, error) {
	list, err := s.secrets.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("reading the releases: %w", err)
	}
	return list.Items, nil
}

func (s *Store) decodeHistory(secrets []corev1.Secret) (history History, err error) {
	history = make(History, len(secrets))
	for i, secret := range secrets {
		// A later format may not be gzip at all, and must not be reported as a damaged record.
		if format, _ := strconv.Atoi(secret.Labels[manifest.FormatLabel]); format > formatVersion {
			return nil, s.unreadable(secret.Name, ErrNewer)
		}
		if history[i], err = decodeRecord(secret.Data[dataKey]); err != nil {
			return nil, s.unreadable(secret.Name, err)
		}
	}
	slices.SortFunc(history, func(a, b *Record) int { return cmp.Compare(a.Number, b.Number) })
	return history, nil
}

// Manifests reads what a kept release applied.
func (s *Store) Manifests(ctx context.Context, record *Record) ([]*manifest.Object, error) {
	var packed []byte
	for part := range record.Parts {
		secret, err := s.secrets.Get(ctx, s.partName(record.Number, part), metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading the manifests of release %d: %w", record.Number, err)
		}
		packed = append(packed, secret.Data[dataKey]...)
	}
	objects, err := decodeManifests(packed)
	if err != nil {
		return nil, fmt.Errorf("reading the manifests of release %d: %w", record.Number, err)
	}
	return objects, nil
}

// Create stores a new release. The record is written last, so that the manifests of every record exist.
func (s *Store) Create(ctx context.Context, record *Record, objects []*manifest.Object) error {
	packed, err := encode(objects)
	if err != nil {
		return fmt.Errorf("recording the manifests: %w", err)
	}
	record.Parts = 0
	for part := range slices.Chunk(packed, partSize) {
		if err := s.put(ctx, s.secret(s.partName(record.Number, record.Parts), manifestsRole, record.Number, part)); err != nil {
			return fmt.Errorf("recording the manifests: %w", err)
		}
		record.Parts++
	}
	secret, err := s.recordSecret(record)
	if err == nil {
		err = s.put(ctx, secret)
	}
	if err != nil {
		return fmt.Errorf("recording release %d: %w", record.Number, err)
	}
	return nil
}

// Save rewrites a record.
func (s *Store) Save(ctx context.Context, record *Record) error {
	secret, err := s.recordSecret(record)
	if err == nil {
		_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("recording release %d: %w", record.Number, err)
	}
	return nil
}

// Retire keeps a release in the history, and drops what a rollback would need.
func (s *Store) Retire(ctx context.Context, record *Record) error {
	record.Parts, record.Objects, record.Leftovers, record.Needs, record.Configs = 0, nil, nil, nil, nil
	record.Encrypted.Values = nil // they go with the manifests that hold them
	return s.Save(ctx, record)
}

// Forget deletes a record.
func (s *Store) Forget(ctx context.Context, record *Record) error {
	return s.remove(ctx, s.name(record.Number))
}

// Sweep deletes the manifests that no record refers to: those of retired releases, and of a deploy
// that was killed before it had written its record.
func (s *Store) Sweep(ctx context.Context, history History) error {
	selector := s.owner.Selector(manifestsRole)
	for _, record := range history.Kept() {
		selector += fmt.Sprintf(",%s!=%d", manifest.ReleaseLabel, record.Number)
	}
	unused, err := s.list(ctx, selector)
	if err != nil {
		return err
	}
	return s.removeAll(ctx, unused)
}

func (s *Store) removeAll(ctx context.Context, secrets []corev1.Secret) error {
	for _, secret := range secrets {
		if err := s.remove(ctx, secret.Name); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) remove(ctx context.Context, name string) error {
	if err := s.secrets.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting secret/%s: %w", name, err)
	}
	return nil
}

// put replaces what a killed deploy, or a repeated request, left under the same name.
func (s *Store) put(ctx context.Context, secret *corev1.Secret) error {
	_, err := s.secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

func (s *Store) recordSecret(record *Record) (*corev1.Secret, error) {
	packed, err := encode(record)
	return s.secret(s.name(record.Number), recordRole, record.Number, packed), err
}

func (s *Store) secret(name, role string, number int, data []byte) *corev1.Secret {
	labels := s.owner.RoleLabels(role)
	labels[manifest.ReleaseLabel] = strconv.Itoa(number)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Type:       secretType,
		Data:       map[string][]byte{dataKey: data},
	}
}

// The number comes first, where no app's or environment's name can be mistaken for it.
func (s *Store) name(number int) string { return fmt.Sprintf("shipit.%d.%s", number, s.owner.Name()) }

func (s *Store) partName(number, part int) string {
	return fmt.Sprintf("shipit.%d-%d.%s", number, part+1, s.owner.Name())
}

func (s *Store) unreadable(name string, err error) error {
	if errors.Is(err, ErrNewer) {
		return fmt.Errorf("reading secret/%s: %w", name, err)
	}
	return fmt.Errorf("the release record secret/%s is damaged: %w\n"+
		"  to go on without it, which gives up any rollback to that release: %s -n %s delete secret %s",
		name, err, s.Kubectl(), s.owner.Namespace, name)
}
