package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

func (r *resolver) images(specs map[string]imageSpec) map[string]Image {
	keys := map[string]string{} // by normalised name
	for name, s := range sorted(specs) {
		named, err := reference.ParseNormalizedNamed(name)
		switch {
		case err != nil:
			r.fail(s.Line, "%q is not an image name\n  use lower-case letters, digits and . _ - /, as in the manifests", name)
		case !reference.IsNameOnly(named) && s.Pull.Value != "":
			r.fail(s.Line, "the image %q has a tag or digest, which belongs in the manifests\n  call it %s",
				name, reference.FamiliarName(named))
		case !reference.IsNameOnly(named):
			r.fail(s.Line, "the image %q has a tag or digest, which shipit chooses\n  call it %s", name, reference.FamiliarName(named))
		case keys[named.Name()] != "":
			r.fail(s.Line, "%s and %s are the same image\n  remove one", keys[named.Name()], name)
		default:
			keys[named.Name()] = name
		}
	}
	images := map[string]Image{}
	for name, s := range sorted(specs) {
		images[name] = r.image(s, keys)
	}
	done := map[string]bool{}
	for name := range sorted(images) {
		r.refuseCycle(images, []string{name}, done)
	}
	return images
}

func (r *resolver) image(s imageSpec, keys map[string]string) Image {
	image := Image{
		Line:          s.Line,
		Context:       cmp.Or(r.folder(s.Context), r.dir),
		Target:        s.Target.Value,
		Args:          r.variables(s.Args),
		Secrets:       map[string]BuildSecret{},
		Contexts:      map[string]string{},
		ImageContexts: map[string]string{},
		Sync:          r.sync(s.Sync),
		Command:       s.Command.Value,
		Inputs:        r.patterns(s.Inputs),
		Pull:          r.boolean("pull", s.Pull),
		PlainHTTP:     r.boolean("plainHTTP", s.PlainHTTP),
		NoBuildCache:  !r.boolean("buildCache", s.BuildCache) && s.BuildCache.Value != "",
		Prepare:       Prepare{Run: s.Prepare.Run.Value, Inputs: r.patterns(s.Prepare.Inputs)},
	}
	r.checkMethod(s, image)
	if (s.Prepare.Run.Set || len(s.Prepare.Inputs) > 0) && strings.TrimSpace(image.Prepare.Run) == "" {
		r.fail(s.Prepare.Line, "prepare has no command\n  write it as in prepare: {run: ./compile, inputs: [src]}")
	}
	image.Dockerfile = filepath.Join(image.Context, "Dockerfile")
	if s.Dockerfile.Value != "" {
		image.Dockerfile = r.namedFile(s.Dockerfile)
	}
	for id, secret := range sorted(s.Secrets) {
		if secret.File.given() == secret.Env.given() {
			r.fail(secret.Line, "the build secret %q needs either file or env", id)
		}
		image.Secrets[id] = BuildSecret{File: r.path(secret.File), Env: secret.Env.Value}
	}
	for _, agent := range s.SSH {
		if agent.Unknown == nil {
			image.SSH = append(image.SSH, r.agent(agent))
		}
	}
	for name, t := range sorted(s.Contexts) {
		if t.Unknown != nil {
			continue
		}
		other, isImage := strings.CutPrefix(t.Value, "image:")
		if !isImage {
			if t.Value == "" {
				r.fail(t.Line, "the context %q needs a folder, or image:NAME", name)
			}
			image.Contexts[name] = r.folder(t)
			continue
		}
		named, err := reference.ParseNormalizedNamed(strings.TrimSpace(other))
		if err != nil || keys[named.String()] == "" {
			r.fail(t.Line, "the context %q names %q, which is not under images\n  name any other image in the Dockerfile itself", name, other)
			continue
		}
		image.ImageContexts[name] = keys[named.String()]
	}
	return image
}

