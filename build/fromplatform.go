package build

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/containerd/platforms"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	lexer "github.com/moby/buildkit/frontend/dockerfile/shell"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// The frontend completes a partial platform with the OS and CPU of its own process. That process is meant to
// be the builder, but here it runs on a workstation, which may be a Mac. The functions below correct that.

var platformFlag = regexp.MustCompile(`(?m)^([^#\n]*?--platform=)(\S+)`)

// completePlatforms returns the Dockerfile with the builder's OS or architecture added to each
// `FROM --platform` that has only the other. An invalid platform is left for the build to report.
func completePlatforms(dockerfile []byte, opts gateway.BuildOpts) []byte {
	if len(opts.Workers) == 0 || len(opts.Workers[0].Platforms) == 0 || !platformFlag.Match(dockerfile) {
		return dockerfile
	}
	file, err := parser.Parse(bytes.NewReader(dockerfile))
	if err != nil {
		return dockerfile
	}
	stages, args, err := instructions.Parse(file.AST, nil)
	if err != nil {
		return dockerfile
	}
	lex, builder := lexer.NewLex(file.EscapeToken), opts.Workers[0].Platforms[0]
	vars, lines := globalArgs(lex, args, builder, opts.Opts), strings.SplitAfter(string(dockerfile), "\n")
	for _, stage := range stages {
		value, _, err := lex.ProcessWord(stage.Platform, vars)
		if err != nil || strings.Contains(value, "/") {
			continue
		}
		parsed, err := platforms.Parse(value)
		if err != nil {
			continue
		}
		template := "${1}" + builder.OS + "/${2}"
		if asOS, err := platforms.Parse(value + "/" + builder.Architecture); err == nil && asOS.OS == parsed.OS {
			template = "${1}${2}/" + builder.Architecture
		}
		for _, place := range stage.Location {
			for i := place.Start.Line - 1; i < place.End.Line; i++ {
				lines[i] = platformFlag.ReplaceAllString(lines[i], template)
			}
		}
	}
	return []byte(strings.Join(lines, ""))
}

// globalArgs are the variables that a FROM line sees, in the build for the first platform.
func globalArgs(lex *lexer.Lex, declared []instructions.ArgCommand, builder ocispec.Platform, opts map[string]string) lexer.EnvGetter {
	first, _, _ := strings.Cut(opts["platform"], ",")
	target, err := platforms.Parse(first)
	if err != nil {
		target = builder
	}
	var vars []string
	set := func(name, value string) {
		if given, ok := opts["build-arg:"+name]; ok {
			value = given
		}
		vars = append(vars, name+"="+value)
	}
	for prefix, p := range map[string]ocispec.Platform{"BUILD": builder, "TARGET": target} {
		set(prefix+"PLATFORM", platforms.Format(p))
		set(prefix+"OS", p.OS)
		set(prefix+"ARCH", p.Architecture)
		set(prefix+"VARIANT", p.Variant)
	}
	for _, command := range declared {
		for _, arg := range command.Args {
			if _, given := opts["build-arg:"+arg.Key]; given {
				set(arg.Key, "")
			} else if arg.Value != nil {
				value, _, _ := lex.ProcessWord(*arg.Value, lexer.EnvsFromSlice(vars)) // the build reports an error
				set(arg.Key, value)
			}
		}
	}
	return lexer.EnvsFromSlice(vars)
}

// imagePlatform returns the metadata that names the platform of a build which was asked for none.
func imagePlatform(config []byte) ([]byte, error) {
	var p ocispec.Platform
	if err := json.Unmarshal(config, &p); err != nil {
		return nil, err
	}
	p = normalize(p)
	return json.Marshal(exptypes.Platforms{Platforms: []exptypes.Platform{{ID: platforms.FormatAll(p), Platform: p}}})
}

// normalize is platforms.Normalize, where no OS means Linux.
func normalize(p ocispec.Platform) ocispec.Platform {
	p.OS = cmp.Or(p.OS, "linux")
	return platforms.Normalize(p)
}
