package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/solver/errdefs"
	"github.com/moby/buildkit/util/grpcerrors"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
)

// explain describes a failed build: where, why, the step's output, and what to try.
func (r *run) explain(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); errors.Is(cause, errNoAnswer) {
		return fmt.Errorf("%s %w\n  check that it is running and can be reached, then try again", r.Builder, cause)
	} else if cause != nil {
		return cause
	}
	if grpcerrors.Code(err) == codes.Unavailable || r.conn.ping(ctx, r.conn.timeout) != nil {
		return fmt.Errorf("the connection to %s was lost\n  it may have been restarted or run out of memory; try again", r.Builder)
	}
	var text strings.Builder
	failed := r.log.failure()
	if line := cmp.Or(failedLine(err), failed.line); line > 0 {
		fmt.Fprintf(&text, "%s:%d: ", r.job.Dockerfile, line)
	}
	if failed.name != "" {
		text.WriteString(failed.name + ": ")
	}
	text.WriteString(plainMessage(err))
	for _, line := range failed.tail {
		text.WriteString("\n  | " + line)
	}
	if advice := r.advice(text.String()); advice != "" {
		text.WriteString("\n  " + advice)
	}
	return errors.New(text.String())
}

func failedLine(err error) int {
	for _, source := range errdefs.Sources(err) {
		if len(source.Ranges) > 0 {
			return int(source.Ranges[0].GetStart().GetLine())
		}
	}
	var located *parser.LocationError
	if errors.As(err, &located) && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		return located.Locations[0][0].Start.Line
	}
	return 0
}

func (r *run) advice(failure string) string {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(strings.ToLower(failure), p) })
	}
	switch foreign := r.foreignPlatforms(); {
	case len(foreign) > 0 && says("exec format error", "no support for running processes"):
		return fmt.Sprintf("%s cannot run programs for %s. Cross-compile in a stage that begins FROM --platform=$BUILDPLATFORM,\n"+
			"  install QEMU on the builder's machine (qemu-user-static), or build on that CPU: `builder: cluster` or `builder: ssh://NODE`",
			r.Builder, formatPlatforms(foreign, " or "))
	case says("no match for platform"):
		return "the base image is not made for every platform that is needed: choose another, or keep the workload off those nodes"
	case says("no space left on device"):
		return "the builder's disk is full: free some space there, or prune its cache"
	case says("http response to https client"):
		return "for a base image from a registry without TLS, tell the builder: `http = true` in buildkitd.toml, or Docker's insecure-registries"
	case says("pull access denied", "401 unauthorized", "no basic auth credentials"):
		return strings.TrimSuffix("check the image's name; a private one needs `docker login`\n  "+contextsAdvice(failure), "\n  ")
	case says("load metadata for") && says("dial tcp", "dial udp", "i/o timeout", "tls handshake timeout"):
		return strings.TrimSuffix("the builder cannot reach the registry: check its network and DNS\n  "+contextsAdvice(failure), "\n  ")
	case r.docker != nil && r.docker.NoBridge && says("] run "):
		return "this Docker has no bridge network, so RUN steps are offline; if this one needs the network, choose another builder"
	case says(`": not found`) && says("] copy ", "] add "):
		return "paths are relative to the build context " + r.job.Context + ", which lacks the files that .dockerignore lists"
	}
	return contextsAdvice(failure)
}

var baseLookup = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`load metadata for (\S+): `) })

// contextsAdvice is for a base image that cannot be pulled, since it may be one that is only built here.
func contextsAdvice(failure string) string {
	match := baseLookup().FindStringSubmatch(failure)
	if match == nil {
		return ""
	}
	named, err := reference.ParseNormalizedNamed(match[1])
	if err != nil {
		return ""
	}
	return fmt.Sprintf(`if you build %s yourself, list it under images, and give this image contexts: {%q: "image:%[1]s"}`,
		reference.FamiliarName(named), inputs.ContextName(match[1]))
}

// foreignPlatforms returns those of the job's platforms whose programs the builder cannot run.
func (r *run) foreignPlatforms() []ocispec.Platform {
	return slices.DeleteFunc(slices.Clone(r.job.Platforms), func(wanted ocispec.Platform) bool {
		return slices.ContainsFunc(r.conn.platforms, func(own ocispec.Platform) bool { return platforms.Only(own).Match(wanted) })
	})
}

// wrappers are the parts of BuildKit's and gRPC's errors that tell a user nothing.
var wrappers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`rpc error: code = \w+ desc = |connection error: desc = |` +
		`failed to (solve( with frontend \S+)?|run Build function|compute cache key|calculate checksum of ref \S+|resolve source metadata for \S+|do request|list workers|copy|build LLB): |` +
		`dockerfile parse error on line \d+: |failed to convert agent config( for ID:)? .*?: |failed to stat .*?: |` +
		`, make sure the URL is valid, and Docker .* on the remote host|` +
		`process ".*" did not complete successfully: |executor failed running \[.*\]: `)
})

func plainMessage(err error) string { return wrappers().ReplaceAllString(err.Error(), "") }
