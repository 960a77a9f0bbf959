package overlay

import (
	"os"
	"strings"
	"testing"
)

const resources = "resources:\n- a.yaml\n"

// writeCases gives each kustomization as it is after Write(tagged).
var writeCases = map[string]struct{ before, after, image string }{
	"no images key":    {before: "# ours\nresources:\n  - a.yaml # it\n\n# end\n", after: "# ours\nresources:\n  - a.yaml # it\n\n# end\nimages:\n  - name: shop/api\n    newTag: \"1234567\"\n"},
	"no final newline": {before: "resources: [a.yaml]", after: "resources: [a.yaml]\nimages:\n  - name: shop/api\n    newTag: \"1234567\""},
	"CRLF and a mark":  {before: "\ufeffresources:\r\n- a.yaml\r\n", after: "\ufeffresources:\r\n- a.yaml\r\nimages:\r\n- name: shop/api\r\n  newTag: \"1234567\"\r\n"},
	"end marker":       {before: "---\n" + resources + "...\n", after: "---\nimages:\n- name: shop/api\n  newTag: \"1234567\"\n" + resources + "...\n"},
	"ends inside text": {
		before: resources + "commonAnnotations:\n  a: |\n    b",
		after:  "images:\n- name: shop/api\n  newTag: \"1234567\"\n" + resources + "commonAnnotations:\n  a: |\n    b",
	},
	"empty key":  {before: "images: # none\n" + resources, after: "images: # none\n- name: shop/api\n  newTag: \"1234567\"\n" + resources},
	"null":       {before: "images: null\n" + resources, after: "images: [{name: shop/api, newTag: \"1234567\"}]\n" + resources},
	"empty list": {before: resources + "images: []\n", after: resources + "images: [{name: shop/api, newTag: \"1234567\"}]\n"},
	"existing tag": {
		before: "images:\n    # é\n    -   newTag: 'v1'   # why\n        name: shop/api\n\n" + resources,
		after:  "images:\n    # é\n    -   newTag: \"1234567\"   # why\n        name: shop/api\n\n" + resources,
	},
	"empty tag": {before: resources + "images:\n- name: shop/api\n  newTag:\n", after: resources + "images:\n- name: shop/api\n  newTag: \"1234567\"\n"},
	"other images": {
		before: "images:\n- name: db # pinned\n  newTag: '16' # too\n\n# next\n" + resources,
		after:  "images:\n- name: db # pinned\n  newTag: '16' # too\n- name: shop/api\n  newTag: \"1234567\"\n\n# next\n" + resources,
	},
	"digest": {
		before: resources + "images:\n- digest: sha256:00\n  name: shop/api\n  tagSuffix: -x # gone\n",
		after:  resources + "images:\n- name: shop/api\n  # gone\n  newTag: \"1234567\"\n",
	},
	"flow": {
		before: "commonAnnotations: {é: ü}\nimages: [{name: db, newTag: \"1\"}, {name: shop/api, digest: 'sha256:00'} ,\n ] # x\n" + resources,
		after:  "commonAnnotations: {é: ü}\nimages: [{name: db, newTag: \"1\"}, {name: shop/api, newTag: \"1234567\"} ,\n ] # x\n" + resources,
	},
	"JSON": {before: `{"resources": ["a.yaml"]}`, after: `{"images": [{"name": "shop/api", "newTag": "1234567"}], "resources": ["a.yaml"]}`},
	"renamed": {
		image:  "api",
		before: resources + "images:\n- name: api\n  newName: shop/api\n  newTag: latest\n",
		after:  resources + "images:\n- name: api\n  newName: shop/api\n  newTag: \"1234567\"\n",
	},
	"spelled in full": {image: "docker.io/shop/api:v1", before: resources, after: resources + "images:\n- name: docker.io/shop/api\n  newTag: \"1234567\"\n"},
	"alias": {
		before: resources + "images:\n- {name: db, newTag: &tag v1}\n- {name: shop/api, newTag: *tag}\n",
		after:  resources + "images:\n- {name: db, newTag: &tag v1}\n- {name: shop/api, newTag: \"1234567\"}\n",
	},
	"copied": {
		before: resources + replacement(fromContainer, toVariable),
		after:  resources + replacement(fromContainer, toVariable) + "images:\n- name: shop/api\n  newTag: \"1234567\"\n",
	},
}

