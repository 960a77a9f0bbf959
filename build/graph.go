package build

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
)

// vertex is one operation of the definition (LLB) that a frontend makes of a Dockerfile. By then variables are
// expanded, ONBUILD steps are in place, and each RUN has the user and the environment of its base image.
type vertex struct {
	id     string
	op     *pb.Op
	inputs []*vertex
	// layers has this vertex and those on whose root file system it builds: its stage so far, and that stage's bases.
	layers map[*vertex]bool
	// upstream has this vertex and all that it depends on in any way.
	upstream map[*vertex]bool
	reads    []read
}

// read is a path that a COPY --from or a mount takes from another stage. It may have wildcards.
type read struct {
	from *vertex
	path string
}

// graph has each vertex after its inputs. The last one only points to the image.
type graph []*vertex

func parseGraph(def *pb.Definition) (graph, error) {
	var g graph
	byID := map[string]*vertex{}
	for _, data := range def.Def {
		v := &vertex{id: digest.FromBytes(data).String(), op: &pb.Op{}}
		if err := v.op.UnmarshalVT(data); err != nil {
			return nil, err
		}
		v.upstream = map[*vertex]bool{v: true}
		for _, input := range v.op.Inputs {
			from := byID[input.Digest]
			if from == nil {
				return nil, fmt.Errorf("the frontend's definition lacks the step %s", input.Digest)
			}
			v.inputs = append(v.inputs, from)
			maps.Copy(v.upstream, from.upstream)
		}
		v.link()
		g, byID[v.id] = append(g, v), v
	}
	return g, nil
}

// link tells the inputs that a vertex builds on from those that it only reads.
func (v *vertex) link() {
	v.layers = map[*vertex]bool{v: true}
	use := func(index int64, isBase bool, path string) {
		switch {
		case index < 0 || index >= int64(len(v.inputs)): // nothing, or the result of an earlier action
		case isBase:
			maps.Copy(v.layers, v.inputs[index].layers)
		default:
			v.reads = append(v.reads, read{v.inputs[index], path})
		}
	}
	for _, mount := range v.op.GetExec().GetMounts() {
		use(mount.Input, mount.Dest == "/", mount.Selector)
	}
	for _, action := range v.op.GetFile().GetActions() {
		use(action.Input, true, "")
		if copied := action.GetCopy(); copied != nil {
			use(action.SecondaryInput, false, copied.Src)
		}
	}
	if v.op.GetExec() == nil && v.op.GetFile() == nil { // such as the merge of COPY --link
		for i := range v.inputs {
			use(int64(i), true, "")
		}
	}
}

func (g graph) where(keep func(*vertex) bool) graph {
	return slices.DeleteFunc(slices.Clone(g), func(v *vertex) bool { return !keep(v) })
}

// before has a vertex and all that it depends on.
func (g graph) before(v *vertex) graph {
	return g.where(func(other *vertex) bool { return v.upstream[other] })
}

func (v *vertex) meta() *pb.Meta { return v.op.GetExec().GetMeta() }

var blanks = regexp.MustCompile(`([ \t]|\\\r?\n)+`)

// command is what a RUN runs, with the here-documents that it mounts. Its lines are joined where they are continued,
// and its words are one space apart.
func (v *vertex) command() string {
	words := slices.Clone(v.meta().GetArgs())
	for _, r := range v.reads {
		words = append(words, r.from.written()...)
	}
	return blanks.ReplaceAllString(strings.Join(words, " "), " ")
}

// written has the text of a vertex's here-documents.
func (v *vertex) written() (texts []string) {
	for _, action := range v.op.GetFile().GetActions() {
		if file := action.GetMkfile(); file != nil {
			texts = append(texts, string(file.Data))
		}
	}
	return texts
}

// text has all that the vertices say, a line for each command, variable and path that is written or mounted.
func (g graph) text() string {
	var lines []string
	for _, v := range g {
		lines = append(append(lines, v.command()), v.meta().GetEnv()...)
		for _, mount := range v.op.GetExec().GetMounts() {
			lines = append(lines, mount.Dest)
		}
		for _, action := range v.op.GetFile().GetActions() {
			lines = append(lines, action.GetCopy().GetDest())
		}
	}
	return strings.Join(lines, "\n")
}

func (v *vertex) getenv(name string) string {
	for _, entry := range v.meta().GetEnv() {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// overlaps reports whether a pattern may match a folder, something in it, or a folder above it.
func overlaps(pattern, folder string) bool {
	split := func(p string) []string {
		return strings.FieldsFunc(path.Join("/", p), func(r rune) bool { return r == '/' })
	}
	patterns, names := split(pattern), split(folder)
	for i := range min(len(patterns), len(names)) {
		matches, err := path.Match(patterns[i], names[i])
		if patterns[i] == "**" || err != nil {
			return true
		}
		if !matches {
			return false
		}
	}
	return true
}
