package filesync

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// opaque is the entry of a layer that hides what lower layers have in its folder.
const opaque = whiteout + whiteout + ".opq"

var errKindChanged = errors.New("a file has become a folder, or a folder a file")

// entry is what a layer has at one path.
type entry struct {
	attributes
	xattrs map[string]string
	size   int64
	// holder is the path that has the content in the layer. It is another one for a hard link.
	holder string
	// implied says that the layer only has something below this folder.
	implied bool
}

// attributes leave out the times, which every build changes.
type attributes struct {
	kind     byte
	mode     int64
	uid, gid int
	sum      [sha256.Size]byte
	target   string
}

type layerIndex struct {
	entries  map[string]entry
	children map[string][]string // by folder
	// hides has the paths that the layer deletes. One that ends in a slash stands for all that is in a folder.
	hides map[string]bool
}

// layerReader reads a layer only when it must, since those of a base image are large and seldom matter.
type layerReader struct {
	from    content.Provider
	indexes map[digest.Digest]*layerIndex
}

func (r layerReader) index(ctx context.Context, layer nodeimage.Layer) (*layerIndex, error) {
	if known := r.indexes[layer.DiffID]; known != nil {
		return known, nil
	}
	index := &layerIndex{entries: map[string]entry{}, children: map[string][]string{}, hides: map[string]bool{}}
	buffer := make([]byte, 128<<10)
	err := readLayer(ctx, r.from, layer.Blob, func(name string, header *tar.Header, data io.Reader) error {
		folder, base := path.Split(name)
		for dir := path.Dir(name); dir != "/" && index.entries[dir].kind == 0; dir = path.Dir(dir) {
			index.entries[dir] = entry{attributes: attributes{kind: tar.TypeDir}, implied: true}
		}
		switch deleted, isWhiteout := strings.CutPrefix(base, whiteout); {
		case base == opaque:
			index.hides[folder] = true
		case isWhiteout:
			index.hides[folder+deleted] = true
		case header.Typeflag == tar.TypeLink:
			index.entries[name] = index.entries[path.Join("/", header.Linkname)]
		case name != "/":
			sum := sha256.New()
			if _, err := io.CopyBuffer(sum, data, buffer); err != nil {
				return err
			}
			maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool { return !strings.HasPrefix(key, "SCHILY.xattr.") })
			index.entries[name] = entry{
				attributes: attributes{header.Typeflag, header.Mode & 0o7777, header.Uid, header.Gid, [sha256.Size]byte(sum.Sum(nil)), header.Linkname},
				xattrs:     header.PAXRecords, size: header.Size, holder: name,
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for name := range index.entries {
		index.children[path.Dir(name)] = append(index.children[path.Dir(name)], name)
	}
	r.indexes[layer.DiffID] = index
	return index, nil
}

// found is an image's entry for a path, with the number of the layer that has it.
type found struct {
	entry
	layer int
	// behindLink says that there is no entry because one of the path's folders is a link.
	behindLink bool
}

// find returns nil if the layers have nothing at a path.
func (r layerReader) find(ctx context.Context, layers []nodeimage.Layer, name string) (*found, error) {
	for n, layer := range slices.Backward(layers) {
		index, err := r.index(ctx, layer)
		if err != nil {
			return nil, err
		}
		if e, ok := index.entries[name]; ok {
			return &found{entry: e, layer: n}, nil
		}
		for below := name; below != "/"; below = path.Dir(below) {
			folder, _ := path.Split(below)
			above, ok := index.entries[below]
			if above.kind == tar.TypeSymlink {
				return &found{behindLink: true}, nil
			}
			if index.hides[below] || index.hides[folder] || ok && above.kind != tar.TypeDir {
				return nil, nil
			}
		}
	}
	return nil, nil
}

// candidates lists the paths at which two images may differ, if their first shared layers are the same.
func (r layerReader) candidates(ctx context.Context, before, after []nodeimage.Layer, shared int) (map[string]bool, error) {
	paths, hides := map[string]bool{}, [2]map[string]bool{{}, {}}
	for side, layers := range [][]nodeimage.Layer{before, after} {
		for _, layer := range layers[shared:] {
			index, err := r.index(ctx, layer)
			if err != nil {
				return nil, err
			}
			maps.Copy(hides[side], index.hides)
			for name := range index.entries {
				paths[name] = true
			}
		}
	}
	for n := 0; n < shared && !maps.Equal(hides[0], hides[1]); n++ {
		index, err := r.index(ctx, after[n])
		if err != nil {
			return nil, err
		}
		for name := range index.entries {
			for below := name; below != "/"; below = path.Dir(below) {
				if folder, _ := path.Split(below); hides[0][below] != hides[1][below] || hides[0][folder] != hides[1][folder] {
					paths[name] = true
				}
			}
		}
	}
	return paths, nil
}

// difference returns the writes that turn one image's files into another's, by their paths. edited has what has been
// written over the first image since, and at most limit bytes are read.
func (r layerReader) difference(
	ctx context.Context, before, after []nodeimage.Layer, edited map[string]*file, limit int64,
) (map[string]*file, error) {
	shared := 0
	for shared < min(len(before), len(after)) && before[shared].DiffID == after[shared].DiffID {
		shared++
	}
	paths, err := r.candidates(ctx, before, after, shared)
	if err != nil {
		return nil, err
	}
	for name := range edited {
		paths[name] = true
	}
	files, unread := map[string]*file{}, map[int]map[string][]*file{}
	for name := range paths {
		f, now, err := r.compare(ctx, before, after, shared, name, edited[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		} else if f == nil {
			continue
		}
		files[name] = f
		if now == nil || now.size == 0 {
			continue
		}
		if limit -= now.size; limit < 0 {
			return nil, errBuiltTooLarge
		}
		if unread[now.layer] == nil {
			unread[now.layer] = map[string][]*file{}
		}
		unread[now.layer][now.holder] = append(unread[now.layer][now.holder], f)
	}
	for n, holders := range unread {
		if err := r.fill(ctx, after[n], holders); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// compare returns the write for one path, without its content, and the new image's entry. Either may be nil.
func (r layerReader) compare(
	ctx context.Context, before, after []nodeimage.Layer, shared int, name string, edited *file,
) (*file, *found, error) {
	now, err := r.find(ctx, after, name)
	if err != nil {
		return nil, nil, err
	}
	// Writing a new layer's file needlessly costs less than looking for it in the base image.
	if now != nil && now.layer >= shared {
		before = before[shared:]
	}
	was, err := r.find(ctx, before, name)
	if edited != nil {
		was = &found{entry: entry{implied: true}} // equal to nothing
		if edited.Mode.IsDir() {
			was.kind = tar.TypeDir
		}
	}
	f := &file{places: []place{{path: name}}}
	switch {
	case err != nil || now == nil && was == nil || now != nil && now.implied:
		return nil, nil, err
	case now != nil && now.behindLink || was != nil && was.behindLink:
		return nil, nil, errors.New("one of its folders is a link")
	case now == nil:
		f.deleted = true
		if was.kind == tar.TypeDir {
			f.Mode = fs.ModeDir
		}
		return f, nil, nil
	case was != nil && !was.implied && was.attributes == now.attributes && maps.Equal(was.xattrs, now.xattrs):
		return nil, nil, nil
	case was != nil && (was.kind == tar.TypeDir) != (now.kind == tar.TypeDir):
		return nil, nil, errKindChanged
	case now.kind == tar.TypeDir:
		f.Mode = fs.ModeDir
	case now.kind == tar.TypeSymlink:
		f.Mode, f.data = fs.ModeSymlink, []byte(now.target)
	case now.kind != tar.TypeReg:
		return nil, nil, errors.New("it is not an ordinary file")
	}
	f.places[0] = place{path: name, mode: fs.FileMode(now.mode), uid: now.uid, gid: now.gid, xattrs: now.xattrs}
	return f, now, nil
}

// fill reads the content of files, which are listed by the path that holds it in the layer.
func (r layerReader) fill(ctx context.Context, layer nodeimage.Layer, files map[string][]*file) error {
	return readLayer(ctx, r.from, layer.Blob, func(name string, header *tar.Header, from io.Reader) error {
		if len(files[name]) == 0 {
			return nil
		}
		data := make([]byte, header.Size)
		_, err := io.ReadFull(from, data)
		for _, f := range files[name] {
			f.data = data
		}
		return err
	})
}
