package config

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/project/dotenv"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// MaxSecretSize is all that a Kubernetes Secret can hold.
const MaxSecretSize = dotenv.MaxSize

// secretFile is a file's content, decrypted if SOPS has encrypted it.
type secretFile struct {
	content   []byte
	encrypted *sops.File // also with an error of sops
}

func readSecretFile(ctx context.Context, path string) (file secretFile, err error) {
	const encryptedSize = 4 * MaxSecretSize // ciphertext is longer
	file.content, err = textfile.ReadBytes(path, encryptedSize)
	if errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err != nil {
		return file, readError(path, err)
	}
	if file.encrypted = sops.Recognize(path, file.content); file.encrypted != nil {
		plain, err := file.encrypted.Decrypt(ctx)
		file.content = plain.Content
		if err != nil {
			return file, err
		}
	}
	if len(file.content) > MaxSecretSize {
		return file, &Error{File: path, Msg: fmt.Sprintf("the file is larger than the limit of %d KiB", MaxSecretSize>>10)}
	}
	return file, nil
}

func readKeyFile(ctx context.Context, path string) (string, error) {
	file, err := readSecretFile(ctx, path)
	return string(file.content), err
}

// noKeyError is nil unless err says that this machine cannot decrypt a file. A preview needs no sops either.
func noKeyError(ctx context.Context, path string, err error) *sops.NoKeyError {
	if sops.IsPreview(ctx) && sops.Unavailable(err) {
		return &sops.NoKeyError{Path: path}
	}
	noKey, _ := errors.AsType[*sops.NoKeyError](err)
	return noKey
}

// envFile is the zero value for a Secret that names none.
type envFile struct {
	dotenv.File
	absent bool
	noKey  *sops.NoKeyError
	names  []string // with noKey; nil if they are encrypted too
}

func readEnvFile(ctx context.Context, path string) (envFile, error) {
	if path == "" {
		return envFile{}, nil
	}
	file, err := readSecretFile(ctx, path)
	if noKey := noKeyError(ctx, path, err); noKey != nil {
		return envFile{noKey: noKey, names: file.encrypted.Names()}, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return envFile{absent: true}, nil
	}
	if err != nil {
		return envFile{}, err
	}
	parse := dotenv.Parse
	if file.encrypted != nil {
		switch file.encrypted.Format {
		case sops.Dotenv:
			parse = dotenv.ParseDecrypted
		case sops.YAML, sops.JSON:
			parse = parseMapping
		}
	}
	var parsed dotenv.File
	text, err := textfile.Decode(file.content)
	if err == nil {
		parsed, err = parse(text)
	}
	if err != nil {
		return envFile{}, readError(path, err)
	}
	return envFile{File: parsed}, nil
}

// parseMapping reads what `sops exec-env` takes besides dotenv files: YAML or JSON with a value for each name.
func parseMapping(text string) (file dotenv.File, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "\n\t", "\n "))) // sops indents JSON with tabs
	if decoder.Decode(&file.Values) != nil || !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return file, &textfile.Error{Msg: "an envFile in YAML or JSON must be one mapping from names to single values\n  list a manifest in the overlay, and a whole file as keys: {NAME: {file: PATH}}"}
	}
	return file, nil
}

// TrimLineEnd drops the line break after a single line of text. Several lines, such as a PEM key, and binary data need theirs.
func TrimLineEnd(value string) string {
	line := strings.TrimSuffix(value, "\n")
	if line == value || strings.ContainsAny(line, "\n\x00") || !utf8.ValidString(line) {
		return value
	}
	return strings.TrimSuffix(line, "\r")
}
