package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
)

var errCutShort = errors.New("it is cut short")

// files opens a file of an archive by its name there. The error for a missing one is fs.ErrNotExist.
type files func(name string) (io.ReadCloser, error)

func folderFiles(dir string) files {
	return func(name string) (io.ReadCloser, error) { return os.DirFS(dir).Open(name) }
}

// tarFiles reads the headers of a tar file, so that its members can then be read in any order.
func tarFiles(file *os.File) (files, error) {
	type member struct{ offset, size int64 }
	members, links := map[string]member{}, map[string]string{}
	for reader := tar.NewReader(file); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && len(members) == 0 && !startsLikeTar(file) {
			return nil, errors.New("it is no tar file")
		}
		if err != nil {
			return nil, explainEOF(err)
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, err := file.Seek(0, io.SeekCurrent) // the reader has no buffer
			if err != nil {
				return nil, err
			}
			members[name] = member{offset, header.Size}
		case tar.TypeSymlink: // Docker stores a repeated layer once
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		}
	}
	return func(name string) (io.ReadCloser, error) {
		m, found := members[name]
		if !found {
			m, found = members[links[name]]
		}
		if !found {
			return nil, fs.ErrNotExist
		}
		return io.NopCloser(io.NewSectionReader(file, m.offset, m.size)), nil
	}, nil
}

func startsLikeTar(file *os.File) bool {
	_, err := tar.NewReader(io.NewSectionReader(file, 0, 1<<20)).Next()
	return err == nil
}

func explainEOF(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	}
	return err
}

// openUncompressed opens a file. If it is compressed, the result is a temporary copy that is gone once it is closed.
func openUncompressed(name string) (*os.File, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	start := make([]byte, 16)
	n, _ := file.ReadAt(start, 0) // reading the archive reports an error
	if compression.DetectCompression(start[:n]) == compression.Uncompressed {
		return file, nil
	}
	defer func() { _ = file.Close() }()
	stream, err := compression.DecompressStream(file)
	if err != nil {
		return nil, explainEOF(err)
	}
	defer func() { _ = stream.Close() }()
	plain, err := os.CreateTemp(filepath.Dir(name), "unpacked")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(plain.Name()) // the open file keeps the content
	if _, err = io.Copy(plain, stream); err == nil {
		_, err = plain.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = plain.Close()
		return nil, fmt.Errorf("decompressing it: %w", explainEOF(err))
	}
	return plain, nil
}
