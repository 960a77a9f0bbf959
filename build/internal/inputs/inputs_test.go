package inputs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tonistiigi/fsutil"
	"pgregory.net/rapid"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

// The walker skips folders and matches patterns its own way. It must take what BuildKit's transfers.
func TestTheWalkerTakesWhatBuildKitTransfers(t *testing.T) {
	files := buildtest.Files{"l": "-> a/b", "a/l": "-> ../c.go", "b/l": "-> /a", "loop": "-> loop"}
	for _, dir := range []string{"", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"} {
		files[dir+"c.go"], files[dir+"d"] = "", ""
	}
	root, cache := buildtest.Folder(t, files), t.TempDir()
	pattern := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(strings.Fields("a b l loop c.go d * ** *.go [ab] ?")), 1, 3),
		func(parts []string) string { return strings.Join(parts, "/") })
	ignoreLine := rapid.OneOf(pattern, rapid.Map(pattern, func(p string) string { return "!" + p }))
	for seed := range 500 {
		source, ignore := pattern.Example(seed), rapid.SliceOfN(ignoreLine, 0, 3).Example(seed+1000)
		buildtest.Must(t, os.RemoveAll(cache))
		tree, err := NewScanner(cachedir.At(cache)).Scan(t.Context(), Request{Root: root, Ignore: ignore, Source: Source{Path: source}})
		sent := map[string]bool{}
		if fsutil.WalkDir(t.Context(), root, &fsutil.FilterOpt{FollowPaths: []string{source}, ExcludePatterns: ignore}, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() {
				sent[path] = true
			}
			return err
		}) != nil {
			continue
		}
		buildtest.Must(t, err)
		if tree.Read < len(sent) {
			t.Errorf("COPY %s with ignores %q: read %d files, BuildKit takes %v", source, ignore, tree.Read, sent)
		}
		for name := range sent {
			if !tree.Takes(name) {
				t.Errorf("COPY %s with ignores %q: %s is not taken", source, ignore, name)
			}
		}
	}
}

func TestAScanSeesEveryEarlierEdit(t *testing.T) {
	files := buildtest.Files{"a": "0"}
	for i := range 200 {
		files[fmt.Sprint("z", i)] = ""
	}
	req := Request{Root: buildtest.Folder(t, files), Source: Source{Path: "."}}
	scanner := NewScanner(cachedir.At(t.TempDir()))
	var others sync.WaitGroup
	defer others.Wait()
	for i := range 20 {
		others.Go(func() { _, _ = scanner.Scan(t.Context(), req) })
		time.Sleep(200 * time.Microsecond)
		buildtest.Must(t, os.WriteFile(filepath.Join(req.Root, "a"), fmt.Append(nil, i%10), 0o644))
		got, err := scanner.Scan(t.Context(), req)
		buildtest.Must(t, err)
		want, err := NewScanner(cachedir.At(t.TempDir())).Scan(t.Context(), req)
		if err != nil || got.Sum != want.Sum {
			t.Fatalf("edit %d was missed (%v)", i, err)
		}
	}
}

func TestSettled(t *testing.T) {
	for _, c := range []struct {
		changed, at time.Duration
		want        bool
	}{
		{1001 * time.Millisecond, 1005 * time.Millisecond, false},
		{1001 * time.Millisecond, 1100 * time.Millisecond, true},
		{2 * time.Second, 3900 * time.Millisecond, false},
		{2 * time.Second, 6 * time.Second, true},
		{time.Hour + 1, time.Second, false},
	} {
		if got := (Stamp{Changed: int64(c.changed)}).Settled(time.Unix(0, int64(c.at))); got != c.want {
			t.Errorf("changed at %s, seen at %s: %v", c.changed, c.at, got)
		}
	}
}

func FuzzStatCache(f *testing.F) {
	content := sha256.Sum256(nil)
	f.Add(append(appendKey(nil, "a/b", Stamp{1, 2, 3, 4}), content[:]...))
	f.Add([]byte("no end"))
	f.Fuzz(func(t *testing.T, records []byte) {
		for key, sum := range parseStatCache(seal(records[:len(records):len(records)])) {
			if !strings.Contains(string(records), key+string(sum[:])) {
				t.Fatalf("%q is not a record", key)
			}
		}
	})
}

func FuzzAnalyze(f *testing.F) {
	f.Add("ARG A=b\nFROM x AS b\nONBUILD COPY --from=c $A /\nFROM $A AS c\nRUN --mount=from=b,source=$X,target=/y true\nADD ../a* /")
	f.Fuzz(func(t *testing.T, dockerfile string) {
		for _, source := range Analyze(Recipe{Dockerfile: []byte(dockerfile), Contexts: []string{"x"}}).Sources {
			if !filepath.IsLocal(source.Path) {
				t.Fatalf("%q leaves the context", source.Path)
			}
		}
	})
}

func TestVariablesThatDoubleAreRefused(t *testing.T) {
	for lines, want := range map[int]error{10: nil, 60: errExpansion} {
		dockerfile := "FROM scratch\nENV A=x\n" + strings.Repeat("ENV A=$A$A\n", lines)
		if got := Analyze(Recipe{Dockerfile: []byte(dockerfile)}).Err; !errors.Is(got, want) {
			t.Errorf("%d lines: got %v", lines, got)
		}
	}
}
