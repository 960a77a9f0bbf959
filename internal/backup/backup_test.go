package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

var (
	shop = manifest.Owner{App: "shop", Environment: "prod", Namespace: "shop"}
	db   = release.Source{Name: "db", In: "sts/db", Dump: "dump", Restore: "load"}
)

func write(t *testing.T, folder Folder, text string, failure error) (release.Backup, error) {
	t.Helper()
	time.Sleep(2 * time.Millisecond) // the time names the file
	return folder.Write(release.Backup{Source: db, Time: time.Now().UTC()}, func(b *release.Backup, file io.Writer) error {
		b.Size, b.Checksum = int64(len(text)), digest.FromString(text)
		_, err := io.WriteString(file, text)
		return errors.Join(err, failure)
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAWholeBackupLeavesFiles(t *testing.T) {
	folder := NewFolder(t.TempDir(), shop, "cluster")
	if _, err := write(t, folder, "half", errors.New("cut")); err == nil {
		t.Error("a dump that failed was stored")
	}
	if left, _ := os.ReadDir(folder.Path()); len(left) > 0 {
		t.Errorf("a dump that failed left %v", left)
	}
	for _, name := range []string{".partial-1", "db-1.dump.json"} { // as a kill leaves them
		check(t, os.WriteFile(filepath.Join(folder.Path(), name), nil, 0o600))
	}
	b, err := write(t, folder, "rows", nil)
	check(t, err)
	entries, _ := os.ReadDir(folder.Path())
	for _, entry := range entries {
		if info, _ := entry.Info(); info.Mode() != 0o600 || !strings.HasPrefix(entry.Name(), filepath.Base(b.Path)) {
			t.Errorf("the folder has %s, with mode %s", entry.Name(), info.Mode())
		}
	}
	if listed, unusable, err := folder.List(); err != nil || unusable != nil ||
		!slices.Equal(listed, []release.Backup{b}) {
		t.Errorf("listed %v, %v, %v", listed, unusable, err)
	}
}

func TestEnvironmentsAndClustersHaveTheirOwnBackups(t *testing.T) {
	root := t.TempDir()
	_, err := write(t, NewFolder(root, shop, "home"), "rows", nil)
	check(t, err)
	for _, other := range []Folder{
		NewFolder(root, shop, "work"),
		NewFolder(root, manifest.Owner{App: "shop", Namespace: "shop"}, "home"),
		NewFolder(root, manifest.Owner{App: "shop", Environment: "prod", Namespace: "copy"}, "home"),
	} {
		if listed, _, err := other.List(); len(listed) > 0 || err != nil {
			t.Errorf("%s has %v, %v", other.Path(), listed, err)
		}
	}
}

func TestBackupsFollowARename(t *testing.T) {
	root, store := t.TempDir(), manifest.Owner{App: "store", Namespace: "shop"}
	old, folder := NewFolder(root, store, ""), NewFolder(root, shop, "")
	recorded, err := write(t, old, "rows", nil)
	check(t, errors.Join(err, old.HideFromGit(), folder.describe(recorded))) // as a kill leaves it
	for range 2 {
		check(t, folder.TakeOver(old))
	}
	b, here := folder.Locate(recorded)
	found, err := Describe(b.Path)
	check(t, errors.Join(err, Verify(t.Context(), b)))
	if !here || filepath.Dir(b.Path) != folder.Path() || found.App != shop.App || !found.Same(recorded) {
		t.Errorf("found %+v", found)
	}
	if !isGone(filepath.Join(root, "store")) || isGone(filepath.Join(folder.Path(), gitIgnore)) {
		t.Error("the old folder stays, or the new one is not hidden from git")
	}
}

func TestVerifyFindsDamage(t *testing.T) {
	b, err := write(t, NewFolder(t.TempDir(), shop, ""), "rows", nil)
	check(t, errors.Join(err, Verify(t.Context(), b)))
	for text, want := range map[string]string{"row": "it has 3 bytes", "raws": "checksum"} {
		check(t, os.WriteFile(b.Path, []byte(text), 0o600))
		if err := Verify(t.Context(), b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestADescriptionOfVersion1Opens(t *testing.T) {
	const stored = `{"version": 1, "app": "shop", "environment": "prod", "namespace": "shop", "name": "db", "in": "sts/db",
		"dump": "dump", "restore": "load", "reason": "release", "release": 8, "after": 7, "time": "2026-03-01T02:00:00Z",
		"host": "laptop", "path": "/old/db.dump", "size": 4, "checksum": "%s"}`
	path, sum := filepath.Join(t.TempDir(), "db.dump"), digest.FromString("rows")
	check(t, os.WriteFile(path+".json", fmt.Appendf(nil, stored, sum), 0o600))
	want := Description{1, "shop", "prod", "shop", release.Backup{
		Source: db, Reason: release.BeforeRelease, Release: 8, After: 7, Time: time.Date(2026, 3, 1, 2, 0, 0, 0,
			time.UTC),
		Host: "laptop", Path: path, Size: 4, Checksum: sum,
	}}
	if got, err := Describe(path); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for text, want := range map[string]string{`{"version": 2, "name": []}`: "upgrade shipit", `{}`: "lacks",
		``: "unexpected end"} {
		check(t, os.WriteFile(path+".json", []byte(text), 0o600))
		if _, err := Describe(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestRemoveDeletesOnlyTheBackupThatWasRecorded(t *testing.T) {
	folder := NewFolder(t.TempDir(), shop, "")
	b, err := write(t, folder, "rows", nil)
	check(t, err)
	other := b
	other.Checksum = digest.FromString("other")
	if removed, err := folder.Remove(other); removed || err != nil {
		t.Errorf("another file at the recorded path: %t, %v", removed, err)
	}
	b.Path = filepath.Join("/another/mount", filepath.Base(b.Path))
	removed, err := folder.Remove(b)
	if left, _ := os.ReadDir(folder.Path()); !removed || err != nil || len(left) > 0 {
		t.Errorf("got %t, %v, and %v is left", removed, err, left)
	}
}

// historyOf makes a release of each word. Its letters are: b, a backup ahead of it; m, one by hand; r, one before a
// restore; x, a missed one; u, no backups in deploy.yaml; h, its backups are of partly restored data.
func historyOf(words string) (history release.History) {
	reasons := map[rune]release.Reason{'b': release.BeforeRelease, 'm': release.ByHand, 'r': release.BeforeRestore}
	for i, word := range strings.Fields(words) {
		record := &release.Record{Number: i + 1}
		for _, letter := range word {
			b := release.Backup{Source: db, Reason: reasons[letter], Path: fmt.Sprintf("%c%d", letter, i+1)}
			b.Checksum, b.HalfRestored = digest.FromString(b.Path), strings.Contains(word, "h")
			if letter == 'b' {
				b.Release = record.Number
			}
			if b.Reason != "" {
				record.Backups = append(record.Backups, b)
			}
		}
		if strings.Contains(word, "x") {
			record.Missed = []string{db.Name}
		}
		if !strings.Contains(word, "u") {
			record.Sources = []release.Source{db}
		}
		history = append(history, record)
	}
	return history
}

func paths(backups []release.Backup) string {
	var names []string
	for _, b := range backups {
		names = append(names, b.Path)
	}
	return strings.Join(names, " ")
}

func TestWhichBackupARollbackRestores(t *testing.T) {
	for words, want := range map[string]string{
		"b b b":  "b2",
		"- -m b": "b3",
		"bm -":   "",
		"u b":    "b2",
		"- x b":  "release 2 was deployed with no backup",
		"- x":    "release 2 was deployed with no backup",
		"- b x":  "b2",
		"- u b":  "release 2 was deployed with no backup",
		"- bh":   "only partly restored",
	} {
		first, err := Replaced(historyOf(words), 1, anySource)
		if err == nil && paths(first) != want || err != nil && (len(want) < 3 || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %q, %v, want %q", words, paths(first), err, want)
		}
	}
}

func TestASourceThatCameLaterDoesNotBlockARollback(t *testing.T) {
	first, err := Replaced(historyOf("- u x b"), 1, func(release.Source) bool { return false })
	if len(first) > 0 || err != nil {
		t.Errorf("got %q, %v", paths(first), err)
	}
}

func TestASecondRestoreDoesNotUndoTheFirst(t *testing.T) {
	if got := paths(Newest(historyOf("b bmr bh").Backups())); got != "m2" {
		t.Errorf("the newest is %q", got)
	}
}

func TestWhichBackupsExpire(t *testing.T) {
	for _, test := range []struct {
		words, want string
		kept        []int
	}{
		{"bmr b b b", "b1 b2", []int{3, 4}},
		{"- - b b b", "b4", []int{1, 5}},
		{"b b - -", "b1", []int{4}},
	} {
		history := historyOf(test.words)
		kept := slices.DeleteFunc(slices.Clone(history), func(r *release.Record) bool { return !slices.Contains(test.kept, r.Number) })
		if got := paths(Expired(history, kept)); got != test.want {
			t.Errorf("%s, keeping %v: got %q, want %q", test.words, test.kept, got, test.want)
		}
		history.Last().Restoring = &release.Restore{Backups: Expired(history, kept)}
		if got := paths(Expired(history, kept)); got != "" {
			t.Errorf("%s: %s expires while it is being restored", test.words, got)
		}
	}
}

func TestTheRestoreCommandSuitsTheDump(t *testing.T) {
	objects := []manifest.Ref{
		manifest.NewRef(manifest.StatefulSet.WithVersion("v1"), "shop", "db"),
		manifest.NewRef(manifest.StatefulSet.WithVersion("v1"), "shop", "db16"),
	}
	for today, want := range map[release.Source]string{
		{Name: "db", In: "sts/db", Dump: "dump", Restore: "corrected"}:    "db corrected",
		{Name: "db", In: "sts/db16", Dump: "dump -z", Restore: "load -z"}: "db16 load",
		{Name: "db", In: "sts/absent", Dump: "dump", Restore: "other"}:    "db load",
		{Name: "files", In: "sts/db16", Dump: "dump", Restore: "other"}:   "db load",
	} {
		into, err := Destination(release.Backup{Source: db}, []release.Source{today}, objects)
		if got := into.Workload.Name + " " + into.Restore; got != want || err != nil {
			t.Errorf("%v: got %q, %v, want %q", today, got, err, want)
		}
	}
}
