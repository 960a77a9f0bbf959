// Package config reads deploy.yaml.
//
// Load parses the file and checks its structure against the types in spec.go, from which the JSON
// Schema is made as well. ResolvePartly then gives the settings of one environment.
package config

import (
	"fmt"
	"time"

	"github.com/distribution/reference"
)

// Defaults of the keys that have one.
const (
	DefaultTimeout     = 5 * time.Minute
	DefaultHookTimeout = 10 * time.Minute
	DefaultKeep        = 5
	DefaultHelperImage = "moby/buildkit:v0.35.1"
)

// Config is the settings of one environment. Every local path is absolute, with symbolic links
// resolved; a Dockerfile that is itself a link keeps its name, which selects its ignore file.
type Config struct {
	File, Dir   string
	Environment string // "" for none
	IsDefault   bool   // Environment is the file's defaultEnvironment
	Name        string
	Formerly    string // the app's earlier name, or ""
	Overlays    []string
	Charts      map[string]Chart // by release name
	Vars        map[string]Var
	VarsFile    string
	Exclude     []Exclusion
	// Regenerate names objects, as in secret/db, that may get a new generated value if the live one cannot be kept.
	Regenerate  []string
	KubeContext string // with `server`, it is ssh://USER@HOST
	Namespace   string
	Timeout     time.Duration
	Settle      time.Duration // how long new pods are watched after they are ready
	SettleGiven bool          // deploy.yaml sets settle, perhaps to 0
	Keep        int
	Protect     bool

	Images     map[string]Image
	Builder    string
	BuilderTLS BuilderTLS

	SSH         SSH
	Via         string
	Nodes       map[string]Node
	HelperImage string

	Registry         string // with no scheme
	RegistryInsecure bool
	Mirror           bool // the nodes share images

	Secrets map[string]Secret
	Hooks   Hooks
	Tasks   map[string]Task
	Ports   []Port // nil means the ports of the app's Services

	Backups   []Backup
	BackupDir string // "" for the default
}

// Task is a local command (Run) or a one-off pod (From), never both.
type Task struct {
	Run, From, Container string
	Command              []string
}

// Sync says whether and how `dev` copies an image's files into its containers.
type Sync struct {
	Enabled, IgnoreRunSteps bool
	// Restart builds the image if a save needs that, and starts the program again after each sync.
	Restart bool
	Run     string
}

// Image says how to build or fetch one image.
type Image struct {
	Line                        int
	Context, Dockerfile, Target string
	Args                        map[string]string
	Secrets                     map[string]BuildSecret
	SSH                         []string          // "ID" or "ID=PATH[,PATH]"
	Contexts                    map[string]string // name to folder
	ImageContexts               map[string]string // name to a key of Config.Images; never a cycle
	Sync                        Sync
	// Command, if set, builds the image in place of the Dockerfile. It runs in Context, with Args as variables.
	Command string
	// Inputs is what Command reads.
	Inputs Patterns
	// Pull says that the image is fetched from its registry, which has no TLS if PlainHTTP is set.
	Pull, PlainHTTP bool
	Prepare         Prepare
	// NoBuildCache keeps compiler caches out of the RUN steps.
	NoBuildCache bool
}

// Prepare is a command that writes some of an image's inputs. Run is empty if there is none.
type Prepare struct {
	Run    string
	Inputs Patterns
}

// AlwaysRuns reports whether there is a command, and it is unknown what that reads.
func (p Prepare) AlwaysRuns() bool { return p.Run != "" && len(p.Inputs.Include) == 0 }

// ReadsAnyFile reports whether one of the image's commands lists no inputs.
func (i Image) ReadsAnyFile() bool { return i.AlwaysRuns() || i.Prepare.AlwaysRuns() }

// HasPrepare reports whether a hook or an image's own command writes files ahead of a build.
func (c *Config) HasPrepare() bool {
	for _, image := range c.Images {
		if image.Prepare.Run != "" {
			return true
		}
	}
	return len(c.Hooks.Prepare) > 0
}

// ImageKey is the key of `images` for an image of a release. A pulled image has a tag or digest after its key, as in
// postgres:15, since the manifests may name several versions of it.
func ImageKey(name string) string {
	if ref, err := reference.Parse(name); err == nil {
		if named, ok := ref.(reference.Named); ok {
			return named.Name()
		}
	}
	return name
}

// Image returns the settings for an image of a release.
func (c *Config) Image(name string) Image { return c.Images[ImageKey(name)] }

// HasDockerfile reports whether BuildKit builds the image.
func (i Image) HasDockerfile() bool { return !i.Pull && i.Command == "" }

// AlwaysRuns reports whether a command builds the image, and it is unknown what that reads.
func (i Image) AlwaysRuns() bool { return i.Command != "" && len(i.Inputs.Include) == 0 }

// Patterns selects files. Each is an absolute path, which may have wildcards. A folder stands for all that is in it.
type Patterns struct{ Include, Exclude []string }

// BuildSecret is the source of a secret mount. Exactly one field is set.
type BuildSecret struct{ File, Env string }

// BuilderTLS is the client's side of TLS for a tcp:// builder.
type BuilderTLS struct{ CA, Cert, Key, ServerName string }

// SSH is the defaults for all nodes. A zero field leaves the choice to ssh.
type SSH struct {
	User string
	Port int
}

// Node overrides what is discovered about one node. An empty field overrides nothing.
type Node struct{ SSH, Socket, Via string }

// Hooks is the commands around a deploy.
type Hooks struct{ Prepare, Pre, Post, Failed []Hook }

// Hook is a local command (Run) or a one-off pod (From), never both.
type Hook struct {
	Line                 int
	Run, From, Container string
	Command              []string
	Env                  map[string]string
	OnFailure            string // abort, retry or ignore
	Timeout              time.Duration
	// WhenImages and WhenPaths are what the hook depends on. With neither, it runs in every release.
	WhenImages []string
	WhenPaths  []string // relative to deploy.yaml's folder
	// Stop names the workloads that are stopped while it runs, as in api or deployment/api.
	Stop []string
}

// Error is a mistake in deploy.yaml, or in a file that it names.
type Error struct {
	File string
	Line int // 0 when the error is about the whole file
	Msg  string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", DisplayPath(e.File), e.Msg)
	}
	return fmt.Sprintf("%s:%d: %s", DisplayPath(e.File), e.Line, e.Msg)
}

// faultf makes an Error with no File. The exported function that returns the error fills that in.
func faultf(line int, format string, args ...any) *Error {
	return &Error{Line: line, Msg: fmt.Sprintf(format, args...)}
}

func (e *Error) in(file string) error {
	e.File = file
	return e
}
