package chart

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// view is the cluster as one release sees it. It reads each object once, so that all its renders agree.
type view struct {
	cluster Cluster
	pending PendingSecret
	reads   *reads
	// deployed are the objects that count as live, when rendering what the next deploy will give.
	deployed manifest.Set
	// hidden are the objects that lookup is not to find.
	hidden map[manifest.Key]bool
	// deleted are the Secrets that lookup is to find even if they are gone.
	deleted manifest.Set
}

// PendingSecret returns the Secret that this deploy's `secrets:` will write under a key, or nil.
type PendingSecret func(ctx context.Context, key manifest.Key) (*manifest.Object, error)

// reads is what has been read from the cluster.
type reads struct {
	mu       sync.Mutex
	objects  map[manifest.Ref]*manifest.Object
	lookedUp map[manifest.Ref]bool
}

func (v *view) get(ctx context.Context, ref manifest.Ref) (*manifest.Object, error) {
	if object := v.deployed[ref.Key]; object != nil {
		return object, nil
	}
	v.reads.mu.Lock()
	object, known := v.reads.objects[ref]
	v.reads.mu.Unlock()
	if known {
		return object, nil
	}
	object, err := v.cluster.Get(ctx, ref)
	if err == nil {
		v.reads.mu.Lock()
		defer v.reads.mu.Unlock()
		v.reads.objects[ref] = object
	}
	return object, err
}

// live returns those of the objects that exist.
func (v *view) live(ctx context.Context, refs []manifest.Ref) (manifest.Set, error) {
	objects := make([]*manifest.Object, len(refs))
	err := kube.Each(ctx, refs, func(ctx context.Context, i int, ref manifest.Ref) (err error) {
		if ref.Name != "" {
			objects[i], err = v.get(ctx, ref)
		}
		return err
	})
	found := manifest.Set{}
	for i, object := range objects {
		if object != nil {
			found[refs[i].Key] = object
		}
	}
	return found, err
}

// find is get with the values that `secrets:` is about to write. It returns a copy.
func (v *view) find(ctx context.Context, ref manifest.Ref) (object *manifest.Object, pending bool, err error) {
	object, err = v.get(ctx, ref)
	object = object.DeepCopy()
	if err != nil || !ref.Is(manifest.Secret) || v.pending == nil {
		return object, false, err
	}
	secret, err := v.pending(ctx, ref.Key)
	if secret == nil || err != nil {
		return object, false, err
	}
	if object == nil {
		return secret, true, nil
	}
	data := manifest.Data(object)
	maps.DeleteFunc(data, func(key, _ string) bool { return manifest.Manages(object, "data", key) })
	merged := map[string]string{}
	maps.Copy(merged, data) // the keys that others have added
	maps.Copy(merged, manifest.Data(secret))
	object.Object["data"] = manifest.NewSecret(ref.Namespace, ref.Name, merged).Object["data"]
	return object, true, nil
}

// lookup returns the template function of that name.
func (v *view) lookup(ctx context.Context, lookedUp func(*manifest.Object)) any {
	return func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		gvk := schema.FromAPIVersionAndKind(apiVersion, kind)
		ref := manifest.Ref{Key: manifest.Key{Group: gvk.Group, Kind: kind, Namespace: namespace, Name: name}, Version: gvk.Version}
		if ref.Shared() {
			ref.Namespace = ""
		}
		v.reads.lookedUp[ref] = true
		object, _, err := v.find(ctx, ref)
		if object == nil {
			object = v.deleted[ref.Key].DeepCopy()
		}
		if object == nil || err != nil || v.hidden[ref.Key] {
			return map[string]any{}, err
		}
		if ref.Is(manifest.Secret) && name != "" && lookedUp != nil {
			lookedUp(object)
		}
		return object.Object, nil
	}
}

