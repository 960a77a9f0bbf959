package ship

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// commandTail is how many of a failed command's last lines are shown.
const commandTail = 30

// runCommand builds an image that has a `command`. onLayer may be nil.
func (b *Builder) runCommand(ctx context.Context, in *Inputs, onLayer func(ocispec.Descriptor)) (ocispec.Descriptor, error) {
	name, dir := in.Spec.Name, in.image.Context
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return ocispec.Descriptor{}, fmt.Errorf("building %s: the context %s is not a folder", name, dir)
	}
	if onLayer == nil {
		onLayer = func(ocispec.Descriptor) {}
	}
	run := func(ctx context.Context, image, platforms, output string) error {
		vars := map[string]string{"SHIPIT_IMAGE": image, "SHIPIT_PLATFORMS": platforms, "SHIPIT_OUTPUT": output}
		return b.stream(ctx, name, hook.Shell{Dir: dir, LocalVars: in.image.Args, Vars: vars}, in.image.Command)
	}
	image, err := b.store.RunCommand(ctx, build.Command{
		Name: name, Dir: dir, Platforms: in.Spec.Platforms, Run: run, Landed: onLayer,
	})
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return image, fmt.Errorf("building %s: %w", name, err)
	}
	return image, nil
}

// stream shows a command's latest line as the image's step, and its last lines in the error.
func (b *Builder) stream(ctx context.Context, name string, shell hook.Shell, script string) error {
	var tail []string
	err := shell.Stream(ctx, script, func(line string) {
		// If a progress line redraws itself with carriage returns, only its last state is kept.
		line = strings.TrimRight(line, "\r")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; strings.TrimSpace(line) == "" {
			return
		}
		tail = append(tail[max(0, len(tail)-commandTail+1):], line)
		b.opts.Report.Verbose(name, line)
		if slices.Contains(b.tree.Images, name) {
			b.opts.Report.Image(progress.Image{Name: name, Stage: progress.Building, Step: line})
		}
	})
	if err != nil {
		return fmt.Errorf("its command failed: %w%s", err, strings.Join(append([]string{""}, tail...), "\n  | "))
	}
	return nil
}
