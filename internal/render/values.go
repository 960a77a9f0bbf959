package render

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/replace"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/render/chart"
)

// valuesFiles are the local values of one chart.
type valuesFiles struct {
	// listed are those of deploy.yaml, and all has a local chart's own values.yaml before them.
	listed, all []chart.ValuesFile
	tags        map[string]chart.TagPlaces
}

func readValues(spec config.Chart, images []string) (v valuesFiles, err error) {
	own := filepath.Join(spec.Path, "values.yaml")
	content, err := textfile.ReadYAML(own)
	if _, refused := errors.AsType[*textfile.Error](err); refused && spec.Path != "" {
		return v, err
	} else if err == nil && spec.Path != "" {
		v.all = []chart.ValuesFile{{Path: own, Content: content}}
	}
	for _, path := range spec.Values {
		content, err := textfile.ReadYAML(path)
		if err != nil {
			return v, fmt.Errorf("reading its values: %w", err)
		}
		v.listed = append(v.listed, chart.ValuesFile{Path: path, Content: content})
	}
	v.all = append(v.all, v.listed...)
	v.tags = chart.FindTags(v.all, images)
	return v, nil
}

func (v valuesFiles) withoutTags() map[string][]byte {
	files := map[string][]byte{}
	for _, file := range v.all {
		if places := v.tags[file.Path]; places != nil {
			files[file.Path] = places.Neutral(file.Content)
		}
	}
	return files
}

func (v valuesFiles) onlyTagsDiffer(path string, other []byte) bool {
	unix := func(content []byte) []byte { return bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")) }
	own, written := v.withoutTags()[path]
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
		before, err := textfile.ReadYAML(path) // the user may have edited it since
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
