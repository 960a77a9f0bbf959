package chart

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/getter"
	"helm.sh/helm/v4/pkg/registry"
	"helm.sh/helm/v4/pkg/repo/v1"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// pinned reports whether a remote chart is named so that its content never changes.
func (s Source) pinned() bool {
	version, last := s.Version, s.Remote[strings.LastIndexByte(s.Remote, '/')+1:]
	if _, tag, tagged := strings.Cut(last, ":"); tagged && version == "" {
		version = tag
	}
	_, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v"))
	return s.Path == "" && (err == nil || strings.Contains(last, "@sha256:"))
}

// fetch gets a remote chart, and a pinned one only once.
func (l loader) fetch(ctx context.Context, source Source) (*files, error) {
	cache, name := cachedir.At(l.cacheDir).Sub("charts", "v1"), digest.FromString(source.String()).Encoded()+".tgz"
	cached := source.pinned() && l.cacheDir != ""
	if cached {
		// An archive that a power cut has damaged is fetched again.
		if packed, err := textfile.ReadBytes(cache.Path(name), maxChartSize); err == nil {
			if f, err := unpack(packed); err == nil {
				return f, nil
			}
		}
	}
	packed, err := l.pull(ctx, source)
	if err != nil {
		advice := "check its name and version. Credentials come from `helm registry login`, `docker login` or `helm repo add`"
		if errors.Is(err, http.ErrSchemeMismatch) {
			advice = "for a registry without TLS, set plainHTTP: true on the chart"
		} else if errors.Is(err, errNoPlugin) {
			advice = "check its address, or add the plugin with `helm plugin install`"
		}
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("fetching %s: %w\n  %s", source, err, advice))
	}
	f, err := unpack(packed)
	if err == nil && cached {
		_ = cache.Write(name, packed) // without the cache, the next render fetches it again
	}
	return f, err
}

func unpack(packed []byte) (*files, error) {
	f := &files{content: map[string][]byte{}}
	return f, f.addArchive("", packed)
}

// puller fetches with the user's Helm settings, which it only reads.
type puller struct {
	settings *cli.EnvSettings
	added    []*repo.Entry // by `helm repo add`
}

