package inputs

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/continuity/sysx"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

// walker hashes one selection. Like BuildKit's own cache key, the hash has names, modes, content,
// links and attributes, and no times or owners. BuildKit's walker takes several times as long.
type walker struct {
	*Tree
	request Request
	began   time.Time
	known   map[string]*sum // the stat cache as it was
	reader  reader
	stamps  hash.Hash64
	line    []byte
}

// walk fills in the tree, and appends the records of the new stat cache.
func (w *walker) walk(ctx context.Context, records []byte) ([]byte, error) {
	_, err := w.folder(ctx, "", match{})
	files := w.reader.wait()
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		if f.err == nil {
			w.Entries[f.entry].Sum = f.sum
			w.Read++
		} else if unlessGone(f.err) != nil {
			return nil, f.err
		} else {
			w.Entries[f.entry] = Entry{}
		}
	}
	w.Entries = slices.DeleteFunc(w.Entries, func(e Entry) bool { return e.Path == "" })
	out := sha256.New()
	for _, e := range w.Entries {
		w.line = append(append(w.line[:0], e.Path...), 0)
		out.Write(append(binary.BigEndian.AppendUint32(w.line, e.Mode), e.Sum[:]...))
		if e.Stamp != (Stamp{}) && e.Stamp.Settled(w.began) {
			records = append(appendKey(records, e.Path, e.Stamp), e.Sum[:]...)
		}
	}
	w.Sum, w.Stamps = digest.NewDigest(digest.SHA256, out), w.stamps.Sum64()
	return records, nil
}

// folder hashes what is taken from a folder, and reports whether anything was.
func (w *walker) folder(ctx context.Context, rel string, m match) (found bool, err error) {
	dir, err := os.Open(filepath.Join(w.root, rel))
	if err != nil {
		if !m.taken() && rel != "" && errors.Is(err, fs.ErrPermission) {
			return false, nil // BuildKit skips an unreadable folder too
		}
		return false, unlessGone(err)
	}
	defer func() { _ = dir.Close() }()
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return false, unlessGone(err)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	w.Dirs = append(w.Dirs, dir.Name())
	if info, err := dir.Stat(); err == nil && rel != "" {
		w.FolderModes[rel] = fmt.Sprintf("%o %x", info.Mode(), withAttributes(sum{}, dir.Name()))
	}
	fd := int(dir.Fd())
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		child := path.Join(rel, entry.Name())
		if w.omit.Has(child) {
			continue
		}
		if entry.Name() == ".git" && w.noteRepository(child, entry) {
			found = true
			continue
		}
		cm := w.step(child, m)
		taken := cm.taken()
		if entry.IsDir() && w.enters(child, cm) {
			inside, err := w.folder(ctx, child, cm)
			if err != nil {
				return false, err
			}
			found = found || inside
			taken = taken || inside && (cm.wanted || w.parents)
		}
		if taken {
			found = true
			if err := unlessGone(w.entry(ctx, fd, entry.Name(), child)); err != nil {
				return false, err
			}
		}
	}
	return found, nil
}

// noteRepository records a .git that is taken as a repository, and reports whether it is to be left
// out of the hash. One whose objects are not taken, as with COPY .git/HEAD, is ordinary files.
func (w *walker) noteRepository(rel string, entry fs.DirEntry) bool {
	if slices.Contains(w.request.Plain, rel) || !w.Takes(rel+"/objects") {
		return false
	}
	if !entry.IsDir() && rel != ".git" {
		w.GitFiles = append(w.GitFiles, rel)
		return false
	}
	w.Repositories = append(w.Repositories, rel)
	return true
}

// unlessGone ignores the error for a file that was removed while its folder was being read.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

func (w *walker) entry(ctx context.Context, dir int, name, rel string) (err error) {
	var st unix.Stat_t
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return &fs.PathError{Op: "stat", Path: filepath.Join(w.root, rel), Err: err}
	}
	var content sum
	var stamp Stamp
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		if data, ok := w.request.Replace[rel]; ok {
			content = withAttributes(sha256.Sum256(data), filepath.Join(w.root, rel))
		} else {
			stamp = StampOf(&st)
			content = w.file(ctx, rel, stamp)
		}
	case unix.S_IFLNK:
		var target string
		target, err = os.Readlink(filepath.Join(w.root, rel))
		content = sha256.Sum256([]byte(target))
		st.Mode = unix.S_IFLNK // its permissions mean nothing, and differ between systems
	case unix.S_IFDIR:
		content = withAttributes(sum{}, filepath.Join(w.root, rel))
	}
	if err != nil {
		return err
	}
	mode := uint32(st.Mode) //nolint:unconvert // 16 bits on macOS
	w.Entries = append(w.Entries, Entry{Path: rel, Mode: mode, Sum: content, Stamp: stamp})
	return nil
}

// file returns the next entry's hash if its stamp is in the stat cache. Otherwise it has the file read.
func (w *walker) file(ctx context.Context, rel string, stamp Stamp) sum {
	w.line = appendKey(w.line[:0], rel, stamp)
	w.stamps.Write(w.line)
	if known := w.known[string(w.line)]; known != nil {
		return *known
	}
	w.reader.start(ctx, len(w.Entries), filepath.Join(w.root, rel))
	return sum{}
}

// withAttributes adds to a hash the extended attributes that BuildKit counts.
func withAttributes(content sum, path string) sum {
	names, _ := sysx.LListxattr(path)
	slices.Sort(names)
	for _, name := range names {
		local := strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "system.") || strings.HasPrefix(name, "com.apple.")
		if local && name != "security.capability" {
			continue
		}
		if data, err := sysx.LGetxattr(path, name); err == nil {
			content = sha256.Sum256(fmt.Appendf(nil, "%x %q %q", content, name, data))
		}
	}
	return content
}
