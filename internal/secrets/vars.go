package secrets

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
)

// Vars returns the values of `vars`. Those that were encrypted are masked like any other decrypted value, and so is
// one that is named like a password. In a Preview, a value that cannot be decrypted is a placeholder.
func (r Reader) Vars(ctx context.Context, c *config.Config) (map[string]string, error) {
	file, err := r.readVarsFile(ctx, c)
	if err != nil {
		return nil, err
	}
	values, err := c.ExpandVars(file)
	if err != nil {
		return nil, err
	}
	for name, value := range values {
		if credentialSetting.MatchString("."+name+"=x") && isDistinctive(value) && !isSpelledOut(c, value) {
			r.Remember([]string{value})
		}
	}
	return values, nil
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
