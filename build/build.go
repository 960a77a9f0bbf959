package build

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/platforms"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/auth/authprovider"
	"github.com/moby/buildkit/session/secrets"
	"github.com/moby/buildkit/session/secrets/secretsprovider"
	"github.com/moby/buildkit/session/sshforward/sshprovider"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/tonistiigi/fsutil"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
)

// Event reports a build's progress: a step has begun, it has printed a line, a base image is known, or a layer is ready.
// Step and Log hold whatever the Dockerfile and its commands wrote, control characters included.
type Event struct {
	Step  string              // such as "[2/4] RUN make"
	Log   string              // one line of that step's output, without its end
	Blob  *ocispec.Descriptor // a layer that has just been written to the store
	Base  string              // an image from a registry that the build uses, such as "docker.io/library/alpine:3@sha256:..."
	Cache *AddedCache         // a cache that a step was given
}

// exportAttrs has new layers compressed with zstd's fastest setting; docs/performance.md has the
// measurements. A base image's layers stay as they are, so nodes that pulled them have them.
var exportAttrs = map[string]string{"tar": "false", "compression": "zstd", "compression-level": "1"}

// Build builds an image into the store, and returns its manifest, or an index if it is for several
// platforms. Calls may be concurrent; a few run at a time. events may be nil. It is called for one
// event at a time and never after Build has returned, and the build waits for it.
func (b *Builder) Build(ctx context.Context, spec Spec, store *Store, events func(Event)) (ocispec.Descriptor, error) {
	image, err := b.build(ctx, spec, store, events)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("building %s: %w", spec.Name, err)
	}
	return image, nil
}

func (b *Builder) build(ctx context.Context, spec Spec, store *Store, events func(Event)) (image ocispec.Descriptor, err error) {
	select {
	case b.slots <- struct{}{}:
		defer func() { <-b.slots }()
	case <-ctx.Done():
		return image, ctx.Err()
	}
	j, err := newJob(spec)
	if err != nil {
		return image, err
	}
	for name, base := range j.Images {
		if !store.Holds(ctx, base) {
			return image, fmt.Errorf("the image for its context %q is not in the local store", name)
		}
	}
	defer store.blobs.Busy()()
	r := &run{Builder: b, job: j, store: store, inputs: spec.Inputs, log: newBuildLog(events), requests: &requestLog{job: j}}
	defer r.log.close()
	if r.inputs == nil {
		if r.inputs, err = store.inputs(ctx, spec, InputOptions{}); err != nil {
			return image, err
		}
	}
	for _, repository := range r.inputs.repositories {
		export, err := store.export(ctx, repository)
		if err != nil {
			return image, err
		}
		defer func() { _ = export.Close() }()
		r.exports = append(r.exports, export.Name())
	}
	ctx, stop := b.conn.watch(ctx)
	defer stop()
	if b.docker != nil && b.docker.Classic {
		image, err = r.viaEngine(ctx)
	} else {
		image, err = r.viaExporter(ctx)
	}
	if err != nil {
		return image, err
	}
	if !store.Holds(ctx, image) {
		return image, errors.New("the local store lost part of the image while it was being written\n  try again")
	}
	return image, store.recordUndeclaredReads(j, r.requests.asked())
}

// run is one call of Build.
type run struct {
	*Builder
	job      *job
	store    *Store
	inputs   *Inputs
	exports  []string // the folder for each of inputs.repositories
	log      *buildLog
	requests *requestLog
}

// viaExporter has BuildKit write the blobs that the store lacks straight into it.
func (r *run) viaExporter(ctx context.Context) (image ocispec.Descriptor, err error) {
	opt, err := r.options(r.job.Platforms)
	if err != nil {
		return image, err
	}
	port := r.store.blobs.Port(r.log.landed)
	opt.Exports = []client.ExportEntry{{Type: client.ExporterOCI, Attrs: exportAttrs, OutputStore: port}}
	opt.OCIStores = map[string]content.Store{"store": port}
	for name, base := range r.job.Images {
		opt.FrontendAttrs["context:"+name] = "oci-layout://store@" + base.Digest.String()
	}
	answer, err := r.solve(ctx, opt)
	if err != nil {
		if port.Err() != nil {
			err = port.Err()
		}
		return image, err
	}
	data, err := base64.StdEncoding.DecodeString(answer[exptypes.ExporterImageDescriptorKey])
	if err != nil || json.Unmarshal(data, &image) != nil {
		return image, fmt.Errorf("%s did not say which image it built\n  BuildKit 0.11 or later is needed", r.Builder)
	}
	image.Annotations = nil // the time of the export
	return image, nil
}

