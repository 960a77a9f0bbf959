package filesync

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	// whiteout is the prefix of a layer's entry that deletes the file with the rest of the name.
	whiteout = ".wh."
	// draft is the name under which a file is written, so that no program reads half of it.
	draft = ".shipit-sync"
)

// write is one change to a container.
type write struct {
	*file
	place
}

// writesOf returns a write for each place of each file. A folder comes before its content.
func writesOf(files []*file) (writes []write) {
	deleted := map[string]bool{}
	for _, f := range files {
		for _, p := range f.places {
			writes, deleted[p.path] = append(writes, write{f, p}), f.deleted
		}
	}
	// A whiteout in a folder that has just been deleted would create that folder again.
	writes = slices.DeleteFunc(writes, func(w write) bool { return w.deleted && deleted[path.Dir(w.path)] })
	slices.SortStableFunc(writes, func(a, b write) int { return cmp.Compare(a.path, b.path) })
	return writes
}

type archive struct {
	bytes.Buffer
	writer *tar.Writer
	err    error
}

func (a *archive) add(header tar.Header, data []byte) {
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.Buffer)
	}
	header.Name, header.Size = strings.TrimPrefix(header.Name, "/"), int64(len(data))
	header.ModTime, header.Format = time.Now(), tar.FormatPAX
	if a.err = cmp.Or(a.err, a.writer.WriteHeader(&header)); a.err == nil {
		_, a.err = a.writer.Write(data)
	}
}

func (a *archive) finish() ([]byte, error) {
	if a.writer == nil {
		return nil, nil
	}
	err := cmp.Or(a.err, a.writer.Close())
	return a.Bytes(), err
}

func (w write) header(kind byte, name, link string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: int64(w.mode), Uid: w.uid, Gid: w.gid, PAXRecords: w.xattrs}
}

// layer packs the writes for containerd. A layer cannot rename, so a file is written aside and then linked into place.
func layer(writes []write) ([]byte, error) {
	var a archive
	for _, w := range writes {
		switch {
		case w.deleted:
			a.add(tar.Header{Typeflag: tar.TypeReg, Name: path.Join(path.Dir(w.path), whiteout+path.Base(w.path))}, nil)
		case w.Mode.IsDir():
			a.add(w.header(tar.TypeDir, w.path, ""), nil)
		case w.Mode&fs.ModeSymlink != 0:
			a.add(w.header(tar.TypeSymlink, w.path, string(w.data)), nil)
		default:
			a.add(w.header(tar.TypeReg, draft, ""), w.data)
			a.add(w.header(tar.TypeLink, w.path, draft), nil)
		}
	}
	a.add(tar.Header{Typeflag: tar.TypeReg, Name: whiteout + draft}, nil)
	return a.finish()
}

// tarScript packs the writes for a container's own sh and tar. The script unpacks the archive from its standard input.
func tarScript(writes []write) (script string, input []byte, err error) {
	var a archive
	var before, after strings.Builder
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	for _, w := range writes {
		aside := path.Join(path.Dir(w.path), draft+"-"+path.Base(w.path))
		switch {
		case w.deleted && w.Mode.IsDir():
			before.WriteString("rm -rf " + quote(w.path) + "\n")
		case w.deleted:
			after.WriteString("rm -f " + quote(w.path) + "\n")
		case w.Mode.IsDir():
			a.add(w.header(tar.TypeDir, w.path, ""), nil)
		case w.Mode&fs.ModeSymlink != 0:
			a.add(w.header(tar.TypeSymlink, w.path, string(w.data)), nil)
		default:
			a.add(w.header(tar.TypeReg, aside, ""), w.data)
			after.WriteString("mv -f " + quote(aside) + " " + quote(w.path) + "\n")
		}
	}
	input, err = a.finish()
	if input != nil {
		script = "tar -xpf - -C /\n"
	}
	return before.String() + script + after.String(), input, err
}
