package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/moby/buildkit/util/contentutil"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"
)

// Registry talks to image registries from this machine, with the user's Docker credentials. It needs
// no builder, so a tag can be chosen after the build. It is safe for concurrent use.
type Registry struct {
	login    func(host string) (user, secret string, err error)
	newHosts func() docker.RegistryHosts
	hosts    atomic.Value // the docker.RegistryHosts in use, which keep their tokens
	existing sync.Map     // the names of the repositories that are known to exist
	uploads  *semaphore.Weighted
}

// NewRegistry returns a Registry that uses TLS, unless plainHTTP is set.
func NewRegistry(plainHTTP bool) *Registry {
	credentials := dockerCredentials()
	client := &http.Client{Transport: pushChecks{stallGuard{docker.DefaultHTTPTransport(nil), stallLimit}}}
	r := &Registry{uploads: semaphore.NewWeighted(6)}
	r.login = func(host string) (string, string, error) {
		auth, err := credentials(context.Background(), host, nil, nil)
		if auth.IdentityToken != "" {
			return "", auth.IdentityToken, err
		}
		return auth.Username, auth.Password, err
	}
	r.newHosts = func() docker.RegistryHosts {
		authorizer := &serialAuthorizer{Authorizer: docker.NewDockerAuthorizer(docker.WithAuthClient(client), docker.WithAuthCreds(r.login))}
		return docker.ConfigureDefaultRegistries(docker.WithClient(client), docker.WithAuthorizer(authorizer),
			docker.WithPlainHTTP(func(string) (bool, error) { return plainHTTP, nil }))
	}
	r.hosts.Store(r.newHosts())
	return r
}

// serialAuthorizer takes one request at a time: containerd's reads a token's expiry while another call writes it.
type serialAuthorizer struct {
	docker.Authorizer
	mu sync.Mutex
}

func (a *serialAuthorizer) Authorize(ctx context.Context, request *http.Request) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.Authorizer.Authorize(ctx, request)
}

// resolver is new for each call: a resolver remembers the blobs it has pushed, and would skip them in another repository.
func (r *Registry) resolver(ref string) (remotes.Resolver, reference.Named, error) {
	named, err := reference.ParseDockerRef(ref)
	return docker.NewResolver(docker.ResolverOptions{Hosts: r.hosts.Load().(docker.RegistryHosts)}), named, err
}

// Resolve returns the image that "repository:tag" or "repository@digest" names. found is false if
// the registry has none, or accepts the user's login and hides the whole repository, as some do
// with one that does not exist yet.
func (r *Registry) Resolve(ctx context.Context, ref string) (image ocispec.Descriptor, found bool, err error) {
	resolver, named, err := r.resolver(ref)
	if err == nil {
		_, image, err = resolver.Resolve(quiet(ctx), named.String())
	}
	if errdefs.IsNotFound(err) || denied(err) && r.deniedAsAbsent(quiet(ctx), named) {
		return image, false, nil
	}
	if err == nil {
		r.existing.Store(named.Name(), true)
	}
	return image, err == nil, registryError("looking up", ref, err)
}

// Push uploads the blobs of an image that the repository lacks, and names it "repository:tag",
// whatever that named before. With "repository@digest" the image gets no tag.
func (r *Registry) Push(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider) error {
	return registryError("pushing", ref, r.push(ctx, ref, image, func(ctx context.Context, pusher remotes.Pusher) error {
		return remotes.PushContent(ctx, pusher, image, from, r.uploads, platforms.All, nil)
	}))
}

// Tag gives an image that the repository already has the name "repository:tag".
func (r *Registry) Tag(ctx context.Context, ref string, image ocispec.Descriptor) error {
	return registryError("tagging", ref, r.push(ctx, ref, image, func(ctx context.Context, pusher remotes.Pusher) error {
		from, err := r.Content(ctx, ref)
		if err == nil {
			_, err = remotes.PushHandler(pusher, from)(ctx, image)
		}
		return err
	}))
}

// Content returns the repository of ref as a source of manifests and blobs.
func (r *Registry) Content(ctx context.Context, ref string) (content.Provider, error) {
	resolver, named, err := r.resolver(ref)
	if err != nil {
		return nil, err
	}
	fetcher, err := resolver.Fetcher(ctx, named.Name())
	if err != nil {
		return nil, err
	}
	return contentutil.FromFetcher(fetcher), nil
}

func (r *Registry) push(ctx context.Context, ref string, image ocispec.Descriptor, send func(context.Context, remotes.Pusher) error) error {
	resolver, named, err := r.resolver(ref)
	if err != nil {
		return err
	}
	// A reference with the digest tags only the image, and not each manifest of its index.
	name, _, _ := strings.Cut(named.String(), "@")
	pusher, err := resolver.Pusher(ctx, name+"@"+image.Digest.String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // containerd's client leaves its request open when the content cannot be read
	if err := send(context.WithValue(quiet(ctx), pushingKey{}, true), pusher); err != nil {
		return err
	}
	if _, known := r.existing.Load(named.Name()); !known {
		r.hosts.Store(r.newHosts()) // a token from before the repository existed grants no access to it
		r.existing.Store(named.Name(), true)
	}
	return nil
}

// quiet silences containerd's client, which logs every tag that does not exist.
func quiet(ctx context.Context) context.Context {
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	return log.WithLogger(ctx, logrus.NewEntry(logger))
}

func registryError(doing, ref string, err error) error {
	if err == nil {
		return nil
	}
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	var advice, host, path string
	if named, err := reference.ParseDockerRef(ref); err == nil {
		host, path = reference.Domain(named), reference.Path(named)
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		advice = "\n  for a registry without TLS, write http:// before its name"
	case denied(err) && host == "docker.io":
		namespace, _, _ := strings.Cut(path, "/")
		advice = "\n  this is Docker Hub's namespace " + namespace + ": set `registry: docker.io/USER` to one of yours, and log in with `docker login`"
	case denied(err):
		advice = "\n  log in with `docker login " + host + "`, as a user who may pull and push there; some registries want the repository made first"
	case status.StatusCode == http.StatusNotFound:
		advice = "\n  check the path in `registry:`; some registries want the repository made first"
	}
	return fmt.Errorf("%s %s: %w%s", doing, ref, plainError{err}, advice)
}

// plainError is an error without the prefixes that its wrappers add.
type plainError struct{ error }

func (e plainError) Error() string { return plainMessage(e.error) }
func (e plainError) Unwrap() error { return e.error }
