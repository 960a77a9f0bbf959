package ctr

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

func (n *Node) owner() nodeimage.Owner {
	return nodeimage.Owner{ID: n.opts.Owner, Store: records{n}, PodImages: n.opts.PodImages}
}

// Lookup returns what the node has under a name.
func (n *Node) Lookup(ctx context.Context, ref string) (importer.Found, error) {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return importer.Found{}, err
	}
	record, err := records{n}.Get(ctx, name)
	if errdefs.IsNotFound(err) {
		return importer.Found{}, nil
	} else if err != nil {
		return importer.Found{}, err
	}
	img, err := records{n}.image(ctx, record)
	if errors.Is(err, nodeimage.ErrUnavailable) { // the name is taken, by something that cannot run here
		return importer.Found{ID: record.Target.Digest, Target: record.Target}, nil
	} else if err != nil {
		return importer.Found{}, err
	}
	found := importer.Found{ID: img.Config.Digest, Target: img.Manifest}
	if img.Top() != "" {
		_, err := n.run(ctx, "snapshots", "--snapshotter", n.runtime.Snapshotter, "info", img.Top().String())
		if errdefs.IsNotFound(err) {
			return found, nil
		} else if err != nil {
			return importer.Found{}, err
		}
	}
	found.Usable = record.Labels[nodeimage.LabelManaged] != ""
	return found, nil
}

// Claim pins and marks an image that the node has.
func (n *Node) Claim(ctx context.Context, ref string) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	if err := n.owner().Claim(ctx, name); err != nil {
		return fmt.Errorf("keeping %s: %w", ref, err)
	}
	return nil
}

// Retain gives up every image but those in keep, and what the owner has left staged.
func (n *Node) Retain(ctx context.Context, keep []string) ([]string, error) {
	n.importing.Lock()
	defer n.importing.Unlock()
	if err := n.dropStaged(ctx, ""); err != nil {
		return nil, err
	}
	n.staged.Store(false)
	return n.owner().Retain(ctx, keep)
}

// records is `ctr images` as a nodeimage.Store.
type records struct{ *Node }

// knownLabel picks out the labels that matter, as ctr prints others' values unquoted.
var knownLabel = regexp.MustCompile(`(?:^|[\s,])((?:` + regexp.QuoteMeta(nodeimage.LabelPrefix) + `|io\.cri-containerd\.)[\w.]+)=([\w:]+)`)

func parseLabels(text string) map[string]string {
	labels := map[string]string{}
	for _, match := range knownLabel.FindAllStringSubmatch(text, -1) {
		labels[match[1]] = match[2]
	}
	return labels
}

func (r records) list(ctx context.Context, filters ...string) ([]nodeimage.Record, error) {
	out, err := r.run(ctx, append([]string{"images", "ls"}, filters...)...)
	var all []nodeimage.Record
	for line := range strings.Lines(out) {
		if row := strings.Fields(line); len(row) > 3 && digest.Digest(row[2]).Validate() == nil {
			target := ocispec.Descriptor{MediaType: row[1], Digest: digest.Digest(row[2])}
			all = append(all, nodeimage.Record{Name: row[0], Target: target, Labels: parseLabels(line)})
		}
	}
	return all, err
}

func (r records) List(ctx context.Context) ([]nodeimage.Record, error) { return r.list(ctx) }

func (r records) Get(ctx context.Context, name string) (nodeimage.Record, error) {
	found, err := r.list(ctx, fmt.Sprintf("name==%q", name))
	switch {
	case err != nil:
		return nodeimage.Record{}, err
	case len(found) == 0:
		return nodeimage.Record{}, errdefs.ErrNotFound
	}
	return found[0], nil
}

// Create copies the staged record, labels and all, so that the name never exists unmarked.
func (r records) Create(ctx context.Context, record nodeimage.Record) error {
	staged := r.stagedName(record.Target.Digest)
	if _, err := r.label(ctx, staged, record.Labels); errdefs.IsNotFound(err) {
		return fmt.Errorf("the image is %w on the node any more", nodeimage.ErrUnavailable)
	} else if err != nil {
		return err
	}
	_, err := r.run(ctx, slices.Concat([]string{"images", "tag"}, r.local, []string{staged, record.Name})...)
	return err
}

func (r records) label(ctx context.Context, name string, labels map[string]string) (string, error) {
	args := []string{"images", "label", name}
	for key, value := range labels {
		args = append(args, key+"="+value)
	}
	return r.run(ctx, args...)
}

func (r records) Label(ctx context.Context, name string, labels map[string]string) (nodeimage.Record, error) {
	out, err := r.label(ctx, name, labels)
	if err != nil {
		return nodeimage.Record{}, err
	}
	record, err := r.Get(ctx, name) // for the target
	record.Labels = parseLabels(out)
	return record, err
}

func (r records) Delete(ctx context.Context, name string, collect bool) error {
	_, err := r.run(ctx, "images", "rm", fmt.Sprintf("--sync=%t", collect), name)
	return err
}

// Hold does nothing, since ctr cannot add content to a lease. If the image is removed while it is being claimed, the
// claim fails.
func (r records) Hold(context.Context, nodeimage.Record) error { return nil }

func (r records) ConfigOf(ctx context.Context, record nodeimage.Record) (digest.Digest, error) {
	img, err := r.image(ctx, record)
	return img.Config.Digest, err
}

func (r records) image(ctx context.Context, record nodeimage.Record) (nodeimage.Image, error) {
	// The listing gives no exact size.
	data, err := r.run(ctx, "content", "get", record.Target.Digest.String())
	if errdefs.IsNotFound(err) {
		return nodeimage.Image{}, nodeimage.ErrUnavailable
	} else if err != nil {
		return nodeimage.Image{}, err
	}
	record.Target.Size = int64(len(data))
	return nodeimage.Resolve(ctx, r.Content(), record.Target, r.opts.Platform)
}

// InUse counts every container as live, since ctr cannot tell whether its pod has ended.
func (r records) InUse(ctx context.Context) (map[string]nodeimage.Use, error) {
	out, err := r.run(ctx, "containers", "ls")
	used := map[string]nodeimage.Use{}
	for line := range strings.Lines(out) {
		if row := strings.Fields(line); len(row) > 1 {
			used[row[1]] = nodeimage.Live
		}
	}
	return used, err
}