// Read is something that a render has depended on.
type Read struct {
	manifest.Ref
	// Fields are those in which generated values have landed. With none, the chart has looked the object up.
	Fields []string `json:"fields,omitempty"`
	// Own says that the deploy writes the object, so that only its data counts.
	Own bool `json:"own,omitempty"`
	// Sum is a hash of what was read, or of what the deploy will have written.
	Sum string `json:"sum"`
}

func (r Read) sumOf(object *manifest.Object) string {
	var content any
	switch {
	case object == nil:
		return ""
	case len(r.Fields) > 0:
		fields := replay.FieldsOf(object)
		maps.DeleteFunc(fields, func(field, _ string) bool { return !slices.Contains(r.Fields, field) })
		content = fields
	case r.Own:
		content = manifest.Data(object)
	default:
		content = withoutVersions(object).Object
	}
	text, _ := json.Marshal(content) // it came from JSON
	return digest.FromBytes(text).Encoded()
}

// withoutVersions leaves out what changes with every write.
func withoutVersions(object *manifest.Object) *manifest.Object {
	object = object.DeepCopy()
	strip := func(item runtime.Object) error {
		if o, ok := item.(*manifest.Object); ok {
			unstructured.RemoveNestedField(o.Object, "metadata", "resourceVersion")
			unstructured.RemoveNestedField(o.Object, "metadata", "managedFields")
		}
		return nil
	}
	_ = strip(object)
	_ = object.EachListItem(strip) // fails for an object that is no list
	return object
}

// unchanged reports whether the cluster still has what a render read.
func (v *view) unchanged(ctx context.Context, reads []Read) (bool, error) {
	differs := make([]bool, len(reads))
	err := kube.Each(ctx, reads, func(ctx context.Context, i int, read Read) error {
		object, _, err := v.find(ctx, read.Ref)
		// An object with generated values that is gone comes back as it was.
		differs[i] = read.sumOf(object) != read.Sum && (object != nil || len(read.Fields) == 0)
		return err
	})
	return !slices.Contains(differs, true), err
}

// readsOf lists what a render has depended on, as it will be once the objects are deployed.
func (v *view) readsOf(ctx context.Context, own manifest.Set, memory replay.Memory) (reads []Read, err error) {
	for _, ref := range slices.SortedFunc(maps.Keys(v.reads.lookedUp), func(a, b manifest.Ref) int { return manifest.Compare(a.Key, b.Key) }) {
		object, pending, err := v.find(ctx, ref)
		if err != nil {
			return nil, err
		}
		read := Read{Ref: ref, Own: pending || own[ref.Key] != nil}
		if own[ref.Key] != nil {
			object = own[ref.Key]
		}
		read.Sum = read.sumOf(object)
		reads = append(reads, read)
	}
	fields := map[manifest.Key][]string{}
	for _, draw := range memory.Draws {
		for _, landing := range draw.Landed {
			fields[landing.Object] = append(fields[landing.Object], landing.Field)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(fields), manifest.Compare) {
		if object := own[key]; object != nil {
			read := Read{Ref: manifest.RefOf(object), Fields: slices.Compact(slices.Sorted(slices.Values(fields[key])))}
			read.Sum = read.sumOf(object)
			reads = append(reads, read)
		}
	}
	return reads, nil
}

// changed reports whether a Secret that was read has other data by now.
func (v *view) changed(ctx context.Context) (bool, error) {
	refs := slices.DeleteFunc(slices.Collect(maps.Keys(v.reads.objects)), func(ref manifest.Ref) bool {
		return !ref.Is(manifest.Secret) || ref.Name == ""
	})
	differs := make([]bool, len(refs))
	err := kube.Each(ctx, refs, func(ctx context.Context, i int, ref manifest.Ref) error {
		object, err := v.cluster.Get(ctx, ref)
		differs[i] = !maps.Equal(manifest.Data(object), manifest.Data(v.reads.objects[ref]))
		return err
	})
	return slices.Contains(differs, true), err
}
