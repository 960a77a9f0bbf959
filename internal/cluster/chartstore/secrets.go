package chartstore

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

const (
	formatVersion = 2
	secretType    = "shipit-k8s.github.io/charts"
	partSize      = 900 << 10
	maxUnpacked   = 1 << 30
)

// DamagedError is a Secret of the store that cannot be read.
type DamagedError struct{ Secret manifest.Key }

func (e *DamagedError) Error() string { return e.Secret.String() + " is damaged" }

type envelope[T any] struct {
	Version int `json:"version"`
	Body    T   `json:"body"`
}

func sameJSON(a, b any) bool {
	first, _ := json.Marshal(a) // plain data
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// partName makes a name that ends in the owner's, as the first Secret's does.
func (s Store) partName(role, part string) string { return s.Owner.ChartSecret(role + "-" + part).Name }

// read decodes the role's body into what target returns for its version. The version is 0 if nothing is stored.
func (s Store) read(ctx context.Context, role string, target func(version int) any) (int, error) {
	secrets, ref := s.Client.Secrets(s.Owner.Namespace), s.Owner.ChartSecret(role)
	first, err := secrets.Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("reading %s: %w", ref.Key, err)
	}
	data := first.Data["data"]
	for part := range strings.FieldsSeq(string(first.Data["parts"])) {
		secret, err := secrets.Get(ctx, s.partName(role, part), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			// Another deploy may have replaced the parts meanwhile.
			if now, err := secrets.Get(ctx, ref.Name, metav1.GetOptions{}); err != nil || now.ResourceVersion != first.ResourceVersion {
				return s.read(ctx, role, target)
			}
			return 0, &DamagedError{ref.Key}
		} else if err != nil {
			return 0, fmt.Errorf("reading %s: %w", ref.Key, err)
		}
		data = append(data, secret.Data["data"]...)
	}
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked)) // the options are valid
	defer decoder.Close()
	var stored envelope[json.RawMessage]
	text, err := decoder.DecodeAll(data, nil)
	if err != nil || json.Unmarshal(text, &stored) != nil {
		return 0, &DamagedError{ref.Key}
	}
	if stored.Version > formatVersion {
		return 0, fmt.Errorf("%s has version %d and this shipit reads version %d\n  upgrade shipit", ref.Key, stored.Version, formatVersion)
	}
	if json.Unmarshal(stored.Body, target(stored.Version)) != nil {
		return 0, &DamagedError{ref.Key}
	}
	return stored.Version, nil
}

// write stores the further parts under new names, and then the first Secret, which names them. An interrupted
// write thus leaves the earlier content whole.
func (s Store) write(ctx context.Context, role string, body any) error {
	text, _ := json.Marshal(envelope[any]{formatVersion, body}) // plain data
	// zstd's long window stores a second render in a few bytes.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true)) // the options are valid
	chunks := slices.Collect(slices.Chunk(encoder.EncodeAll(text, nil), partSize))
	var parts []string
	keep := []string{s.Owner.ChartSecret(role).Name}
	for _, chunk := range chunks[1:] {
		part := digest.FromBytes(chunk).Encoded()[:12]
		parts, keep = append(parts, part), append(keep, s.partName(role, part))
		if err := s.put(ctx, role, s.partName(role, part), map[string][]byte{"data": chunk}); err != nil {
			return err
		}
	}
	data := map[string][]byte{"data": chunks[0]}
	if len(parts) > 0 {
		data["parts"] = []byte(strings.Join(parts, " "))
	}
	if err := s.put(ctx, role, keep[0], data); err != nil {
		return err
	}
	return s.remove(ctx, role, keep)
}

func (s Store) put(ctx context.Context, role, name string, data map[string][]byte) error {
	secrets := s.Client.Secrets(s.Owner.Namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: s.Owner.RoleLabels(role)}, Type: secretType, Data: data}
	_, err := secrets.Update(ctx, secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing secret/%s: %w", name, err)
	}
	return nil
}

// remove deletes the role's Secrets, but for those to keep.
func (s Store) remove(ctx context.Context, role string, keep []string) error {
	secrets := s.Client.Secrets(s.Owner.Namespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: s.Owner.Selector(role)})
	if err != nil {
		return fmt.Errorf("listing the parts of %s: %w", s.Owner.ChartSecret(role).Key, err)
	}
	for _, secret := range list.Items {
		if slices.Contains(keep, secret.Name) {
			continue
		}
		if err := secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting secret/%s: %w", secret.Name, err)
		}
	}
	return nil
}
