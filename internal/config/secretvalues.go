package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// SecretSources are where values come from, besides files.
type SecretSources struct {
	Lookup func(variable string) (string, bool)
	// Run returns a command's value, or ErrNotRun.
	Run func(command string) (string, error)
}

// ErrNotRun means that a command's value is not worth running it for.
var ErrNotRun = errors.New("its command was not run")

// MissingKeysError lists the keys of a Secret that have no value, or an empty one.
type MissingKeysError struct {
	// Keys is sorted. It is empty when all of a file is wanted and that gives nothing.
	Keys []string
	// FileAbsent is set when this machine has none of their sources: a file does not exist or cannot
	// be decrypted, a command was not run, or no file is named and the variables are unset.
	FileAbsent bool
	// Found is the keys that do have a value.
	Found map[string]string
	// NoKey is set when a file cannot be decrypted. If all of it is wanted, InFile has its names, where they show.
	NoKey  *sops.NoKeyError
	InFile []string

	file   string
	notes  []string // about variables
	others []string // about files and commands
}

// Reason says why the sources are absent.
func (e *MissingKeysError) Reason() string {
	if e.NoKey != nil {
		return "its values are encrypted and " + e.NoKey.Cause()
	}
	return "its values are not on this machine"
}

func (e *MissingKeysError) Error() string {
	file, keys := displayPath(e.file), strings.Join(e.notes, ", ")
	switch {
	case e.NoKey != nil && e.FileAbsent:
		return e.NoKey.Error()
	case len(e.Keys) == 0 && e.FileAbsent:
		return file + " does not exist\n  create it, with a NAME=value line for each key"
	case len(e.Keys) == 0:
		return file + " sets no variable\n  add a NAME=value line for each key"
	case len(e.notes) == 0:
		return fmt.Sprintf("no value for %s\n  give each key its source, or remove it from deploy.yaml", strings.Join(e.others, ", "))
	case e.file == "":
		return fmt.Sprintf("no value for %s\n  set it in the environment, or name an envFile", keys)
	case e.FileAbsent:
		return fmt.Sprintf("no value for %s, and %s does not exist\n  create that file, or set it in the environment", keys, file)
	}
	return fmt.Sprintf("no value for %s\n  set it in %s", keys, file)
}

// add notes a key with no value. absent says that its source is not on this machine.
func (e *MissingKeysError) add(name string, absent bool) {
	e.Keys, e.FileAbsent = append(e.Keys, name), e.FileAbsent && absent
}

// Values reads each key from its source. Listed keys with no value give a *MissingKeysError, and a
// malformed file an *Error. No error's text holds a value. When all of a file is taken, a blank
// value is an ordinary one.
func (s Secret) Values(ctx context.Context, sources SecretSources) (map[string]string, error) {
	if s.unknown != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownSource, s.unknown)
	}
	file, err := readEnvFile(ctx, s.EnvFile)
	if err != nil {
		return nil, err
	}
	missing := &MissingKeysError{FileAbsent: true, Found: map[string]string{}, file: s.EnvFile}
	keys := s.Keys
	if keys == nil {
		if len(file.Values) == 0 {
			missing.FileAbsent, missing.NoKey, missing.InFile = file.absent || file.noKey != nil, file.noKey, file.names
			return nil, missing
		}
		keys = map[string]SecretKey{}
		for name := range file.Values {
			keys[name] = SecretKey{From: name}
		}
	}
	for name, key := range sorted(keys) {
		if key.From != "" {
			s.readVariable(missing, name, key.From, file, sources)
		} else if err := readOther(ctx, missing, name, key, sources); err != nil {
			return nil, err
		}
		if err := checkDecrypted(ctx, name, missing.Found[name]); err != nil {
			return nil, err
		}
	}
	if len(missing.Keys) > 0 {
		return nil, missing
	}
	return missing.Found, nil
}

