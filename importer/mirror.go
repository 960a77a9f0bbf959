package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

var (
	// ErrNotPulled is wrapped when the node answers, and cannot pull an image.
	ErrNotPulled = errors.New("the pull failed")
	// ErrPulledOther is wrapped when a pull gives another image than was built under that name.
	ErrPulledOther = errors.New("the mirror served another image than was built")
)

// labelSource and a registry is containerd's label for the repository that a blob came from.
const labelSource = "containerd.io/distribution.source."

// ForMirror marks an image that other nodes are to pull from this one under ref, through a mirror
// such as Spegel. Stage then labels each blob with that source, as a pull would.
func ForMirror(image ocispec.Descriptor, ref string) (ocispec.Descriptor, error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return image, fmt.Errorf("image name %q: %w", ref, err)
	}
	image.Annotations = map[string]string{labelSource + reference.Domain(named): reference.Path(named)}
	return image, nil
}

// sourceLabels are empty for an image that ForMirror has not marked.
func sourceLabels(image ocispec.Descriptor) map[string]string {
	labels := maps.Clone(image.Annotations)
	maps.DeleteFunc(labels, func(key, _ string) bool { return !strings.HasPrefix(key, labelSource) })
	return labels
}

// TagForMirror is Tag for a name that nodes of every platform resolve, as if this one had pulled it.
// The name's target is the image itself, or an index that lists it.
func (n *Node) TagForMirror(ctx context.Context, ref string, target, image ocispec.Descriptor, from content.Provider) error {
	if !images.IsIndexType(target.MediaType) {
		return n.Tag(ctx, ref, image, from)
	}
	labels, err := indexLabels(ctx, ref, target, nodeimage.Either{First: from, Second: n.Content()})
	if err != nil {
		return err
	}
	return n.tag(ctx, ref, image, from, &upload{blob: target, from: from, labels: labels, meter: &meter{}})
}

// indexLabels give an index's source, and tell the garbage collector what it refers to.
func indexLabels(ctx context.Context, ref string, target ocispec.Descriptor, from content.Provider) (map[string]string, error) {
	r, err := nodeimage.Open(ctx, from, target)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	var index ocispec.Index
	if err := json.NewDecoder(content.NewReader(r)).Decode(&index); err != nil {
		return nil, fmt.Errorf("reading blob %s: %w", target.Digest, err)
	}
	marked, err := ForMirror(target, ref)
	if err != nil {
		return nil, err
	}
	labels := sourceLabels(marked)
	for i, manifest := range index.Manifests {
		labels["containerd.io/gc.ref.content.m."+strconv.Itoa(i)] = manifest.Digest.String()
	}
	return labels, nil
}

// Pull has the node pull ref as the kubelet would, and then adopts it. The image is what ref must
// name for this node; its layers are not read unless the disk is nearly full. A mirror takes a moment to
// learn of a new image, so Pull tries again for as long as patience, or longer if a mirror has answered.
func (n *Node) Pull(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider, patience time.Duration) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return err
	}
	err = n.link.do(ctx, func(c *client) error {
		missing, err := n.survey(ctx, c, img)
		if err != nil {
			return err
		}
		n.hold.using.RLock()
		defer n.hold.using.RUnlock()
		l, done, err := n.reserve(ctx, c, from, missing)
		if err != nil {
			return err
		}
		defer done()
		// The lease keeps what one try has fetched for the next.
		return pull(l.bind(ctx), c, name, patience)
	})
	if err != nil {
		return err
	}
	pulled, err := n.Lookup(ctx, ref)
	if err != nil {
		return err
	}
	if pulled.ID != img.Config.Digest {
		// `crictl rmi` would also remove the image's other names, which no registry can give back.
		return fmt.Errorf("%w: %s is %s\n  remove that name from each node that has it: ctr -n %s images rm %s",
			ErrPulledOther, ref, pulled.ID, nodeimage.Namespace, name)
	}
	return n.Adopt(ctx, ref)
}

func pull(ctx context.Context, c *client, name string, patience time.Duration) error {
	var firstFailure time.Time
	limit := patience
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		_, err := c.criImages.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}})
		if err == nil || c.broken() != nil {
			return err
		}
		firstFailure = cmp.Or(firstFailure, time.Now())
		switch {
		case strings.Contains(err.Error(), "failed to copy"): // a peer has the image
			limit = 20 * patience
		case status.Code(err) == codes.NotFound: // Spegel remembers a miss for some seconds
			limit = max(limit, 5*patience)
		}
		if time.Since(firstFailure) >= limit {
			return fmt.Errorf("%w: %s", ErrNotPulled, status.Convert(err).Message())
		}
		if err := nodeimage.Pause(ctx, pause); err != nil {
			return err
		}
	}
}

// Adopt is Claim for an image that the node may have pulled. From then on it counts as imported.
func (n *Node) Adopt(ctx context.Context, ref string) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	n.hold.using.RLock()
	defer n.hold.using.RUnlock()
	err = n.link.do(ctx, func(c *client) error {
		record, err := records{n, c}.Get(ctx, name)
		if errdefs.IsNotFound(err) {
			return fmt.Errorf("the image is %w on the node", ErrUnavailable)
		} else if err != nil {
			return err
		}
		return n.owner(c).Adopt(ctx, record)
	})
	if err != nil {
		return fmt.Errorf("keeping %s: %w", ref, err)
	}
	return nil
}

// AdoptPulled adopts those of the refs that the node has pulled, and leaves all other images alone.
func (n *Node) AdoptPulled(ctx context.Context, refs []string) error {
	names := map[string]bool{}
	for _, ref := range refs {
		name, err := nodeimage.Name(ref)
		if err != nil {
			return err
		}
		names[name] = true
	}
	return n.link.do(ctx, func(c *client) error {
		all, err := records{n, c}.List(ctx)
		if err != nil {
			return err
		}
		for _, record := range all {
			if record.Ours() || !names[record.Name] {
				continue
			}
			// The kubelet may be removing it.
			if err := n.owner(c).Adopt(ctx, record); err != nil && !errdefs.IsNotFound(err) && !errors.Is(err, ErrUnavailable) {
				return err
			}
		}
		return nil
	})
}
