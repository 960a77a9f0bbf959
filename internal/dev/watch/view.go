package watch

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// View is the state of all that a deploy depends on, at one moment.
type View map[Key]Fact

// Fact is the state of one thing. The zero Fact stands for one that does not exist.
type Fact struct {
	// Sum changes with the content.
	Sum string
	// Stamp changes with any write, also of the same content.
	Stamp string
}

// Changed returns the sorted keys whose content differs from that in an earlier view.
func (v View) Changed(before View) []Key {
	return v.differences(before, func(a, b Fact) bool { return a.Sum != b.Sum })
}

// Written returns the sorted keys that have been written to since an earlier view, even with the same content.
func (v View) Written(before View) []Key {
	return v.differences(before, func(a, b Fact) bool { return a != b })
}

func (v View) differences(before View, differ func(a, b Fact) bool) (keys []Key) {
	for key, fact := range v {
		if differ(fact, before[key]) {
			keys = append(keys, key)
		}
	}
	for key, fact := range before {
		if _, present := v[key]; !present && differ(Fact{}, fact) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, compareKeys)
	return keys
}

// coarsestClock is how far apart two writes can be and still get the same modification time.
const coarsestClock = 2 * time.Second

// Files makes the facts of files, and reads one again only if it may have changed.
type Files struct{ settled map[string]Fact }

// Stamp returns the Fact.Stamp of a file or a folder, or "" if it does not exist.
func Stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return stampOf(info)
}

func stampOf(info os.FileInfo) string {
	return fmt.Sprint(info.Size(), info.Mode(), info.ModTime().UnixNano())
}

// Fact returns the state of a regular file, and the zero Fact for any other path.
func (f *Files) Fact(path string) Fact {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		delete(f.settled, path)
		return Fact{}
	}
	fact := Fact{Stamp: stampOf(info)}
	if known := f.settled[path]; known.Stamp == fact.Stamp {
		return known
	}
	settled := time.Since(info.ModTime()) > coarsestClock
	fact.Sum = sum(path, info.Mode())
	if f.settled == nil {
		f.settled = map[string]Fact{}
	}
	if settled {
		f.settled[path] = fact
	}
	return fact
}

func sum(path string, mode os.FileMode) string {
	file, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%x %s", hash.Sum(nil), mode)
}
