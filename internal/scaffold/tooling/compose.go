package tooling

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
)

// composeModel is the part of a Compose project that concerns builds. Its texts still hold their variables.
// The library's own Project does not fit, since its ports and sizes can be decoded only after interpolation.
type composeModel struct {
	Include  []types.IncludeConfig     `yaml:"include"`
	Services map[string]composeService `yaml:"services"`
}

type composeService struct {
	Image   string             `yaml:"image"`
	Build   *types.BuildConfig `yaml:"build"`
	Volumes []any              `yaml:"volumes"` // a volume stays a string if its variables keep it from being parsed
	Develop any                `yaml:"develop"`
}

var yamlContent = Pattern(`(?m)^\s*[^#\s]`)

func (r reader) compose(text string) error {
	if !yamlContent().MatchString(text) { // the library refuses an empty file, but nothing in it can be missed
		return nil
	}
	if err := r.composeProject(r.dir(), []string{r.File}, map[string]bool{}); err != nil {
		return err
	}
	r.facts.ComposeFiles = append(r.facts.ComposeFiles, r.File)
	return nil
}

// composeProject reads files that are merged into one project. It loads each included project by itself,
// because the library would also read and expand that project's .env, with no limit.
func (r reader) composeProject(dir string, files []string, seen map[string]bool) error {
	if seen[files[0]] {
		return nil
	}
	seen[files[0]] = true
	model, err := loadCompose(r.ctx, dir, files)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(model.Services)) {
		s := model.Services[name]
		if s.Build == nil {
			continue
		}
		if b := r.service(dir, name, s); s.Build.DockerfileInline != "" || !r.addBuild(b) {
			r.facts.LostBuilds = append(r.facts.LostBuilds, b)
		}
	}
	for _, include := range model.Include {
		var paths []string
		for _, path := range include.Path {
			paths = append(paths, withDefaults(path))
		}
		if paths = existing(dir, paths); len(paths) == 0 { // a remote project is not fetched
			continue
		}
		includedDir := under(dir, cmp.Or(withDefaults(include.ProjectDirectory), filepath.Dir(paths[0])))
		if err := r.composeProject(includedDir, paths, seen); err != nil {
			return err
		}
	}
	return nil
}

func loadCompose(ctx context.Context, dir string, files []string) (model composeModel, err error) {
	details := types.ConfigDetails{WorkingDir: dir}
	for _, file := range files {
		text, err := ReadFile(file)
		if err != nil {
			return model, err
		}
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: file, Content: []byte(text)})
	}
	// Validation is off, so that a key from another version of Compose costs no build. Without it, the library
	// panics on some values of the wrong type.
	defer func() {
		if recover() != nil {
			err = errors.New("a key has a value of the wrong type; `docker compose config` names it")
		}
	}()
	merged, err := loader.LoadModelWithContext(ctx, details, func(o *loader.Options) {
		o.SetProjectName("project", true)
		o.SkipValidation, o.SkipInterpolation, o.SkipNormalization, o.SkipInclude = true, true, true, true
		o.ResolvePaths = false
		o.ResourceLoaders = []loader.ResourceLoader{unreadableFiles{dir}}
	})
	if err == nil {
		err = loader.Transform(merged, &model)
	}
	return model, err
}

// unreadableFiles is a loader.ResourceLoader that refuses a pipe or a huge file in `extends`,
// which the library would otherwise read whole.
type unreadableFiles struct{ dir string }

func (u unreadableFiles) Accept(path string) bool {
	_, err := ReadFile(under(u.dir, path))
	return err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (u unreadableFiles) Load(_ context.Context, path string) (string, error) {
	_, err := ReadFile(under(u.dir, path))
	return under(u.dir, path), err
}

func (u unreadableFiles) Dir(path string) string { return filepath.Dir(path) }

func (r reader) service(dir, name string, s composeService) Build {
	b := r.newBuild(name, withDefaults(s.Image))
	b.Context, b.Target = under(dir, withDefaults(s.Build.Context)), withDefaults(s.Build.Target)
	b.Dockerfile = under(b.Context, cmp.Or(withDefaults(s.Build.Dockerfile), "Dockerfile"))
	b.Mounted = s.Develop != nil || slices.ContainsFunc(s.Volumes, func(volume any) bool {
		var mount types.ServiceVolumeConfig
		return loader.Transform(volume, &mount) == nil && mount.Type == types.VolumeTypeBind &&
			slices.Contains([]string{b.Context, b.Context + "/src"}, under(dir, mount.Source))
	})
	for name, value := range s.Build.Args {
		b.Args[name] = nil
		if value != nil && r.budget.spend(len(*value)) {
			b.Args[name] = new(emptyIfUnset(*value))
		}
	}
	b.noteUnread("additional_contexts", len(s.Build.AdditionalContexts) > 0)
	b.noteUnread("secrets", len(s.Build.Secrets) > 0)
	b.noteUnread("ssh", len(s.Build.SSH) > 0)
	return b
}

var composeVariable = Pattern(`\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::?-([^}]*)|([^}]*))\}`)

// withDefaults replaces each variable with its default, or with Unknown if it has none.
func withDefaults(text string) string {
	return composeVariable().ReplaceAllStringFunc(text, func(variable string) string {
		if variable == "$$" {
			return "$"
		}
		return cmp.Or(composeVariable().FindStringSubmatch(variable)[3], Unknown)
	})
}

// emptyIfUnset gives each variable an empty default, since an unset variable is an error in deploy.yaml.
func emptyIfUnset(text string) string {
	return composeVariable().ReplaceAllStringFunc(text, func(variable string) string {
		match := composeVariable().FindStringSubmatch(variable)
		if name := match[1] + match[2]; name != "" && strings.Trim(variable, "${}") == name {
			return "${" + name + ":-}"
		}
		return variable
	})
}
