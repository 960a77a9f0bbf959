package project

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/replace"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/project/chart"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// valuesFiles are the local values of one chart.
type valuesFiles struct {
	// listed are those of deploy.yaml, and all has a local chart's own values.yaml before them.
	listed, all []chart.ValuesFile
	tags        map[string]chart.TagPlaces
}

func readValues(spec config.Chart, images []string) (v valuesFiles, err error) {
	own := filepath.Join(spec.Path, "values.yaml")
	if content, err := os.ReadFile(own); spec.Path != "" && err == nil {
		v.all = []chart.ValuesFile{{Path: own, Content: content}}
	}
	for _, path := range spec.Values {
		content, err := os.ReadFile(path)
		if err != nil {
			return v, fmt.Errorf("reading its values: %w", err)
		}
		v.listed = append(v.listed, chart.ValuesFile{Path: path, Content: content})
	}
	v.all = append(v.all, v.listed...)
	v.tags = chart.FindTags(v.all, images)
	return v, nil
}

func (v valuesFiles) WithoutTags() map[string][]byte {
	files := map[string][]byte{}
	for _, file := range v.all {
		if places := v.tags[file.Path]; places != nil {
			files[file.Path] = places.Neutral(file.Content)
		}
	}
	return files
}

func (v valuesFiles) OnlyTagsDiffer(path string, other []byte) bool {
	unix := func(content []byte) []byte { return bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")) }
	own, written := v.WithoutTags()[path]
	return written && bytes.Equal(unix(own), unix(v.tags[path].Neutral(other)))
}

var errRenamed = errors.New("with `registry` or `mirror` its repository would have to change too, and shipit would no longer know the image\n" +
	"  leave out --write")

func (v valuesFiles) checkTag(image string, renamed bool) error {
	if renamed {
		return errRenamed
	}
	for _, places := range v.tags {
		if slices.Contains(slices.Collect(maps.Values(places)), image) {
			return nil
		}
	}
	return errors.New("no values file has a place for it\n  give it as repository and tag in a file that is not encrypted")
}

func (v valuesFiles) writeTags(refs map[string]string) error {
	tags := map[string]string{}
	for name, ref := range refs {
		parsed, _ := reference.ParseNormalizedNamed(ref) // shipit made it
		tagged, ok := parsed.(reference.Tagged)
		if _, pushed := parsed.(reference.Digested); pushed || !ok || mirrorname.Is(ref) {
			return errRenamed
		}
		tags[name] = tagged.Tag()
	}
	var written []string
	for _, path := range slices.Sorted(maps.Keys(v.tags)) {
		before, err := os.ReadFile(path) // the user may have edited it since
		if err != nil {
			return err
		}
		after, images := v.tags[path].Set(before, tags)
		written = append(written, images...)
		if !bytes.Equal(before, after) {
			if err := replace.File(realpath.Resolve(path), after); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		if !slices.Contains(written, name) {
			return fmt.Errorf("no values file has a place for the tag of %s\n  give it as repository and tag in a file that is not encrypted", name)
		}
	}
	return nil
}

var credential = regexp.MustCompile(`(?im)(^|[\s{,])["']?[\w.-]*(password|passwd|token|(api|secret|private|access)_?key|client_?secret)["']?[ \t]*:[ \t]+["']?[^\s"'#{\[~]`)

// shortestSecret keeps a port or a "true" in a Secret from making every values file secret.
const shortestSecret = 6

// secretValues picks the values files that have a password in plain text, or a value of one of the chart's Secrets.
func secretValues(files []chart.ValuesFile, objects []*manifest.Object) (paths []string) {
	var data strings.Builder
	for _, object := range objects {
		for _, value := range manifest.SecretValues(object) {
			data.WriteString(value + "\n")
		}
	}
	for _, file := range files {
		if !filepath.IsAbs(file.Path) || sops.Recognize(file.Path, file.Content) != nil {
			continue
		}
		inSecret := func(value string) bool {
			return len(value) >= shortestSecret && strings.Contains(data.String(), value) &&
				!slices.ContainsFunc(objects, func(o *manifest.Object) bool { return strings.Contains(o.GetName(), value) })
		}
		if credential.Match(file.Content) || data.Len() > 0 && slices.ContainsFunc(chart.Scalars(file.Content), inSecret) {
			paths = append(paths, file.Path)
		}
	}
	return paths
}
