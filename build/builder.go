package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/moby/buildkit/session/auth/authprovider"

	"github.com/shipit-k8s/shipit/build/internal/embedded"
	"github.com/shipit-k8s/shipit/build/internal/engine"
)

// Options says which builder to use.
type Options struct {
	// Address is "docker", "embedded", a BuildKit address, or "auto" (the default), which takes the
	// first that works of $BUILDKIT_HOST, buildkitd's usual sockets, Docker Engine and embedded.
	Address string
	TLS     TLS
	// Dial, if set, connects to the builder, and Address is only its name in messages.
	Dial func(context.Context) (net.Conn, error)
	// CacheDir is where the embedded builder keeps its cache, if the folder is root's.
	// Otherwise that is /var/lib/shipit, so that no file of root's lands in a user's folder.
	CacheDir string
	// Password asks for sudo's password, if the embedded builder needs it. Nil means that nobody can be asked.
	Password func(prompt string) (string, error)
}

// parallelBuilds bounds the builds that one Builder runs at a time.
const parallelBuilds = 6

// Builder is a connection to a BuildKit.
type Builder struct {
	name        string
	conn        *conn
	docker      *engine.Engine // nil for any other builder
	credentials authprovider.AuthConfigProvider
	slots       chan struct{}
}

// Connect reaches or starts a builder. ctx bounds only the connecting.
func Connect(ctx context.Context, opts Options) (*Builder, error) {
	var (
		b   *Builder
		err error
	)
	switch {
	case opts.Dial != nil:
		b, err = connect(ctx, strings.TrimSuffix("BuildKit at "+opts.Address, " at "), opts.Dial)
	case opts.Address == "" || opts.Address == "auto":
		b, err = connectFirst(ctx, opts)
	default:
		b, err = connectTo(ctx, opts.Address, opts)
		if err != nil && !strings.Contains(err.Error(), "\n") {
			err = fmt.Errorf("%w\n  check that it is running and that you may use it, or choose another builder", err)
		}
	}
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return b, err
}

func connectFirst(ctx context.Context, opts Options) (*Builder, error) {
	text := "no builder works:"
	for _, address := range candidates() {
		b, err := connectTo(ctx, address, opts)
		if err == nil || ctx.Err() != nil {
			return b, err
		}
		text += "\n  - " + strings.ReplaceAll(err.Error(), "\n", "\n  ")
	}
	return nil, errors.New(text + "\n  start Docker or buildkitd, or set `builder: cluster` to build in a pod")
}

func candidates() (addresses []string) {
	if host := os.Getenv("BUILDKIT_HOST"); host != "" {
		addresses = append(addresses, host)
	}
	rootless := os.Getenv("XDG_RUNTIME_DIR")
	if rootless == "" {
		rootless = "/run/user/" + strconv.Itoa(os.Getuid())
	}
	for _, dir := range []string{"/run", rootless} {
		addresses = append(addresses, "unix://"+filepath.Join(dir, "buildkit", "buildkitd.sock"))
	}
	return append(addresses, "docker", "embedded")
}

func connectTo(ctx context.Context, address string, opts Options) (*Builder, error) {
	switch address {
	case "docker":
		return connectDocker(ctx)
	case "embedded":
		return connect(ctx, "embedded BuildKit", embedded.Dialer(opts.CacheDir, opts.Password))
	}
	return connect(ctx, "BuildKit at "+address, func(ctx context.Context) (net.Conn, error) {
		return dialAddress(ctx, address, opts.TLS)
	})
}

func connect(ctx context.Context, name string, dial dialFunc) (*Builder, error) {
	c, err := open(ctx, dial)
	if failed, ok := err.(*net.OpError); ok { //nolint:errorlint // only a bare one repeats the address
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Builder{name: name, conn: c, credentials: dockerCredentials(), slots: make(chan struct{}, parallelBuilds)}, nil
}

// dockerCredentials reads what `docker login` stored, through credential helpers if need be.
func dockerCredentials() authprovider.AuthConfigProvider {
	return authprovider.LoadAuthConfig(config.LoadDefaultConfigFile(io.Discard))
}

// String says which builder this is, such as "BuildKit at unix:///run/buildkit/buildkitd.sock".
func (b *Builder) String() string { return b.name }

// Close ends the connection. An embedded builder ends with the last connection to it.
func (b *Builder) Close() error { return b.conn.close() }

// ServeEmbedded must be the first call in the main function of a program that uses the embedded
// builder, which is that program started again. In such a process it never returns; in any other
// it returns at once.
func ServeEmbedded() { embedded.Main() }
