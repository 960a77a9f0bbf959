package nodeimage

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// The labels of an image record, format 1.
const (
	// LabelPrefix begins every label of this format.
	LabelPrefix = "shipit-k8s.github.io/v1."
	// labelManifest is the target that shipit gave the record. Labels outlive a change of target,
	// so a record is shipit's only while the two agree.
	labelManifest = LabelPrefix + "manifest"
	labelConfig   = LabelPrefix + "config"
	labelOwner    = LabelPrefix + "owner."    // and the owner: it needs the image
	labelRemoving = LabelPrefix + "removing." // and the owner: it is about to delete the record

	labelPinned = "io.cri-containerd.pinned"
	// LabelManaged is CRI's mark on a record that it has registered. Where it has to set the mark
	// itself it also adds a second record, sha256:<config>, which keeps the image's space in use.
	LabelManaged = "io.cri-containerd.image"
)

// removalTime bounds the time from announcing a removal to carrying it out. An announcement that is twice as old was
// left by a process that has died.
const removalTime = 4 * time.Second

// Record is a name in containerd's image store.
type Record struct {
	Name   string
	Target ocispec.Descriptor
	Labels map[string]string
}

// Store is a containerd's image records. Its errors are errdefs'.
type Store interface {
	Get(ctx context.Context, name string) (Record, error)
	List(ctx context.Context) ([]Record, error)
	Create(ctx context.Context, record Record) error
	// Label sets labels, removing those that are empty, and returns the record as that one
	// transaction left it.
	Label(ctx context.Context, name string, labels map[string]string) (Record, error)
	// Delete removes a record. With collect, it returns once the space is free.
	Delete(ctx context.Context, name string, collect bool) error
	// Hold keeps a record's content from being collected even if the record goes.
	Hold(ctx context.Context, record Record) error
	// ConfigOf returns the digest of the image's configuration.
	ConfigOf(ctx context.Context, record Record) (digest.Digest, error)
	// InUse says how containers use each image name and configuration digest.
	InUse(ctx context.Context) (map[string]Use, error)
}

// Ours reports whether shipit made the record. shipit never changes any other record.
func (r Record) Ours() bool { return r.Labels[labelManifest] == r.Target.Digest.String() }

// others reports whether a label with the prefix names anyone but owner.
func (r Record) others(prefix, owner string) bool {
	for key, value := range r.Labels {
		if strings.HasPrefix(key, prefix) && key != prefix+owner && value != "" {
			return true
		}
	}
	return false
}

// Config returns the digest of a record's configuration, which CRI calls the image's ID.
func Config(ctx context.Context, store Store, r Record) (digest.Digest, error) {
	if id := digest.Digest(r.Labels[labelConfig]); r.Ours() && id.Validate() == nil {
		return id, nil
	}
	return store.ConfigOf(ctx, r)
}

// Owner acts on a store's records for one user of images.
//
// containerd has no compare-and-swap, but a change of labels returns the record as it left it.
// A remover therefore announces itself in a label and goes on only if the answer shows no owner;
// a new owner adds its mark, and trusts it only if the answer shows no remover. One of the two
// always sees the other.
type Owner struct {
	ID    string
	Store Store
	// CollectLater and PodImages are as in importer.Options.
	CollectLater bool
	PodImages    func(ctx context.Context) ([]string, error)
}

var ownerPattern = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// CheckOwner refuses what cannot be part of a label's key and a lease's name.
func CheckOwner(id string) error {
	if !ownerPattern.MatchString(id) {
		return fmt.Errorf("the owner %q is not 1 to 32 lower-case letters and digits", id)
	}
	return nil
}

// Tag gives a name to an image whose content is in place and held.
func (o Owner) Tag(ctx context.Context, name string, manifest ocispec.Descriptor, config digest.Digest) error {
	for {
		err := o.Store.Create(ctx, Record{Name: name, Target: manifest, Labels: map[string]string{
			labelManifest: manifest.Digest.String(), labelConfig: config.String(),
			labelOwner + o.ID: "true", labelPinned: "pinned", LabelManaged: "managed",
		}})
		if !errdefs.IsAlreadyExists(err) {
			return err
		}
		err = o.join(ctx, name, config)
		if !errdefs.IsNotFound(err) {
			return err
		}
	}
}

// join shares a name that exists, if it names the same image.
func (o Owner) join(ctx context.Context, name string, config digest.Digest) error {
	record, err := o.Store.Get(ctx, name)
	if err != nil {
		return err
	}
	id, err := Config(ctx, o.Store, record)
	if err != nil {
		return fmt.Errorf("%w, which cannot be read (%s)", ErrTagTaken, err.Error())
	}
	if id != config {
		return fmt.Errorf("%w (%s)", ErrTagTaken, id)
	}
	return o.mark(ctx, record)
}

// Claim adds the owner's mark and the pin to a name that exists.
func (o Owner) Claim(ctx context.Context, name string) error {
	record, err := o.Store.Get(ctx, name)
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("the image is %w on the node", ErrUnavailable)
	}
	if err != nil || o.settled(record) {
		return err
	}
	if err := o.Store.Hold(ctx, record); err != nil {
		return err
	}
	err = o.mark(ctx, record)
	if errdefs.IsNotFound(err) {
		return o.Tag(ctx, name, record.Target, digest.Digest(record.Labels[labelConfig]))
	}
	return err
}

func (o Owner) settled(r Record) bool {
	return !r.Ours() || (r.Labels[labelOwner+o.ID] != "" && r.Labels[labelPinned] != "" && !r.others(labelRemoving, ""))
}

// mark adds the owner's label and the pin to a record. It returns NotFound if another owner has removed the record
// first.
func (o Owner) mark(ctx context.Context, record Record) error {
	if o.settled(record) {
		return nil
	}
	labels := map[string]string{labelOwner + o.ID: "true", labelPinned: "pinned", labelRemoving + o.ID: ""}
	marked, err := o.Store.Label(ctx, record.Name, labels)
	for start := time.Now(); err == nil && !o.settled(marked); {
		if err := Pause(ctx, 50*time.Millisecond); err != nil {
			return err
		}
		if time.Since(start) > 2*removalTime {
			for key := range marked.Labels {
				if strings.HasPrefix(key, labelRemoving) {
					labels[key] = ""
				}
			}
		}
		marked, err = o.Store.Label(ctx, record.Name, labels)
	}
	if err == nil && marked.Target.Digest != record.Target.Digest {
		// The name was removed and given anew in between: look at it again.
		return errdefs.ErrNotFound
	}
	return err
}

// Pause waits, unless the context ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
