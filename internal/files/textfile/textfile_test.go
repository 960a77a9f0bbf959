package textfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"
)

func encode(order binary.AppendByteOrder, text string) []byte {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestDecode(t *testing.T) {
	const want = "a: é😀\r\nb\n"
	const marked = "\ufeff" + want
	for _, data := range [][]byte{[]byte(want), []byte(marked), encode(binary.LittleEndian, marked), encode(binary.BigEndian, marked)} {
		if got, err := Decode(data); got != want || err != nil {
			t.Errorf("Decode(%q) = %q, %v", data, got, err)
		}
	}
	_, err := Decode([]byte("a\ncaf\xe9\n"))
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Line != 2 {
		t.Errorf("Latin-1 gave %v", err)
	}
}

func TestOnlySmallRegularFilesAreRead(t *testing.T) {
	dir := t.TempDir()
	exact, huge, pipe := filepath.Join(dir, "exact"), filepath.Join(dir, "huge"), filepath.Join(dir, "pipe")
	err := errors.Join(os.WriteFile(exact, make([]byte, 1024), 0o600), os.WriteFile(huge, nil, 0o600),
		os.Truncate(huge, 4<<30), syscall.Mkfifo(pipe, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	if data, err := ReadBytes(exact, 1024); len(data) != 1024 || err != nil {
		t.Errorf("a file at the limit gave %d bytes, %v", len(data), err)
	}
	for path, says := range map[string]string{huge: "limit of 1 KiB", pipe: "named pipe"} {
		_, err := ReadBytes(path, 1024)
		if _, refused := errors.AsType[*Error](err); !refused || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s gave %v", path, err)
		}
	}
	if _, err := ReadBytes(filepath.Join(dir, "absent"), 1024); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestCheckAliases(t *testing.T) {
	doubling := func(first string, lines int) string {
		text := "a0: &a0 " + first + "\n"
		for i := 1; i <= lines; i++ {
			text += fmt.Sprintf("a%d: &a%d [*a%d, *a%[3]d]\n", i, i, i-1)
		}
		return text
	}
	for name, c := range map[string]struct {
		text    string
		refused bool
	}{
		"ordinary aliases":     {doubling("x", 8), false},
		"a shell script":       {"run: make && rm *.o\n", false},
		"invalid YAML":         {"a: &a [*b\n", false},
		"many values":          {doubling("x", 40), true},
		"much text":            {doubling(strings.Repeat("x", 1<<20), 6), true},
		"in a second document": {"a: 1\n---\n" + doubling("x", 40), true},
		"in an inline patch":   {"patch: |\n  " + strings.ReplaceAll(doubling("x", 40), "\n", "\n  "), true},
		"a cycle":              {"a: &a [*a]\n", true},
	} {
		if err := CheckAliases([]byte(c.text)); (err != nil) != c.refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
