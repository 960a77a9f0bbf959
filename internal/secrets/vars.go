package secrets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shipit-k8s/shipit/internal/config"
)

// Shell runs a command of `vars`.
type Shell func(ctx context.Context, command string, stdout io.Writer) error

// Vars returns the values of `vars`. Those that were encrypted are masked like any other decrypted value, and so is
// one that is named like a password. In a Preview, a value that cannot be decrypted is a placeholder.
// With no shell, it returns the values that need no command, and an error if there are others.
func (r Reader) Vars(ctx context.Context, c *config.Config, shell Shell) (map[string]string, error) {
	file, err := r.readVarsFile(ctx, c)
	if err != nil {
		return nil, err
	}
	values, err := c.ExpandVars(file)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(c.Vars)) {
		if v := c.Vars[name]; v.Command == "" {
			continue
		} else if value, err := r.compute(ctx, c.Dir, v.Command, shell); err != nil {
			errs = append(errs, fmt.Errorf("vars: %s: %w", name, err))
		} else {
			values[name] = value
		}
	}
	for name, value := range values {
		if credentialSetting.MatchString("."+name+"=x") && isDistinctive(value) && !isSpelledOut(c, value) {
			r.Remember([]string{value})
		}
	}
	return values, errors.Join(errs...)
}

// compute drops the white space at the end, such as the space that `hostname -I` leaves. After envsubst, YAML would.
func (r Reader) compute(ctx context.Context, dir, command string, shell Shell) (string, error) {
	if shell == nil {
		return "", errNotRun
	}
	value, err := r.capture(ctx, dir, func(stdout io.Writer) error { return shell(ctx, command, stdout) })
	if !utf8.ValidString(value) {
		return "", errors.New("its command printed something other than UTF-8 text\n  encode it, as with base64")
	}
	return strings.TrimRight(value, " \t\r\n"), err
}

// readVarsFile refuses to do without the file, even where `vars` has defaults: they may not be what is deployed.
func (r Reader) readVarsFile(ctx context.Context, c *config.Config) (map[string]string, error) {
	needed := slices.Compact(slices.Sorted(slices.Values(c.VarsFromFile())))
	if c.VarsFile == "" || len(needed) == 0 {
		return nil, nil
	}
	file, err := r.readEnvFile(ctx, c.VarsFile)
	switch {
	case err != nil:
		return nil, err
	case file.absent:
		return nil, &config.Error{File: c.VarsFile, Msg: fmt.Sprintf(
			"the varsFile does not exist\n  create it, or set %s in the environment", strings.Join(needed, ", "))}
	case file.noKey != nil && !r.tolerates(file.noKey):
		return nil, file.noKey
	case file.noKey != nil:
		file.Values = map[string]string{}
		for _, name := range needed {
			if file.names == nil || slices.Contains(file.names, name) {
				file.Values[name] = file.encrypted.Placeholder()
			}
		}
	}
	for _, w := range file.Warnings {
		if slices.Contains(needed, w.Name) {
			r.Warn(fmt.Sprintf("%s:%d: %s %s", config.DisplayPath(c.VarsFile), w.Line, w.Name, w.Msg))
		}
	}
	for _, name := range needed {
		if err := r.checkDecrypted(name, file.Values[name]); err != nil {
			return nil, config.FileError(c.VarsFile, err)
		}
	}
	return file.Values, nil
}
