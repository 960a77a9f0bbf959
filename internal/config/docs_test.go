package config

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

const repository = "../.."

var update = flag.Bool("update", false, "rewrite docs/deploy.schema.json")

func TestSchemaIsCurrent(t *testing.T) {
	const path = repository + "/docs/deploy.schema.json"
	if *update {
		write(t, path, string(Schema()))
	}
	if !bytes.Equal(must(os.ReadFile(path)), Schema()) {
		t.Error("docs/deploy.schema.json is out of date: run go test ./internal/config -update")
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual := must(os.ReadFile(repository + "/docs/deploy-yaml.md"))
	var visit func(reflect.Type)
	visit = func(spec reflect.Type) {
		if spec.Kind() != reflect.Struct {
			visit(spec.Elem())
			return
		}
		for _, f := range fieldsOf(spec) {
			if f.Tag.Get("doc") == "" || !regexp.MustCompile("[`.]"+f.key+"`").Match(manual) {
				t.Errorf("%s lacks a description in the schema or the manual", f.key)
			}
			visit(f.Type)
		}
	}
	visit(reflect.TypeFor[fileSpec]())
}

var exampleBlock = regexp.MustCompile("(?ms)^([ \t]*)```ya?ml\n([ \t]*# deploy\\.yaml\n.*?)^[ \t]*```")

func TestEveryExampleLoads(t *testing.T) {
	count := 0
	err := filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != repository && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.Name() == "deploy.yaml" || entry.Name() == "deploy.yml":
			count++
			loadExample(t, path, string(must(os.ReadFile(path))))
		case filepath.Ext(path) == ".md":
			page := string(must(os.ReadFile(path)))
			for _, at := range exampleBlock.FindAllStringSubmatchIndex(page, -1) {
				count++
				// Blank lines in front make an error's line number that of the page.
				loadExample(t, path, strings.Repeat("\n", strings.Count(page[:at[4]], "\n"))+page[at[4]:at[5]])
			}
		}
		return nil
	})
	if err != nil || count == 0 {
		t.Errorf("found %d examples: %v", count, err)
	}
}

func loadExample(t *testing.T, path, content string) {
	file, err := load(must(filepath.Abs(path)), content)
	if err != nil {
		t.Error(err)
		return
	}
	environments := file.Environments()
	if len(environments) == 0 || file.root.get("overlay") != nil || file.root.get("charts") != nil {
		environments = append(environments, "")
	}
	for _, env := range environments {
		// A variable with a default takes it, and any other gets a harmless word.
		lookup := func(name string) (string, bool) { return "example", !strings.Contains(content, "${"+name+":-") }
		if _, err := file.resolveAll(env, lookup); err != nil {
			t.Error(err)
		}
	}
}