// checkMethod refuses the keys that do not apply to the way in which the image is made.
func (r *resolver) checkMethod(s imageSpec, image Image) {
	forDockerfile := map[string]bool{
		"dockerfile": s.Dockerfile.given(), "target": s.Target.given(), "secrets": len(s.Secrets) > 0,
		"ssh": len(s.SSH) > 0, "contexts": len(s.Contexts) > 0, "buildCache": s.BuildCache.Value != "",
	}
	switch {
	case image.Pull:
		forBuild := map[string]bool{
			"context": s.Context.given(), "args": len(s.Args) > 0, "command": s.Command.Set, "inputs": len(s.Inputs) > 0,
			"sync": image.Sync.Enabled, "prepare": s.Prepare.Run.Set,
		}
		maps.Copy(forBuild, forDockerfile)
		r.refuseKeys(s.Line, forBuild, "an image that is pulled")
	case image.PlainHTTP && s.Pull.Unknown == nil:
		r.fail(s.PlainHTTP.Line, "plainHTTP goes with pull\n  for a base image from a registry without TLS, tell the builder")
	case s.Command.Set && strings.TrimSpace(s.Command.Value) == "":
		r.fail(s.Command.Line, "command is empty\n  give the shell command that builds the image, or remove the key")
	case s.Command.Set:
		r.refuseKeys(s.Line, forDockerfile, "an image that a command builds")
	case len(s.Inputs) > 0:
		r.fail(s.Inputs[0].Line, "inputs goes with command\n  remove it: a Dockerfile says itself which files it reads")
	}
}

func (r *resolver) refuseKeys(line int, given map[string]bool, subject string) {
	for key, isGiven := range sorted(given) {
		if isGiven {
			r.fail(line, "%s does not apply to %s\n  remove it; an environment removes a key by setting it to null",
				key, subject)
		}
	}
}

// patterns reads a list of inputs. An item that starts with ! leaves files out.
func (r *resolver) patterns(items paths) (p Patterns) {
	for _, t := range items {
		var excludes bool
		t.Value, excludes = strings.CutPrefix(t.Value, "!")
		_, malformed := filepath.Match(t.Value, "")
		switch {
		case t.Unknown != nil:
		case t.Value == "":
			r.fail(t.Line, "inputs has an empty item\n  put quotes around one that starts with !, as in [src, \"!src/tmp\"]")
		case malformed != nil:
			r.fail(t.Line, "%q in inputs is not a valid pattern\n  write \\[ for a bracket in a file's name", t.Value)
		case excludes:
			p.Exclude = append(p.Exclude, r.path(t))
		default:
			p.Include = append(p.Include, r.path(t))
		}
	}
	if len(p.Exclude) > 0 && len(p.Exclude) == len(items) {
		r.fail(items[0].Line, "inputs only leaves files out\n  also list what is read, as in [., \"!target\"]")
	}
	return p
}

func (r *resolver) sync(s syncSpec) Sync {
	sync := Sync{IgnoreRunSteps: r.boolean("ignoreRunSteps", s.IgnoreRunSteps), Restart: r.boolean("restart", s.Restart), Run: s.Run.Value}
	switch strings.ToLower(s.Enabled.Value) {
	case "":
		sync.Enabled = s.Run.Value != "" || s.IgnoreRunSteps.Value != "" || s.Restart.Value != ""
	case "true":
		sync.Enabled = true
	case "restart": // an environment may have added `restart: false` to it
		sync.Enabled, sync.Restart = true, sync.Restart || s.Restart.Value == ""
	case "false":
		sync.Restart = false
	default:
		r.fail(s.Enabled.Line, "sync must be true, false or restart, not %q", s.Enabled.Value)
	}
	return sync
}

func (r *resolver) folder(t text) string {
	if strings.Contains(t.Value, "://") || strings.HasPrefix(t.Value, "git@") {
		r.fail(t.Line, "a build context must be a local folder\n  fetch a URL with ADD in the Dockerfile, or in a prepare hook")
	}
	return r.path(t)
}

// agent makes the paths in an ssh entry, ID=PATH,PATH, absolute.
func (r *resolver) agent(t text) string {
	id, list, hasPaths := strings.Cut(t.Value, "=")
	if id == "" || hasPaths && list == "" {
		r.fail(t.Line, "an item of ssh must be default, an ID, or ID=PATH")
	}
	if !hasPaths {
		return id
	}
	var paths []string
	for path := range strings.SplitSeq(list, ",") {
		paths = append(paths, r.path(text{Value: path, Line: t.Line}))
	}
	return id + "=" + strings.Join(paths, ",")
}

func (r *resolver) refuseCycle(images map[string]Image, chain []string, done map[string]bool) {
	name := chain[len(chain)-1]
	if done[name] || r.err != nil {
		return
	}
	if first := slices.Index(chain, name); first < len(chain)-1 {
		r.fail(images[name].Line, "images are built on each other in a cycle: %s", strings.Join(chain[first:], " -> "))
		return
	}
	for _, base := range sorted(images[name].ImageContexts) {
		if images[base].Pull {
			r.fail(images[name].Line, "%s has the pulled image %s as a context\n  name it in the Dockerfile itself", name, base)
		}
		r.refuseCycle(images, append(chain, base), done)
	}
	done[name] = true
}