func (s Secret) readVariable(result *MissingKeysError, name, variable string, file envFile, sources SecretSources) {
	// The file would win over the environment, so that is no stand-in for it.
	if file.noKey != nil && (file.names == nil || slices.Contains(file.names, variable)) {
		result.NoKey = file.noKey
		result.add(name, true)
		return
	}
	value, defined := file.Values[variable]
	if value == "" {
		var exported bool
		value, exported = sources.Lookup(variable)
		defined = defined || exported
	}
	if value != "" || s.Keys == nil {
		result.Found[name] = value
		return
	}
	result.notes = append(result.notes, describeMissing(name, variable, defined, file.Values))
	result.add(name, file.absent || s.EnvFile == "" && !defined)
}

// readOther reads a key that is no variable.
func readOther(ctx context.Context, result *MissingKeysError, name string, key SecretKey, sources SecretSources) (err error) {
	value := key.Value
	if key.File != "" {
		value, err = readKeyFile(ctx, key.File)
	} else if key.Command != "" {
		value, err = sources.Run(key.Command)
	}
	noKey := noKeyError(ctx, key.File, err)
	switch {
	case noKey != nil:
		result.NoKey = noKey
	case errors.Is(err, ErrNotRun):
		result.others = append(result.others, fmt.Sprintf("%s (%v)", name, err))
	case key.File != "" && errors.Is(err, fs.ErrNotExist):
		result.others = append(result.others, fmt.Sprintf("%s (%s does not exist)", name, displayPath(key.File)))
	case err != nil:
		return fmt.Errorf("the key %s: %w", name, err)
	case value == "":
		result.others = append(result.others, fmt.Sprintf("%s (%s is empty)", name, displayPath(key.File)))
	default:
		result.Found[name] = value
		return nil
	}
	result.add(name, err != nil)
	return nil
}

// checkDecrypted lets a whole SOPS file through, as from `command: cat FILE`: a pod can decrypt that.
func checkDecrypted(ctx context.Context, name, value string) error {
	if sops.Recognize("", []byte(value)) != nil {
		sops.Warn(ctx, fmt.Sprintf("the key %s holds a SOPS file, which stays encrypted", name))
	} else if sops.HasCiphertext(value) {
		return fmt.Errorf("the value of %s is SOPS ciphertext, without the data that sops needs to decrypt it\n  use the whole encrypted file, with its sops lines", name)
	}
	return nil
}

// Warnings names the values that this Secret takes from its files as written, though their author
// may have meant them otherwise. No warning holds a value.
func (s Secret) Warnings(ctx context.Context) (warnings []string) {
	file, _ := readEnvFile(ctx, s.EnvFile) // Values reports the error
	sources := slices.Collect(maps.Values(s.Keys))
	for _, w := range file.Warnings {
		if s.Keys == nil || slices.Contains(sources, SecretKey{From: w.Name}) {
			warnings = append(warnings, fmt.Sprintf("%s:%d: %s %s", displayPath(s.EnvFile), w.Line, w.Name, w.Msg))
		}
	}
	for name, key := range sorted(s.Keys) {
		if key.File == "" {
			continue
		}
		value, _ := readKeyFile(ctx, key.File)
		if word := TrimLineEnd(value); word != value && word != "" && !strings.ContainsAny(word, " \t{") {
			warnings = append(warnings, fmt.Sprintf("%s ends in a line break, which is part of the value of %s\n"+
				"  if it is a password, remove the line break, or write `command: cat FILE`, which drops it", displayPath(key.File), name))
		}
	}
	return warnings
}

func describeMissing(name, variable string, defined bool, file map[string]string) string {
	if variable != name {
		name += " from " + variable
	}
	if defined {
		return name + " (it is empty)"
	}
	for other := range sorted(file) {
		if strings.EqualFold(other, variable) {
			return fmt.Sprintf("%s (the file has %s, in another letter case)", name, other)
		}
	}
	return name
}