func (l loader) pull(ctx context.Context, source Source) ([]byte, error) {
	p := puller{settings: cli.New()}
	if l.configHome != "" {
		p.settings.RepositoryConfig = filepath.Join(l.configHome, "repositories.yaml")
		p.settings.RegistryConfig = filepath.Join(l.configHome, registry.CredentialsFileBasename)
	}
	file, err := repo.LoadFile(p.settings.RepositoryConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	p.added = file.Repositories
	if source.Version == "" && source.Devel {
		source.Version = ">0.0.0-0"
	}
	switch {
	case registry.IsOCI(source.Repo):
		return p.fromRegistry(ctx, strings.TrimSuffix(source.Repo, "/")+"/"+source.Remote, source)
	case registry.IsOCI(source.Remote):
		return p.fromRegistry(ctx, source.Remote, source)
	case source.Repo != "":
		return p.fromRepository(ctx, p.entryFor(source.Repo), source)
	case strings.Contains(source.Remote, "://"):
		return p.get(ctx, p.entryFor(source.Remote), source.Remote)
	}
	name, chart, _ := strings.Cut(source.Remote, "/")
	entry := file.Get(name)
	if entry == nil {
		return nil, fmt.Errorf("%s has no repository %s", p.settings.RepositoryConfig, name)
	}
	source.Remote = chart
	return p.fromRepository(ctx, *entry, source)
}

// entryFor returns a repository at the address, with the credentials of the added one that is nearest above it.
func (p puller) entryFor(address string) (entry repo.Entry) {
	for _, added := range p.added {
		below := strings.HasPrefix(strings.TrimSuffix(address, "/")+"/", strings.TrimSuffix(added.URL, "/")+"/")
		if below && len(added.URL) > len(entry.URL) {
			entry = *added
		}
	}
	entry.URL = address
	return entry
}

func (p puller) fromRepository(ctx context.Context, entry repo.Entry, source Source) ([]byte, error) {
	index, err := p.index(ctx, entry)
	if err != nil {
		return nil, err
	}
	version, err := index.Get(source.Remote, source.Version)
	if err != nil {
		return nil, err
	}
	if len(version.URLs) == 0 {
		return nil, errors.New("the repository's index gives no URL for it")
	}
	address, err := repo.ResolveReferenceURL(entry.URL, version.URLs[0])
	if err != nil {
		return nil, err
	}
	if registry.IsOCI(address) {
		source.Version = version.Version
		return p.fromRegistry(ctx, address, source)
	}
	return p.get(ctx, entry, address)
}

// index goes through a temporary file, since Helm parses an index only from a file.
func (p puller) index(ctx context.Context, entry repo.Entry) (*repo.IndexFile, error) {
	address, err := repo.ResolveReferenceURL(entry.URL, "index.yaml")
	if err != nil {
		return nil, err
	}
	text, err := p.get(ctx, entry, address)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "shipit-index-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	index, err := repo.LoadIndexFile(file.Name())
	if err != nil {
		return nil, fmt.Errorf("its index.yaml is not that of a chart repository: %w", cmp.Or(errors.Unwrap(err), err))
	}
	return index, nil
}

var errNoPlugin = errors.New("no Helm plugin downloads from the scheme")

// get leaves other schemes than HTTP to Helm's plugins. Helm's own HTTP client has no size limit and cannot be interrupted.
func (p puller) get(ctx context.Context, entry repo.Entry, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if scheme := request.URL.Scheme; scheme != "http" && scheme != "https" {
		plugin, err := getter.All(p.settings).ByScheme(scheme)
		if err != nil {
			return nil, fmt.Errorf("%w %q", errNoPlugin, scheme)
		}
		body, err := plugin.Get(address, getter.WithURL(entry.URL), getter.WithBasicAuth(entry.Username, entry.Password),
			getter.WithTLSClientConfig(entry.CertFile, entry.KeyFile, entry.CAFile))
		if err != nil {
			return nil, err
		}
		return body.Bytes(), nil
	}
	home, err := url.Parse(entry.URL)
	sameHost := err == nil && home.Scheme == request.URL.Scheme && home.Host == request.URL.Host
	if entry.Username != "" && (sameHost || entry.PassCredentialsAll) {
		request.SetBasicAuth(entry.Username, entry.Password)
	}
	transport, err := transportFor(entry)
	if err != nil {
		return nil, err
	}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: bounded{ctx, transport}}).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", request.URL.Redacted(), response.Status)
	}
	return io.ReadAll(response.Body)
}

func transportFor(entry repo.Entry) (*http.Transport, error) {
	config := &tls.Config{InsecureSkipVerify: entry.InsecureSkipTLSVerify}
	if entry.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(entry.CertFile, entry.KeyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if entry.CAFile != "" {
		authorities, err := textfile.ReadBytes(entry.CAFile, textfile.MaxSize)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(authorities)
	}
	// Some servers label an archive as compressed for transport, and it must not be unpacked on the way.
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableCompression: true}, nil
}

func (p puller) fromRegistry(ctx context.Context, ref string, source Source) ([]byte, error) {
	options := []registry.ClientOption{
		registry.ClientOptCredentialsFile(p.settings.RegistryConfig), registry.ClientOptEnableCache(true),
		registry.ClientOptHTTPClient(&http.Client{Transport: bounded{ctx, registry.NewTransport(false)}}),
	}
	if source.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(ref)
	if err == nil {
		_, address, err = client.ValidateReference(ref, source.Version, address)
	}
	if err != nil {
		return nil, err
	}
	pulled, err := client.Pull(strings.TrimPrefix(address.String(), registry.OCIScheme+"://"))
	if err != nil {
		return nil, err
	}
	return pulled.Chart.Data, nil
}

// maxDownload leaves room for the largest public indexes.
const maxDownload = 256 << 20

// bounded ends requests with the command, and limits the size of their answers.
type bounded struct {
	ctx  context.Context
	next http.RoundTripper
}

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request.WithContext(b.ctx))
	if err != nil {
		return nil, err
	}
	if response.ContentLength > maxDownload {
		_ = response.Body.Close()
		return nil, fmt.Errorf("the answer is larger than the limit of %d MiB", maxDownload>>20)
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxDownload)
	return response, nil
}
