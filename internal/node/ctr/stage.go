package ctr

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// stagedPrefix begins the temporary names that stand in for a lease, which ctr cannot be given.
func (n *Node) stagedPrefix() string { return "shipit.invalid/v1/staged/" + n.opts.Owner + ":" }

func (n *Node) stagedName(manifest digest.Digest) string {
	return n.stagedPrefix() + manifest.Encoded()
}

func (n *Node) resolve(ctx context.Context, image ocispec.Descriptor, from content.Provider) (nodeimage.Image, error) {
	return nodeimage.Resolve(ctx, nodeimage.Either{First: from, Second: n.Content()}, image, n.opts.Platform)
}

// survey finds what the node lacks of an image.
func (n *Node) survey(ctx context.Context, img nodeimage.Image) (nodeimage.Gap, error) {
	snapshots, err := n.run(ctx, "snapshots", "--snapshotter", n.runtime.Snapshotter, "ls")
	if err != nil {
		return nodeimage.Gap{}, err
	}
	stored, err := n.stored(ctx, img.Blobs()...)
	hasBlob := func(blob digest.Digest) bool { return slices.Contains(stored, blob.String()) }
	hasSnapshot := func(chainID digest.Digest) bool { return strings.Contains(snapshots, "\n"+chainID.String()+" ") }
	return img.Gap(hasBlob, hasSnapshot), err
}

func (n *Node) stored(ctx context.Context, blobs ...ocispec.Descriptor) ([]string, error) {
	args := []string{"content", "ls", "--quiet"}
	for _, blob := range blobs {
		args = append(args, fmt.Sprintf("digest==%q", blob.Digest))
	}
	out, err := n.run(ctx, args...)
	return strings.Fields(out), err
}

// Missing returns how many bytes Stage would send.
func (n *Node) Missing(ctx context.Context, image ocispec.Descriptor, from content.Provider) (int64, error) {
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return 0, err
	}
	missing, err := n.survey(ctx, img)
	return missing.Bytes(), err
}

// Preload does nothing: a layer with no image would be collected at once.
func (n *Node) Preload(context.Context, ocispec.Descriptor, content.Provider) (int64, error) {
	return 0, nil
}

// Stage imports an archive that holds only what the node lacks, under a temporary name.
func (n *Node) Stage(ctx context.Context, image ocispec.Descriptor, from content.Provider, progress func(sent, total int64)) error {
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return err
	}
	n.importing.Lock()
	defer n.importing.Unlock()
	return n.stage(ctx, img, from, progress)
}

func (n *Node) stage(ctx context.Context, img nodeimage.Image, from content.Provider, progress func(sent, total int64)) error {
	// ctr 2 resumes a blob, unchecked, from what an interrupted archive left. If that part was corrupt, the blob
	// lands under another digest, and the next try starts from nothing. containerd may also collect a blob between
	// the survey and the import. ctr reports both cases as a digest that is not found.
	const tries = 3
	for try := 1; ; try++ {
		err := n.stageOnce(ctx, img, from, progress)
		lostBlob := err != nil && strings.Contains(err.Error(), "content digest") && strings.Contains(err.Error(), "not found")
		if !lostBlob || try == tries {
			return err
		}
	}
}

func (n *Node) stageOnce(ctx context.Context, img nodeimage.Image, from content.Provider, progress func(sent, total int64)) error {
	missing, err := n.survey(ctx, img)
	if err != nil {
		return err
	}
	if missing, err = missing.Obtainable(ctx, from); err != nil {
		return err
	}
	done, err := n.disk.Admit(ctx, from, missing.Blobs, missing.Layers)
	if err != nil {
		return err
	}
	defer done()
	n.staged.Store(true)
	if err := n.importArchive(ctx, img, missing, from, progress); err != nil {
		return err
	}
	return missing.Incomplete()
}

func (n *Node) importArchive(ctx context.Context, img nodeimage.Image, missing nodeimage.Gap, from content.Provider, progress func(sent, total int64)) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := n.writeArchive(ctx, w, img, missing.Blobs, from, &counter{total: missing.Bytes(), report: progress})
		written <- err
		_ = w.CloseWithError(err)
	}()
	_, err := n.feed(ctx, r, slices.Concat([]string{"images", "import"}, n.local, []string{"--all-platforms", "--snapshotter", n.runtime.Snapshotter, "-"})...)
	_ = r.Close()
	if errSource := <-written; errSource != nil && !errors.Is(errSource, io.ErrClosedPipe) {
		return errSource
	}
	if err != nil {
		return fmt.Errorf("importing with ctr: %w", err)
	}
	return nil
}