func (r *run) options(targets []ocispec.Platform) (client.SolveOpt, error) {
	j := r.job
	host, _ := os.Hostname()
	opt := client.SolveOpt{
		FrontendAttrs:  map[string]string{"filename": filepath.Base(j.Dockerfile), "target": j.Target},
		LocalMounts:    map[string]fsutil.FS{localDockerfile: j.definition()},
		LocalFilterOpt: r.requests.record,
		// The builder keeps one copy of the context for each key. Images that shared one would keep
		// replacing each other's files.
		SharedKey: digest.FromString(fmt.Sprintf("%q %q %q %q %s", host, j.Name, j.Context, j.Dockerfile, r.inputs.folderModes())).Encoded(),
		// No entry in the builder's history, whose writing the build would have to wait for.
		Internal: true,
	}
	for name, value := range j.Args {
		opt.FrontendAttrs["build-arg:"+name] = value
	}
	if len(targets) > 0 {
		opt.FrontendAttrs["platform"] = formatPlatforms(targets, ",")
	}
	if r.docker != nil && r.docker.NoBridge { // as for its containers; BuildKit would refuse every RUN
		opt.FrontendAttrs["force-network-mode"] = "none"
	}
	if j.Refresh {
		opt.FrontendAttrs["image-resolve-mode"] = "pull"
	}
	for name, dir := range j.folders {
		exports := map[string]string{}
		for i, repository := range r.inputs.repositories {
			if repository.context == name {
				exports[repository.path] = r.exports[i]
			}
		}
		folder, err := newContextFS(dir, r.inputs.omitted[name], exports)
		if err != nil {
			return opt, err
		}
		opt.LocalMounts[localName(name)] = folder
		if name != inputs.Main {
			opt.FrontendAttrs["context:"+name] = "local:" + localName(name)
		}
	}
	var err error
	opt.Session, err = j.attachments()
	opt.Session = append(opt.Session, authprovider.NewDockerAuthProvider(authprovider.DockerAuthProviderConfig{AuthConfigProvider: r.credentials}))
	return opt, err
}

// definition always has an ignore file beside the Dockerfile, so that BuildKit looks for no other.
func (j *job) definition() memoryFS {
	name := filepath.Base(j.Dockerfile)
	return memoryFS{name: j.dockerfile, name + ".dockerignore": append([]byte{}, j.ignore...)}
}

// attachments serves secrets and ssh agents to the build.
func (j *job) attachments() ([]session.Attachable, error) {
	var sources []secretsprovider.Source
	for id, secret := range j.Secrets {
		if secret.Value != nil {
			continue
		}
		if _, set := os.LookupEnv(secret.Env); secret.File == "" && !set {
			return nil, fmt.Errorf("the build secret %q comes from $%s, which is not set", id, secret.Env)
		}
		sources = append(sources, secretsprovider.Source{ID: id, FilePath: secret.File, Env: secret.Env})
	}
	outside, err := secretsprovider.NewStore(sources)
	if err != nil {
		return nil, fmt.Errorf("reading a build secret: %s", plainMessage(err))
	}
	var agents []sshprovider.AgentConfig
	for _, entry := range j.SSH {
		id, paths, _ := strings.Cut(entry, "=")
		agents = append(agents, sshprovider.AgentConfig{ID: id, Paths: strings.Split(paths, ",")})
	}
	ssh, err := sshprovider.NewSSHAgentProvider(agents)
	if err != nil {
		return nil, fmt.Errorf("forwarding ssh to the build: %s\n  start ssh-agent, or name a key: ssh: [default=/path/to/key]", plainMessage(err))
	}
	return []session.Attachable{secretsprovider.NewSecretProvider(secretStore{j.Secrets, outside}), ssh}, nil
}

// secretStore serves the secrets that are in memory, and leaves the rest to BuildKit's store.
type secretStore struct {
	all     map[string]Secret
	outside secrets.SecretStore
}

func (s secretStore) GetSecret(ctx context.Context, id string) ([]byte, error) {
	if value := s.all[id].Value; value != nil {
		return []byte(*value), nil
	}
	return s.outside.GetSecret(ctx, id)
}

// solve runs one build and returns its exporter's answer.
func (r *run) solve(ctx context.Context, opt client.SolveOpt) (map[string]string, error) {
	var (
		response *client.SolveResponse
		err      error
		done     = make(chan struct{})
		status   = make(chan *client.SolveStatus, 64)
	)
	go func() {
		defer close(done)
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			for s := range status {
				r.log.update(s)
			}
		}()
		f := frontend{log: r.log, files: r.job.definition(), rules: newCacheRules(r.job.Caches, r.inputs.Files())}
		response, err = r.conn.client.Build(ctx, opt, "shipit", f.build, status)
		<-drained
	}()
	select {
	case <-done:
	case <-ctx.Done():
		// The client waits for the builder's final status, which a frozen one never sends.
		select {
		case <-done:
		case <-time.After(time.Second):
		}
		return nil, r.explain(ctx, ctx.Err())
	}
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	return response.ExporterResponse, nil
}

func formatPlatforms(list []ocispec.Platform, separator string) string {
	names := make([]string, len(list))
	for i, p := range list {
		names[i] = platforms.FormatAll(p)
	}
	return strings.Join(names, separator)
}
