package config

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Var is one entry of `vars`. It is expanded only once varsFile has been read, which may take a key.
type Var struct {
	Line int
	// Text is "" if there is a Command, which prints the value.
	Text, Command string
	// Inherited has those of the variables in Text that the environment sets.
	Inherited map[string]string
}

var (
	// varName allows hyphens for the sake of placeholders such as <node-ip>.
	varName   = regexp.MustCompile(`^[A-Za-z_][\w-]*$`)
	expansion = regexp.MustCompile(`\$\$|\$\{(\w+)`)
	// shellOnly matches $NAME and a command's substitution. $(NAME) is for Kubernetes, and nginx has $name.
	shellOnly = regexp.MustCompile(`\$[A-Z_][A-Z0-9_]+\b|\$\([^A-Z_]|` + "^`.*`$")
)

func (r *resolver) vars(specs varSpecs, file text) (vars map[string]Var) {
	if file.given() && len(specs) == 0 {
		r.fail(file.Line, "varsFile only gives values to vars, and vars declares no name\n"+
			"  list the names to replace in the manifests, as in vars: [DOMAIN]")
	}
	for name, s := range sorted(specs) {
		if !varName.MatchString(name) {
			r.fail(s.Line, "vars: %q is not a variable's name\n"+
				"  write the name alone, as in DOMAIN, with letters, digits, _ and -", name)
		}
		v := Var{Line: s.Line, Text: s.Value.Value, Command: s.Command.Value, Inherited: map[string]string{}}
		bare := !s.Value.Set && s.Command.Line == 0
		if bare {
			v.Text = "${" + name + "}"
		}
		for _, used := range v.uses() {
			if value, set := r.lookup(used); set {
				v.Inherited[used] = value
			}
		}
		switch _, err := v.expand(nil); {
		case bare && strings.Contains(name, "-"):
			r.fail(s.Line, "vars: %s needs a value, since the environment has no such names\n  write %[1]s: VALUE", name)
		case s.Command.Line != 0 && (s.Value.Set || strings.TrimSpace(v.Command) == ""):
			r.fail(s.Line, "vars: %s takes either a value or a command that is not empty", name)
		case err != nil && !isUnset(err):
			r.fail(s.Line, "%v", err)
		case shellOnly.MatchString(strings.ReplaceAll(v.Text, "$$", "")):
			r.fail(s.Line, "vars: %s has a $NAME or a command, which only a shell would expand\n"+
				"  write ${NAME} with braces, %[1]s: {command: COMMAND} for what a command prints, or $$ for a dollar", name)
		}
		if vars == nil {
			vars = map[string]Var{}
		}
		vars[name] = v
	}
	for name, v := range sorted(vars) {
		for _, used := range v.uses() {
			if other, declared := vars[used]; declared && !slices.Contains(other.uses(), used) {
				r.fail(v.Line, "vars: %s has ${%s}, which would be the environment's, and not the one under vars\n"+
					"  put ${%[2]s} in the manifests themselves, or repeat its value", name, used)
			}
		}
	}
	return vars
}

func isUnset(err error) bool {
	_, unset := errors.AsType[*unsetError](err)
	return unset
}

func (v Var) uses() (names []string) {
	for _, match := range expansion.FindAllStringSubmatch(v.Text, -1) {
		if match[1] != "" {
			names = append(names, match[1])
		}
	}
	return names
}

func (v Var) expand(file map[string]string) (string, error) {
	x := expander{lookup: func(name string) (string, bool) {
		if value, set := v.Inherited[name]; set {
			return value, true
		}
		value, set := file[name]
		return value, set
	}}
	return x.expand(v.Text, 0)
}

// VarsFromFile lists the variables that `vars` uses and the environment does not set. Only they need varsFile.
func (c *Config) VarsFromFile() (names []string) {
	for _, v := range sorted(c.Vars) {
		for _, name := range v.uses() {
			if _, set := v.Inherited[name]; !set {
				names = append(names, name)
			}
		}
	}
	return names
}

// ExpandVars returns the values of `vars` that need no command, given those of varsFile. Its error names every
// variable that is not set.
func (c *Config) ExpandVars(file map[string]string) (map[string]string, error) {
	values := map[string]string{}
	var errs []error
	for name, v := range sorted(c.Vars) {
		if v.Command != "" {
			continue
		}
		value, err := v.expand(file)
		if unset, ok := errors.AsType[*unsetError](err); ok && c.VarsFile != "" {
			err = fmt.Errorf("%s is not set, in the environment or in %s\n  %s",
				unset.name, DisplayPath(c.VarsFile), unset.advice)
		}
		if err != nil {
			errs = append(errs, faultf(v.Line, "%v", err).in(c.File))
		}
		values[name] = value
	}
	return values, errors.Join(errs...)
}

// Exclusion is one entry of `exclude`.
type Exclusion struct {
	Line int
	// Kind is in lower case, as it was typed. Name may have the wildcards of path.Match.
	Kind, Name string
}

func (e Exclusion) String() string { return e.Kind + "/" + e.Name }

func (r *resolver) exclusions(items paths) (exclusions []Exclusion) {
	for _, item := range items {
		if item.Value == "" {
			continue
		}
		kind, name, _ := strings.Cut(item.Value, "/")
		_, err := path.Match(name, "")
		if err != nil || !isWord(kind) || !isWord(name) || strings.ContainsAny(name, "/,") {
			r.fail(item.Line, "exclude: %q does not name an object\n"+
				"  write its kind and name, as in sealedsecret/db, or sealedsecret/* for all of a kind", item.Value)
		}
		exclusions = append(exclusions, Exclusion{Line: item.Line, Kind: strings.ToLower(kind), Name: name})
	}
	return exclusions
}