// writeArchive writes an OCI layout. Its index comes last, so that a cut archive names nothing.
func (n *Node) writeArchive(ctx context.Context, w io.Writer, img nodeimage.Image, blobs []ocispec.Descriptor, from content.Provider, sent *counter) error {
	archive := tar.NewWriter(w)
	file := func(name string, size int64, data io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: size}); err != nil {
			return err
		}
		_, err := io.CopyBuffer(archive, data, make([]byte, 1<<20))
		return err
	}
	_, _ = sent.Write(nil)
	for _, blob := range blobs {
		source, err := nodeimage.Open(ctx, from, blob)
		if err != nil {
			return err
		}
		verifier := blob.Digest.Verifier()
		data := io.TeeReader(io.NewSectionReader(source, 0, blob.Size), io.MultiWriter(verifier, sent))
		err = file("blobs/"+blob.Digest.Algorithm().String()+"/"+blob.Digest.Encoded(), blob.Size, data)
		_ = source.Close()
		if err != nil {
			return err
		}
		if !verifier.Verified() {
			return nodeimage.Corrupt(blob)
		}
	}
	manifest := img.Manifest
	manifest.Annotations = map[string]string{images.AnnotationImageName: n.stagedName(manifest.Digest)}
	index, err := json.Marshal(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{manifest}})
	if err != nil {
		return err
	}
	for _, f := range [][2]string{{ocispec.ImageLayoutFile, `{"imageLayoutVersion":"1.0.0"}`}, {ocispec.ImageIndexFile, string(index)}} {
		if err := file(f[0], int64(len(f[1])), strings.NewReader(f[1])); err != nil {
			return err
		}
	}
	return archive.Close()
}

type counter struct {
	sent, total int64
	report      func(sent, total int64)
}

func (c *counter) Write(b []byte) (int, error) {
	c.sent += int64(len(b))
	if c.report != nil {
		c.report(c.sent, c.total)
	}
	return len(b), nil
}

// Tag gives a staged image its name.
func (n *Node) Tag(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return err
	}
	n.importing.Lock()
	defer n.importing.Unlock()
	staged := n.stagedName(img.Manifest.Digest)
	if _, err := (records{n}).Get(ctx, staged); err != nil {
		if err := n.stage(ctx, img, from, nil); err != nil && !errors.Is(err, nodeimage.ErrIncomplete) {
			return err
		}
	}
	if err = n.awaitCRI(ctx, staged); err == nil {
		err = n.owner().Tag(ctx, name, img.Manifest, img.Config.Digest)
	}
	if err != nil {
		return fmt.Errorf("naming %s: %w", ref, err)
	}
	return n.dropStaged(ctx, img.Manifest.Digest)
}

// awaitCRI waits for the label that CRI puts on a record that it has accepted.
func (n *Node) awaitCRI(ctx context.Context, name string) error {
	for start := time.Now(); time.Since(start) < 15*time.Second; {
		record, err := records{n}.Get(ctx, name)
		if err != nil || record.Labels[nodeimage.LabelManaged] != "" {
			return err
		}
		if err := nodeimage.Pause(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return errors.New("containerd has the image, but its CRI service has not registered it\n  containerd's log on the node says why")
}

// dropStaged deletes the temporary name of one manifest, or of all. CRI's record by ID goes too if
// the image has no other name.
func (n *Node) dropStaged(ctx context.Context, manifest digest.Digest) error {
	all, err := records{n}.List(ctx)
	var names []string
	for _, staged := range all {
		if !strings.HasPrefix(staged.Name, n.stagedPrefix()) || (manifest != "" && staged.Target.Digest != manifest) {
			continue
		}
		others := slices.DeleteFunc(slices.Clone(all), func(r nodeimage.Record) bool {
			return r.Target.Digest != staged.Target.Digest || r.Name == staged.Name
		})
		if len(others) == 1 && strings.HasPrefix(others[0].Name, "sha256:") {
			names = append(names, others[0].Name)
		}
		names = append(names, staged.Name)
	}
	if len(names) > 0 {
		_, err = n.run(ctx, append([]string{"images", "rm"}, names...)...)
	}
	return err
}
