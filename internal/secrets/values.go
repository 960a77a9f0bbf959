package secrets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// MissingKeysError lists the keys of a Secret that have no value, or an empty one.
type MissingKeysError struct {
	// Keys is sorted. It is empty when the Secret takes all of a file, and the file gives nothing.
	Keys []string
	// SourcesAbsent is set when this machine has none of their sources: a file does not exist or cannot
	// be decrypted, a command was not run, or no file is named and the variables are unset.
	SourcesAbsent bool
	// InFile has the names in a file that the Secret takes all of, and that cannot be decrypted.
	InFile []string

	found  map[string]string // the keys that do have a value
	noKey  *sops.NoKeyError
	locked []source // the sources that cannot be decrypted

	envFile   string
	variables []string // describes the keys that come from variables
	others    []string // describes those that come from files and commands
}

// Reason says why the sources are absent.
func (e *MissingKeysError) Reason() string {
	if e.noKey != nil {
		return encryptedReason(e.noKey)
	}
	return "its values are not on this machine"
}

func (e *MissingKeysError) Error() string {
	file, keys := config.DisplayPath(e.envFile), strings.Join(e.variables, ", ")
	switch {
	case e.noKey != nil && e.SourcesAbsent:
		return e.noKey.Error()
	case len(e.Keys) == 0 && e.SourcesAbsent:
		return file + " does not exist\n  create it, with a NAME=value line for each key"
	case len(e.Keys) == 0:
		return file + " sets no variable\n  add a NAME=value line for each key"
	case len(e.variables) == 0:
		return fmt.Sprintf("no value for %s\n"+
			"  give each key its source, or remove it from deploy.yaml", strings.Join(e.others, ", "))
	case e.envFile == "":
		return fmt.Sprintf("no value for %s\n  set it in the environment, or name an envFile", keys)
	case e.SourcesAbsent:
		return fmt.Sprintf("no value for %s, and %s does not exist\n  create that file, or set it in the environment", keys, file)
	}
	return fmt.Sprintf("no value for %s\n  set it in %s", keys, file)
}

// reading is the state of reading one Secret. It is an error if a key is missing at the end.
type reading struct {
	MissingKeysError
	sources []source // all that are encrypted
}

// miss notes a key with no value. absent says that its source is not on this machine.
func (r *reading) miss(key string, absent bool) {
	r.Keys = append(r.Keys, key)
	r.SourcesAbsent = r.SourcesAbsent && absent
}

// use notes that a key comes from a file, if that is encrypted.
func (r *reading) use(file secretFile, key, variable string) {
	if file.encrypted == nil {
		return
	}
	s := sourceOf(file.encrypted, key, variable)
	r.sources = append(r.sources, s)
	if file.noKey != nil {
		r.noKey, r.locked = file.noKey, append(r.locked, s)
	}
}

