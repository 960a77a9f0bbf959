package overlay

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
)

// OnlyImagesDiffer reports whether the kustomization, as Load read it, differs from committed by
// nothing but what Write does.
func (o *Overlay) OnlyImagesDiffer(committed []byte) bool {
	unix := func(content []byte) []byte { return bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")) }
	return o.root.file != "" && bytes.Equal(neutral(unix(o.root.content), o.built), neutral(unix(committed), o.built))
}

var (
	comment        = regexp.MustCompile(`(?m)(?:^|[ \t])(#[^\r\n]*)`)
	restOfBlock    = regexp.MustCompile(`^[^\n]*(\n[ \t]*(#[^\n]*)?\r?)*(\n|$)`)
	separatorAfter = regexp.MustCompile(`^, ?`)
)

// neutral cuts the images list out of a kustomization. It appends the list's comments, and the parts of its entries
// that Write does not change.
func neutral(content []byte, built nameSet) []byte {
	doc, err := parseDocument(content)
	if err != nil {
		return bytes.Clone(content)
	}
	key, list := lookup(doc.root, "images")
	if key == nil {
		return []byte(strings.TrimRight(doc.text, "\r\n"))
	}
	start := doc.start(key)
	end, err := doc.end(list)
	if err != nil {
		return bytes.Clone(content)
	}
	if isFlow(doc.root) {
		end += len(separatorAfter.FindString(doc.text[end:]))
	} else {
		start = doc.lineStart(start)
		end += len(restOfBlock.FindString(doc.text[end:]))
	}
	out := []byte(strings.TrimRight(doc.text[:start]+doc.text[end:], "\r\n"))
	for _, match := range comment.FindAllStringSubmatch(doc.text[start:end], -1) {
		out = append(append(out, '\n'), match[1]...)
	}
	var kept []types.Image
	for _, entry := range doc.images() {
		switch name, renames := built.subject(entry); {
		case !built[name]:
			kept = append(kept, entry)
		case renames:
			kept = append(kept, types.Image{Name: entry.Name, NewName: entry.NewName})
		}
	}
	if len(kept) > 0 {
		encoded, _ := json.Marshal(kept) // strings only
		out = append(append(out, "\nimages: "...), encoded...)
	}
	return out
}

// NeutralForm returns a form of a kustomization that Write does not change and any other edit does, layout
// within images: aside. It is meant for hashing. images is as for [Load].
func NeutralForm(kustomization []byte, images []string) []byte {
	return neutral(kustomization, newNameSet(images))
}
