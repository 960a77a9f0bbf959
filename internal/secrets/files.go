package secrets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/secrets/dotenv"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

const (
	// maxSize is all that a Kubernetes Secret can hold.
	maxSize = dotenv.MaxSize
	// maxEncryptedSize allows for ciphertext being longer than its plain text.
	maxEncryptedSize = 4 * maxSize
)

// secretFile is a file of `secrets:`.
type secretFile struct {
	content   []byte           // decrypted
	encrypted *sops.File       // nil for a plain file
	noKey     *sops.NoKeyError // set if this machine cannot decrypt the file, which then has no content
}

func (r Reader) readFile(ctx context.Context, path string) (file secretFile, err error) {
	file.content, err = textfile.ReadBytes(path, maxEncryptedSize)
	if errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err != nil {
		return file, config.FileError(path, err)
	}
	file.encrypted = sops.Recognize(path, file.content)
	if file.encrypted != nil {
		plain, err := r.decrypt(ctx, file.encrypted)
		file.content = plain.Content
		// A preview does without the sops program too.
		if _, noKey := errors.AsType[*sops.NoKeyError](err); noKey || r.preview && Unavailable(err) {
			file.noKey = &sops.NoKeyError{Path: path}
		} else if err != nil {
			return file, err
		}
	}
	if len(file.content) > maxSize {
		return file, config.FileError(path, fmt.Errorf("the file is larger than the limit of %d MiB", maxSize>>20))
	}
	return file, nil
}

// envFile is the zero value for a Secret that names none.
type envFile struct {
	secretFile
	dotenv.File
	absent bool
	names  []string // the variables of an encrypted file; nil if their names are encrypted too
}

func (r Reader) readEnvFile(ctx context.Context, path string) (file envFile, err error) {
	if path == "" {
		return file, nil
	}
	file.secretFile, err = r.readFile(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return envFile{absent: true}, nil
	}
	if err != nil {
		return envFile{}, err
	}
	parse := dotenv.Parse
	if file.encrypted != nil {
		file.names = file.encrypted.Names()
		switch file.encrypted.Format {
		case sops.Dotenv:
			parse = dotenv.ParseDecrypted
		case sops.YAML, sops.JSON:
			parse = parseMapping
		}
	}
	if file.noKey != nil {
		return file, nil
	}
	text, err := textfile.Decode(file.content)
	if err == nil {
		file.File, err = parse(text)
	}
	if err != nil {
		return envFile{}, config.FileError(path, err)
	}
	return file, nil
}

// parseMapping reads what `sops exec-env` takes besides dotenv files: YAML or JSON with a value for each name.
func parseMapping(text string) (file dotenv.File, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "\n\t", "\n "))) // sops indents JSON with tabs
	if decoder.Decode(&file.Values) != nil || !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return file, errors.New("an envFile in YAML or JSON must be one mapping from names to single values\n" +
			"  list a manifest in the overlay, and a whole file as keys: {NAME: {file: PATH}}")
	}
	return file, nil
}

// BuildSecret returns the decrypted content of a build secret's file, and masks it. It returns nil for a file
// that is not encrypted or cannot be read, which BuildKit then reads itself.
func (r Reader) BuildSecret(ctx context.Context, path string) (*string, error) {
	content, _ := textfile.ReadBytes(path, textfile.MaxSize)
	f := sops.Recognize(path, content)
	if f == nil {
		return nil, nil
	}
	plain, err := r.decrypt(ctx, f)
	if err != nil {
		return nil, err
	}
	value := string(plain.Content)
	r.memory().console.Mask(append(plain.Values, value)...)
	return &value, nil
}
