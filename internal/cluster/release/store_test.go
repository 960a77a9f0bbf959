package release

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// shelf stands in for the API server, so that the stored format is tested with no cluster.
type shelf struct {
	corev1client.SecretInterface
	items map[string]*corev1.Secret
}

func (s shelf) Secrets(string) corev1client.SecretInterface { return s }

func (s shelf) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	if s.items[name] == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return s.items[name], nil
}

func (s shelf) List(_ context.Context, opts metav1.ListOptions) (*corev1.SecretList, error) {
	selector, err := labels.Parse(opts.LabelSelector)
	list := &corev1.SecretList{}
	for _, secret := range s.items {
		if err == nil && selector.Matches(labels.Set(secret.Labels)) {
			list.Items = append(list.Items, *secret)
		}
	}
	return list, err
}

func (s shelf) Create(ctx context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	if s.items[secret.Name] != nil {
		return nil, apierrors.NewAlreadyExists(corev1.Resource("secrets"), secret.Name)
	}
	return s.Update(ctx, secret, metav1.UpdateOptions{})
}

func (s shelf) Update(_ context.Context, secret *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	s.items[secret.Name] = secret
	return secret, nil
}

func (s shelf) Delete(_ context.Context, name string, _ metav1.DeleteOptions) error {
	delete(s.items, name)
	return nil
}

var shop = manifest.Owner{App: "shop", Environment: "dev", Namespace: "shop"}

// goldenShelf spells out version 1's names and labels, so that a change of a constant shows.
func goldenShelf(t *testing.T) shelf {
	s := shelf{items: map[string]*corev1.Secret{}}
	add := func(name, role string, data []byte) {
		const prefix = "shipit-k8s.github.io/"
		s.items[name] = &corev1.Secret{Data: map[string][]byte{"data": data}, ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			prefix + "format": "1", prefix + "app": "shop", prefix + "environment": "dev", prefix + "namespace": "shop", prefix + "role": role, prefix + "release": "4",
		}}}
	}
	manifests := zip(t, golden(t, "manifests"))
	add("shipit.4.shop.dev", "release", zip(t, golden(t, "record")))
	add("shipit.4-1.shop.dev", "manifests", manifests[:100])
	add("shipit.4-2.shop.dev", "manifests", manifests[100:])
	return s
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func exactJSON(t *testing.T, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	check(t, decoder.Decode(&value))
	return value
}

// within reports whether got has all that want has. A later version may add fields.
func within(want, got any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		return !slices.ContainsFunc(slices.Collect(maps.Keys(want)), func(name string) bool { return !within(want[name], fields[name]) })
	case []any:
		items, _ := got.([]any)
		return slices.EqualFunc(want, items, within)
	}
	return want == got
}

func TestVersionOneOpensWhole(t *testing.T) {
	store := NewStore(goldenShelf(t), shop)
	history, err := store.History(t.Context())
	if err != nil || len(history) != 1 {
		t.Fatalf("got %d records: %v", len(history), err)
	}
	objects, err := store.Manifests(t.Context(), history[0])
	check(t, err)
	for name, opened := range map[string]any{"record": history[0], "manifests": objects} {
		text, err := json.Marshal(map[string]any{"version": 1, "body": opened})
		check(t, err)
		if !within(exactJSON(t, golden(t, name)), exactJSON(t, text)) {
			t.Errorf("something of testdata/v1/%s.json is lost or changed in %s", name, text)
		}
	}
}

func TestNewerFormatLabelIsNotTakenForDamage(t *testing.T) {
	s := goldenShelf(t)
	record := s.items["shipit.4.shop.dev"]
	record.Labels[manifest.FormatLabel], record.Data[dataKey] = "2", []byte("another compression")
	if _, err := NewStore(s, shop).History(t.Context()); !errors.Is(err, ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestSweepLeavesOnlyWhatRecordsHave(t *testing.T) {
	ctx, s := t.Context(), goldenShelf(t)
	store := NewStore(s, manifest.Owner{App: "shop", Namespace: "shop"})
	objects := []*manifest.Object{manifest.NewSecret("shop", "keys", map[string]string{"KEY": "value"})}
	records := History{{Number: 9}, {Number: 10}, {Number: 11}}
	for _, record := range records {
		check(t, store.Create(ctx, record, objects))
	}
	check(t, store.Retire(ctx, records[0]), store.Forget(ctx, records[2]))

	history, err := store.History(ctx)
	check(t, err, store.Sweep(ctx, history))
	if !reflect.DeepEqual(history, records[:2]) {
		t.Errorf("the history is %+v", history)
	}
	want := []string{"shipit.10-1.shop", "shipit.10.shop", "shipit.4-1.shop.dev", "shipit.4-2.shop.dev", "shipit.4.shop.dev", "shipit.9.shop"}
	if got := slices.Sorted(maps.Keys(s.items)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if kept, err := store.Manifests(ctx, history[1]); err != nil || !reflect.DeepEqual(kept, objects) {
		t.Errorf("the kept manifests are %v: %v", kept, err)
	}
}

func TestOverviewSeesAMoveFromBothEnds(t *testing.T) {
	ctx, server, stores := t.Context(), shelf{items: map[string]*corev1.Secret{}}, map[string]*Store{}
	for _, name := range []string{"", "home", "dev"} {
		stores[name] = NewStore(server, manifest.Owner{App: "shop", Environment: name, Namespace: "shop"})
	}
	// The environment dev has a release of its own, with the same number.
	err := errors.Join(
		stores[""].Create(ctx, &Record{Number: 1, Started: time.Unix(1, 0)}, nil),
		stores["dev"].Create(ctx, &Record{Number: 1, Started: time.Unix(2, 0)}, nil),
	)
	check := func(when string, err error, want map[string]string) {
		for name, store := range stores {
			o, readErr := store.Overview(ctx)
			got := fmt.Sprint(len(o.History), len(o.Unnamed))
			if o.Move != nil {
				got += o.Move.To.Environment
			}
			if err := errors.Join(err, readErr); err != nil || got != want[name] {
				t.Errorf("%s, the environment %q has %q, not %q: %v", when, name, got, want[name], err)
			}
		}
	}
	check("before the move", err, map[string]string{"": "1 1", "home": "0 1", "dev": "1 1"})
	check("after the copy", stores[""].CopyTo(ctx, stores["home"]), map[string]string{"": "1 1home", "home": "1 1home", "dev": "1 1"})
	check("after the move", stores[""].DeleteAll(ctx), map[string]string{"": "0 0", "home": "1 0", "dev": "1 0"})
}

func TestOverviewSeesARenameFromBothEnds(t *testing.T) {
	ctx, server := t.Context(), shelf{items: map[string]*corev1.Secret{}}
	former := manifest.Owner{App: "store", Namespace: "shop"}
	from, to := NewStore(server, former), NewStore(server, shop)
	expect := func(when string, err error, want *Move) {
		for _, store := range []*Store{from, to} {
			o, readErr := store.Overview(ctx)
			if err := errors.Join(err, readErr); err != nil || !reflect.DeepEqual(o.Move, want) {
				t.Errorf("%s, %s sees the move %v: %v", when, store.owner, o.Move, err)
			}
		}
	}
	expect("before", from.Create(ctx, &Record{Number: 1, Started: time.Unix(1, 0)}, nil), nil)
	expect("after the copy", from.CopyTo(ctx, to), &Move{former, shop})
	expect("afterwards", from.DeleteAll(ctx), nil)
	expect("with a new app of the former name", from.Create(ctx, &Record{Number: 1, Started: time.Unix(2, 0)}, nil), nil)
}
