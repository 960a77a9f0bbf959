// Package textfile reads the files that users write, within limits.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the limit for a manifest, a values file and any other file that has no limit of its own.
const MaxSize = 32 << 20

// Error says why a file is refused. It never quotes the file's content.
type Error struct {
	Line int // 0 when the error is about the whole file
	Msg  string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Msg
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Msg)
}

// Decode returns the text of UTF-8, or of UTF-16 that starts with a byte-order mark. Line ends stay as they are.
func Decode(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return "", &Error{Line: 1 + bytes.Count(text, []byte("\n")), Msg: "this line is not UTF-8 text\n  save the file as UTF-8"}
	}
	return string(text), nil
}

// Read is ReadBytes followed by Decode.
func Read(path string, limit int) (string, error) {
	data, err := ReadBytes(path, limit)
	if err != nil {
		return "", err
	}
	return Decode(data)
}

// ReadBytes is os.ReadFile for a regular file of at most limit bytes. It refuses a larger file, a named pipe,
// a device or a socket without opening it, with an *fs.PathError that wraps an *Error.
func ReadBytes(path string, limit int) ([]byte, error) {
	refuse := func(err error) ([]byte, error) { return nil, &fs.PathError{Op: "read", Path: path, Err: err} }
	tooLarge := &Error{Msg: "the file is larger than the limit of " + size(limit)}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return refuse(syscall.EISDIR)
	case !info.Mode().IsRegular():
		return refuse(&Error{Msg: "this is a named pipe, a device or a socket\n  put the content in a regular file"})
	case info.Size() > int64(limit):
		return refuse(tooLarge)
	}
	// The file may have been replaced by a pipe, or have grown, since the check.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return refuse(tooLarge)
	}
	return data, err
}

func size(bytes int) string {
	if bytes%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", bytes>>10)
}
