package chart

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"
)

// TagPlaces says which mappings of one values file hold the tag of a built image: their paths, with that image.
type TagPlaces map[string]string

// FindTags finds the images that are given as repository and tag, by the file's path. Each belongs to
// the last of the files that has its mapping, since that one decides the tag.
func FindTags(files []ValuesFile, images []string) map[string]TagPlaces {
	type image struct{ registry, repository, file string }
	found := map[string]image{}
	for _, file := range files {
		for path, node := range mappings(file.Content) {
			i := found[path]
			if _, value := entry(node, "registry"); value != nil {
				i.registry = value.Value
			}
			if _, value := entry(node, "repository"); value != nil {
				i.repository = value.Value
			}
			i.file = file.Path
			found[path] = i
		}
	}
	places := map[string]TagPlaces{}
	for path, i := range found {
		name := fullName(strings.TrimPrefix(i.registry+"/"+i.repository, "/"))
		if at := slices.IndexFunc(images, func(built string) bool { return fullName(built) == name }); at >= 0 && i.repository != "" {
			if places[i.file] == nil {
				places[i.file] = TagPlaces{}
			}
			places[i.file][path] = images[at]
		}
	}
	return places
}

func fullName(image string) string {
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		return named.Name()
	}
	return image
}

// mappings has each mapping of a file that is not empty, by its path. An encrypted file has none.
func mappings(content []byte) map[string]*yaml.Node {
	var document yaml.Node
	if yaml.Unmarshal(content, &document) != nil || len(document.Content) == 0 {
		return nil
	}
	if key, _ := entry(document.Content[0], "sops"); key != nil {
		return nil
	}
	found := map[string]*yaml.Node{}
	var walk func(path string, node *yaml.Node)
	walk = func(path string, node *yaml.Node) {
		if node.Kind != yaml.MappingNode || len(node.Content) == 0 {
			return
		}
		found[path] = node
		for pair := range slices.Chunk(node.Content, 2) {
			walk(path+"\x00"+pair[0].Value, pair[1])
		}
	}
	walk("", document.Content[0])
	return found
}

func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == name {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

// tagEntry is a tag with a plain or quoted value, or none. One with an anchor or an alias does not match.
var tagEntry = regexp.MustCompile(`^(["']?tag["']?[ \t]*:)(?:[ \t]+(?:"[^"]*"|'[^']*'|[\w.~-]+))?([ \t]*(?:[,}#]|\r?$))`)

// Set returns the content with the images' tags in it, and every other byte as it was. written names those images.
func (p TagPlaces) Set(content []byte, tags map[string]string) (_ []byte, written []string) {
	for _, path := range slices.Sorted(maps.Keys(p)) {
		node, tag := mappings(content)[path], strconv.Quote(tags[p[path]])
		if node == nil || tag == `""` {
			continue
		}
		key, _ := entry(node, "tag")
		at := node.Content[0]
		if key != nil {
			at = key
		}
		lines := strings.Split(string(content), "\n")
		if at.Line > len(lines) || at.Column > len([]rune(lines[at.Line-1])) {
			continue // another encoding or line end
		}
		line := []rune(lines[at.Line-1])
		before, rest := string(line[:at.Column-1]), string(line[at.Column-1:])
		switch {
		case key != nil && !tagEntry.MatchString(rest):
			continue
		case key != nil:
			rest = tagEntry.ReplaceAllString(rest, "$1 "+tag+"$2")
		case node.Style == yaml.FlowStyle:
			rest = "tag: " + tag + ", " + rest
		default:
			rest = "tag: " + tag + rest[len(strings.TrimSuffix(rest, "\r")):] + "\n" + before + rest
		}
		lines[at.Line-1] = before + rest
		content, written = []byte(strings.Join(lines, "\n")), append(written, p[path])
	}
	return content, written
}

// Neutral is a form of the content that Set does not change.
func (p TagPlaces) Neutral(content []byte) []byte {
	tags := map[string]string{}
	for _, image := range p {
		tags[image] = "-"
	}
	content, _ = p.Set(content, tags)
	return content
}
