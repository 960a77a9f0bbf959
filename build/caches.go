package build

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/client/llb"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
)

// Caches says which RUN steps get a cache mount for Go's build cache, and for the downloads of npm, pnpm, Yarn and pip.
type Caches int

const (
	// NoCaches builds the Dockerfile as it is.
	NoCaches Caches = iota
	// CachesInBuildStages leaves out the stages that are part of the image, whose files are thus the same as without.
	CachesInBuildStages
	// CachesInAllStages may make an image that lacks the caches which its steps would have left in it.
	CachesInAllStages
)

// AddedCache is a cache that a step was given.
type AddedCache struct {
	Tool, Step string
	// InImage says that the step is in a stage that is part of the image.
	InImage bool
	// Unforced says that the step runs `go build` without its -a, which would pass over the cache.
	Unforced bool
}

// cacheRoot begins the path of each cache that is moved. /dev is not part of a step's result, so a mount there leaves no trace, hides
// no file, and is not in the way of a command that removes a folder.
const cacheRoot = "/dev/shipit-cache-"

// addCaches replaces the references of a frontend's result by ones with cache mounts. BuildKit runs nothing until a
// reference is read, so the first ones cost nothing; and it makes no difference which frontend has made them.
func (f frontend) addCaches(ctx context.Context, result *gateway.Result) (err error) {
	if f.rules.caches == NoCaches {
		return nil
	}
	if result.Ref, err = f.withCaches(ctx, result.Ref); err != nil {
		return err
	}
	for platform, ref := range result.Refs {
		if result.Refs[platform], err = f.withCaches(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

func (f frontend) withCaches(ctx context.Context, ref gateway.Reference) (gateway.Reference, error) {
	if ref == nil {
		return nil, nil
	}
	state, err := ref.ToState()
	if err != nil {
		return nil, err
	}
	marshalled, err := state.Marshal(ctx)
	if err != nil {
		return nil, err
	}
	def := marshalled.ToPB()
	g, err := parseGraph(def)
	if err != nil {
		return nil, err
	}
	w := &rewrite{frontend: f, graph: g, def: def, ids: map[string]string{}}
	original := def.Def
	def.Def = nil
	for i, v := range g {
		if err := w.add(ctx, v, original[i]); err != nil {
			return nil, err
		}
	}
	if len(w.ids) == 0 {
		return ref, nil
	}
	return w.solve(ctx, gateway.SolveRequest{Definition: def})
}

// rewrite copies a graph into a definition. A step's ID is the digest of its content, so a mount changes the IDs of
// all later steps too.
type rewrite struct {
	frontend
	graph graph
	def   *pb.Definition
	ids   map[string]string // the new ID of each step that has changed
}

func (w *rewrite) solve(ctx context.Context, req gateway.SolveRequest) (gateway.Reference, error) {
	result, err := w.Solve(ctx, req)
	if err != nil {
		return nil, err
	}
	return result.SingleRef()
}

func (w *rewrite) add(ctx context.Context, v *vertex, data []byte) (err error) {
	op := v.op.CloneVT()
	for _, input := range op.Inputs {
		if id, changed := w.ids[input.Digest]; changed {
			input.Digest = id
		}
	}
	for _, t := range tools() {
		// The home folder may take a build to find, so all that can be decided without it comes first.
		if !t.usedBy(v) || !w.rules.allow(w.graph, v, t, nil) {
			continue
		}
		homes, err := w.homes(ctx, v, op)
		if err != nil {
			return err
		}
		if !w.rules.allow(w.graph, v, t, homes) {
			continue
		}
		if err := w.mount(ctx, op, t, homes[0], w.graph.cacheID(v, t)); err != nil {
			return err
		}
		step := w.def.Metadata[v.id].GetDescription()["llb.customname"]
		added := AddedCache{Tool: t.name, Step: step, InImage: w.graph.isFinal(v)}
		if meta := op.GetExec().Meta; t.name == "go" {
			meta.Args = withoutForcedRebuild(v)
			added.Unforced = !slices.Equal(meta.Args, v.meta().Args)
		}
		w.log.addCache(added)
	}
	if !op.EqualVT(v.op) {
		if data, err = op.Marshal(); err != nil {
			return err
		}
		id := digest.FromBytes(data).String()
		w.ids[v.id] = id
		if metadata := w.def.Metadata[v.id]; metadata != nil {
			w.def.Metadata[id] = metadata
		}
		if places := w.def.GetSource().GetLocations()[v.id]; places != nil {
			w.def.Source.Locations[id] = places
		}
	}
	w.def.Def = append(w.def.Def, data)
	return nil
}

// homes returns the folders that may be the home of a step's user, the likeliest first. op is the step with its new inputs.
func (w *rewrite) homes(ctx context.Context, v *vertex, op *pb.Op) ([]string, error) {
	if home := v.getenv("HOME"); home != "" {
		return []string{home}, nil
	}
	mounts := op.GetExec().Mounts
	root := slices.IndexFunc(mounts, func(m *pb.Mount) bool { return m.Dest == "/" && m.Input >= 0 })
	if v.user() == "" || root < 0 {
		return []string{"/root", "/"}, nil
	}
	end, err := (&pb.Op{Inputs: []*pb.Input{op.Inputs[mounts[root].Input]}}).Marshal()
	if err != nil {
		return nil, err
	}
	before := w.def.CloneVT()
	before.Def = append(before.Def, end)
	ref, err := w.solve(ctx, gateway.SolveRequest{Definition: before, Evaluate: true})
	if err != nil {
		return nil, err
	}
	passwd, _ := ref.ReadFile(ctx, gateway.ReadRequest{Filename: "/etc/passwd"}) // an image need not have one
	return []string{homeIn(string(passwd), v.user())}, nil
}

// user is the name or number of a step's user, or nothing for root.
func (v *vertex) user() string {
	user, _, _ := strings.Cut(v.meta().GetUser(), ":")
	if user == "root" || user == "0" {
		return ""
	}
	return user
}

// cacheID keeps apart the caches of users, who cannot write each other's files, and Go's caches of base images, whose
// C headers differ.
func (g graph) cacheID(v *vertex, t *tool) string {
	parts := []string{v.user()}
	for _, earlier := range g.before(v) {
		source := earlier.op.GetSource().GetIdentifier()
		if (t.name == "go" || v.user() != "") && source != "" && !strings.HasPrefix(source, "local://") {
			parts = append(parts, source)
		}
		if v.user() != "" && signs().addsUser.MatchString(earlier.command()) {
			parts = append(parts, graph{earlier}.text())
		}
	}
	slices.Sort(parts[1:])
	return fmt.Sprintf("shipit/%s/%.16s", t.name, digest.FromString(strings.Join(parts, "\n")).Encoded())
}

// mount gives a step the tool's cache, as folders that any user may write to. A fresh one is no tmpfs, which would
// take the mode of a folder that is there already, and not its owner.
func (w *rewrite) mount(ctx context.Context, op *pb.Op, t *tool, home, id string) error {
	// Docker 20.10 applies its umask to a new folder, and not to a copy.
	open := llb.Copy(llb.Mkdir("/cache", 0o777).WithState(llb.Scratch()), "/cache", "/", &llb.CopyInfo{Mode: &llb.ChmodOpt{Mode: 0o777}})
	folder, err := llb.Scratch().File(open, llb.WithCustomName("[internal] making a cache")).Marshal(ctx, llb.LinuxAmd64)
	if err != nil {
		return err
	}
	made := digest.FromBytes(folder.Def[0]).String()
	if w.def.Metadata[made] == nil {
		w.def.Def, w.def.Metadata[made] = append(w.def.Def, folder.Def[0]), folder.ToPB().Metadata[made]
	}
	input := slices.IndexFunc(op.Inputs, func(input *pb.Input) bool { return input.Digest == made })
	if input < 0 {
		input, op.Inputs = len(op.Inputs), append(op.Inputs, &pb.Input{Digest: made})
	}
	exec, root := op.GetExec(), cacheRoot+t.name
	fresh := t.fresh
	if len(t.variables) == 0 {
		root = absolute(t.usual[0], home, "")
		if (&vertex{op: op}).user() != "" { // the runtime would make this folder for root
			fresh = append([]string{"."}, fresh...)
		}
	}
	for _, name := range slices.Concat(fresh, t.kept) {
		mount := &pb.Mount{Dest: path.Join(root, name), Input: int64(input), Selector: "/cache", Output: int64(pb.SkipOutput)}
		if slices.Contains(t.kept, name) {
			mount.MountType, mount.CacheOpt = pb.MountType_CACHE, &pb.CacheOpt{ID: path.Join(id, name), Sharing: t.sharing}
		}
		exec.Mounts = append(exec.Mounts, mount)
	}
	for _, name := range t.variables {
		exec.Meta.Env = append(exec.Meta.Env, name+"="+root)
	}
	exec.Meta.Env = append(exec.Meta.Env, t.settings...)
	return nil
}

func (l *buildLog) addCache(cache AddedCache) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.caches, cache) { // a frontend may return one image under two names
		l.caches = append(l.caches, cache)
		l.emit(Event{Cache: &cache})
	}
}
