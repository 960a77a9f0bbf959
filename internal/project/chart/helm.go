package chart

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Masterminds/semver/v3"
)

const installAdvice = "install helm 3 or 4 on the PATH: `brew install helm`, or see https://helm.sh/docs/intro/install/"

// helm is the user's program.
type helm struct {
	path    string
	version *semver.Version
}

var versionText = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

func findHelm(ctx context.Context) (h helm, err error) {
	if h.path, err = exec.LookPath("helm"); err != nil {
		return h, errors.New("charts need the helm program\n  " + installAdvice)
	}
	out, err := h.run(ctx, call{args: []string{"version", "--short"}})
	if err != nil {
		return h, fmt.Errorf("asking %s for its version: %w", h.path, err)
	}
	h.version, err = semver.NewVersion(versionText.FindString(out))
	if err != nil || h.version.Major() < 3 {
		return h, fmt.Errorf("%s has the version %q\n  %s", h.path, strings.TrimSpace(out), installAdvice)
	}
	return h, nil
}

func (h helm) atLeast(major, minor uint64) bool {
	return h.version.Major() > major || h.version.Major() == major && h.version.Minor() >= minor
}

// call is one run of helm.
type call struct {
	args, env []string
	piped     [][]byte
}

// pipe returns a path from which helm can read content once. Neither the disk nor ps sees it.
func (c *call) pipe(content []byte) string {
	c.piped = append(c.piped, content)
	return fmt.Sprint("/dev/fd/", 2+len(c.piped))
}

// run gives helm no cluster but the one in the call's own environment.
func (h helm) run(ctx context.Context, c call) (string, error) {
	cmd := exec.CommandContext(ctx, h.path, c.args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "HELM_KUBE") || strings.HasPrefix(entry, "HELM_DEBUG=") || strings.HasPrefix(entry, "KUBERNETES_")
	})
	cmd.Env = slices.Concat(cmd.Env, []string{"KUBECONFIG=" + os.DevNull, "KUBECACHEDIR=" + os.DevNull, "HELM_DRIVER=secret", "HELM_NAMESPACE="}, c.env)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	var writers sync.WaitGroup
	defer writers.Wait()
	defer func() {
		for _, reader := range cmd.ExtraFiles {
			_ = reader.Close() // ends a write that helm did not read
		}
	}()
	for _, content := range c.piped {
		reader, writer, err := os.Pipe()
		if err != nil {
			return "", err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, reader)
		writers.Go(func() {
			_, _ = writer.Write(content) // fails only once helm has ended
			_ = writer.Close()
		})
	}
	if err := cmd.Run(); err != nil {
		return "", cmp.Or(ctx.Err(), errors.New(cmp.Or(tidy(stderr.String()), err.Error())))
	}
	return skippedComments(stderr.String()) + stdout.String(), nil
}

var noise = regexp.MustCompile(`(?m)^(Use --debug flag.*|level=(WARN|INFO).*|WARNING: .*)$|^Error: (INSTALLATION FAILED: )?`)

// tidy makes one paragraph of helm's error.
func tidy(text string) string {
	var lines []string
	for line := range strings.Lines(noise.ReplaceAllString(text, "")) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n  ")
}