// Values reads each key of one Secret of `secrets:` from its source. Without runCommands, a command's key has a
// value only if the command has run before. Listed keys with no value give a *MissingKeysError, and a malformed
// file gives a *config.Error. No error holds a value. When all of a file is taken, a value may be blank.
func (a App) Values(ctx context.Context, name string, runCommands bool) (map[string]string, error) {
	secret := a.config.Secrets[name]
	if err := secret.CheckKnown(); err != nil {
		return nil, err
	}
	file, err := a.readEnvFile(ctx, secret.EnvFile)
	if err != nil {
		return nil, err
	}
	r := &reading{MissingKeysError: MissingKeysError{SourcesAbsent: true, found: map[string]string{}, envFile: secret.EnvFile}}
	defer func() { a.sources.set(name, r.sources) }()
	keys := secret.Keys
	if keys == nil {
		r.use(file.secretFile, "", "")
		if len(file.Values) == 0 {
			r.SourcesAbsent, r.InFile = file.absent || file.noKey != nil, file.names
			return nil, &r.MissingKeysError
		}
		keys = map[string]config.SecretKey{}
		for variable := range file.Values {
			keys[variable] = config.SecretKey{From: variable}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if variable := keys[key].From; variable != "" {
			r.readVariable(secret, key, variable, file)
		} else if err := a.readOther(ctx, r, key, keys[key], runCommands); err != nil {
			return nil, fmt.Errorf("the key %s: %w", key, err)
		}
		if err := a.checkDecrypted(key, r.found[key]); err != nil {
			return nil, err
		}
	}
	if len(r.Keys) > 0 {
		return nil, &r.MissingKeysError
	}
	return r.found, nil
}

func (r *reading) readVariable(secret config.Secret, key, variable string, file envFile) {
	mayBeInFile := file.names == nil || slices.Contains(file.names, variable)
	if mayBeInFile && secret.Keys != nil {
		r.use(file.secretFile, key, variable)
	}
	// A value in the file would win over the environment, so the environment cannot stand in for the file.
	if mayBeInFile && file.noKey != nil {
		r.miss(key, true)
		return
	}
	value, defined := file.Values[variable]
	if value == "" {
		var exported bool
		value, exported = os.LookupEnv(variable)
		defined = defined || exported
	}
	if value != "" || secret.Keys == nil {
		r.found[key] = value
		return
	}
	r.variables = append(r.variables, describeMissing(key, variable, defined, file.Values))
	r.miss(key, file.absent || secret.EnvFile == "" && !defined)
}

// readOther reads a key whose source is a file, a command or a fixed value.
func (a App) readOther(ctx context.Context, r *reading, key string, from config.SecretKey, runCommands bool) (err error) {
	value := from.Value
	var file secretFile
	if from.File != "" {
		file, err = a.readFile(ctx, from.File)
		value = string(file.content)
		r.use(file, key, "")
	} else if from.Command != "" {
		value, err = a.commandOutput(ctx, from.Command, runCommands)
	}
	switch {
	case file.noKey != nil:
	case errors.Is(err, errNotRun):
		r.others = append(r.others, fmt.Sprintf("%s (%v)", key, err))
	case from.File != "" && errors.Is(err, fs.ErrNotExist):
		r.others = append(r.others, fmt.Sprintf("%s (%s does not exist)", key, config.DisplayPath(from.File)))
	case err != nil:
		return err
	case value == "":
		r.others = append(r.others, fmt.Sprintf("%s (%s is empty)", key, config.DisplayPath(from.File)))
	default:
		r.found[key] = value
		return nil
	}
	r.miss(key, err != nil || file.noKey != nil)
	return nil
}

// checkDecrypted refuses ciphertext. It lets a whole SOPS file through, as from `command: cat FILE`,
// since a pod can decrypt that.
func (r Reader) checkDecrypted(key, value string) error {
	if sops.Recognize("", []byte(value)) != nil {
		r.Warn(fmt.Sprintf("the key %s holds a SOPS file, which stays encrypted", key))
	} else if sops.HasCiphertext(value) {
		return fmt.Errorf("the value of %s is SOPS ciphertext, without the data that sops needs to decrypt it\n"+
			"  use the whole encrypted file, with its sops lines", key)
	}
	return nil
}

// WarnOfLiterals names the values that are taken from files as written, though their author may have meant
// them otherwise. No warning holds a value.
func (a App) WarnOfLiterals(ctx context.Context) {
	var warnings []string
	for _, secret := range a.config.Secrets {
		file, _ := a.readEnvFile(ctx, secret.EnvFile) // Values reports the error
		sources := slices.Collect(maps.Values(secret.Keys))
		for _, w := range file.Warnings {
			if secret.Keys == nil || slices.Contains(sources, config.SecretKey{From: w.Name}) {
				warnings = append(warnings, fmt.Sprintf("%s:%d: %s %s", config.DisplayPath(secret.EnvFile), w.Line, w.Name, w.Msg))
			}
		}
		for key, from := range secret.Keys {
			if from.File == "" {
				continue
			}
			file, _ := a.readFile(ctx, from.File) // likewise
			value := string(file.content)
			if word := trimLineEnd(value); word != value && word != "" && !strings.ContainsAny(word, " \t{") {
				warnings = append(warnings, fmt.Sprintf("%s ends in a line break, which is part of the value of %s\n"+
					"  if it is a password, remove the line break, or write `command: cat FILE`, which drops it",
					config.DisplayPath(from.File), key))
			}
		}
	}
	slices.Sort(warnings)
	for _, warning := range warnings {
		a.Warn(warning)
	}
}

func describeMissing(key, variable string, defined bool, file map[string]string) string {
	if variable != key {
		key += " from " + variable
	}
	if defined {
		return key + " (it is empty)"
	}
	for _, other := range slices.Sorted(maps.Keys(file)) {
		if strings.EqualFold(other, variable) {
			return fmt.Sprintf("%s (the file has %s, in another letter case)", key, other)
		}
	}
	return key
}