func TestWrite(t *testing.T) {
	for name, test := range writeCases {
		t.Run(name, func(t *testing.T) {
			if test.image == "" {
				test.image = "shop/api"
			}
			dir := tree{"kustomization.yaml": test.before, "a.yaml": deployment("api", test.image)}.write(t)
			path := dir + "/kustomization.yaml"
			check(t, os.Chmod(path, 0o640))
			original := load(t, dir)
			for i, refs := range []map[string]string{tagged, tagged, pushed, pushed, tagged} {
				check(t, load(t, dir).Write(refs))
				if i < 2 {
					equal(t, readFile(t, path), test.after)
				}
				written := load(t, dir)
				equal(t, strings.TrimPrefix(at(t, kustomize(t, dir), "api", imagePath).(string), "docker.io/"), refs["shop/api"])
				equal(t, objects(t, written, pushed), objects(t, original, pushed))
				equal(t, objects(t, written, tagged), objects(t, original, tagged))
				equal(t, string(neutral(written.root.content, written.built)), string(neutral(original.root.content, original.built)))
				equal(t, written.OnlyImagesDiffer([]byte(test.before)), true)
			}
			info, err := os.Stat(path)
			check(t, err)
			equal(t, info.Mode().Perm(), 0o640)
		})
	}
}

func TestKubectlReadsWhatWriteWrote(t *testing.T) {
	dir := featureful.write(t) + "/home"
	for _, refs := range []map[string]string{pushed, tagged} {
		o := load(t, dir)
		check(t, o.Write(refs))
		equal(t, parseObjects(t, run(t, dir, "kubectl", "kustomize")), objects(t, o, refs))
	}
}

func TestOtherEditsAreNoticed(t *testing.T) {
	const committed = "# note\n" + resources + "images:\n- {name: db, newTag: '16'} # why\n- {name: api, newName: shop/api}\n"
	o := load(t, tree{"kustomization.yaml": committed, "a.yaml": deployment("api", "api")}.write(t))
	for old, edited := range map[string]string{"note": "remark", "why": "because", "16": "17", "name: api": "name: app", "shop/api": "web", "a.yaml": "b.yaml"} {
		if o.OnlyImagesDiffer([]byte(strings.Replace(committed, old, edited, 1))) {
			t.Errorf("changing %s went unnoticed", old)
		}
	}
	equal(t, o.OnlyImagesDiffer(nil), false)
}

func TestAnImageSwappedForAnotherIsNotBuilt(t *testing.T) {
	o := load(t, tree{
		"kustomization.yaml": resources + "images: [{name: shop/api, newName: mock, newTag: v1, digest: '" + digest + "'}]\n",
		"a.yaml":             deployment("api", "shop/api"),
	}.write(t))
	equal(t, o.Images(), []string{"mock"})
}

func TestWriteToABaseLeavesItsOverlaysBuilding(t *testing.T) {
	dir := tree{"home/kustomization.yaml": resources, "home/a.yaml": deployment("api", "shop/api"), "dev/kustomization.yaml": "resources: [../home]\n"}.write(t)
	check(t, load(t, dir+"/home").Write(pushed))
	equal[any](t, at(t, objects(t, load(t, dir+"/dev"), tagged), "api", imagePath), "shop/api:1234567")
}

func TestWriteRefusesToChangeMore(t *testing.T) {
	const shared = resources + "images:\n- {name: shop/api, newTag: &tag v1}\n- {name: db, newTag: *tag}\n"
	dir := tree{"kustomization.yaml": shared, "a.yaml": deployment("api", "shop/api")}.write(t)
	if err := load(t, dir).Write(tagged); err == nil {
		t.Error("the tag of db was changed too")
	}
	equal(t, readFile(t, dir+"/kustomization.yaml"), shared)
}

func FuzzEdit(f *testing.F) {
	for _, test := range writeCases {
		f.Add(test.before)
	}
	built := newNameSet([]string{"shop/api"})
	f.Fuzz(func(t *testing.T, text string) {
		neutral([]byte(text), built)
		doc, err := parseDocument([]byte(text))
		if err != nil || updateEntries(doc, built, map[string]imageRef{"docker.io/shop/api": {name: "shop/api", tag: "1"}}) != nil {
			return
		}
		want := doc.parsed.Images
		entry := entryFor("web", imageRef{name: "web", tag: "2"})
		if doc.addImage(entry) == nil {
			equal(t, parseKustomization(doc.bytes()).Images[len(want)], entry)
		}
	})
}
