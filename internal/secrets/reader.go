// Package secrets reads secret values from dotenv files, SOPS files and commands, and keeps them out of output.
//
// A command makes one [Reader] and passes it to whatever reads files. An [App] adds the `secrets:` of one deploy.yaml.
package secrets

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// Console is the user's side of a command.
type Console interface {
	Warn(text string)
	// Mask keeps values out of all later output, and Masked takes them out of a text.
	Mask(values ...string)
	Masked(text string) string
	// Pause leaves the terminal to a program that may ask for a passphrase.
	Pause() (resume func())
}

// Reader decrypts each version of a file, and runs each command, only once, since either may ask for a
// passphrase. Its copies share those results, and it is safe for concurrent use. The zero Reader decrypts
// too, but remembers nothing and prints nothing.
type Reader struct {
	shared *memory
	// overlayFiles has the encrypted files that overlays have read, by path. It is nil except in an App.
	overlayFiles *table[*sops.File]

	preview, withoutPrompts bool
}

// memory is what the copies of a Reader share.
type memory struct {
	console Console

	running   sync.Mutex // held while sops or a command runs, so that prompts take turns
	decrypted map[sops.File]decryption

	outputs  table[string] // by command
	plain    table[bool]   // the values that were encrypted, and the passwords given to charts
	warnings table[bool]
}

type decryption struct {
	plain sops.Plain
	err   error
}

// NewReader returns the Reader for one command.
func NewReader(console Console) Reader {
	return Reader{shared: &memory{console: console, decrypted: map[sops.File]decryption{}}}
}

func (r Reader) memory() *memory {
	if r.shared == nil {
		return NewReader(silent{}).shared
	}
	return r.shared
}

// Preview returns a Reader for manifests that will not be applied. A file that cannot be decrypted on this
// machine gets a warning, and placeholders for its values.
func (r Reader) Preview() Reader {
	r.preview, r.overlayFiles = true, nil
	return r
}

// WithoutPrompts returns a Reader for work that needs no secret value. It runs neither sops nor a command, and
// prints no warning. It treats a file that has not been decrypted yet as one whose key is missing.
func (r Reader) WithoutPrompts() Reader {
	r.withoutPrompts = true
	return r
}

// Decrypt returns a file's content as it is, or decrypted if SOPS has encrypted it, and the values that were
// encrypted. No error holds a value, and [Unavailable] tells whether one is due to this machine.
// In a Preview, the placeholders of numbers and booleans keep their type, as a chart's templates need.
func (r Reader) Decrypt(ctx context.Context, path string, content []byte) (plain []byte, values []string, err error) {
	f := sops.Recognize(path, content)
	if f == nil {
		return content, nil, nil
	}
	result, err := r.decrypt(ctx, f)
	if r.tolerates(err) {
		return f.ValuesStandIn(), nil, nil
	}
	return result.Content, result.Values, err
}

// Unavailable reports whether a file was not decrypted because this machine lacks its key, or the sops program.
func Unavailable(err error) bool { return sops.Unavailable(err) }

func (r Reader) decrypt(ctx context.Context, f *sops.File) (sops.Plain, error) {
	m := r.memory()
	m.running.Lock()
	defer m.running.Unlock()
	result, known := m.decrypted[*f]
	if r.withoutPrompts && (!known || result.err != nil) {
		return sops.Plain{}, &sops.NoKeyError{Path: f.Path}
	}
	if !known {
		defer m.console.Pause()()
		result.plain, result.err = f.Decrypt(ctx)
		if ctx.Err() == nil {
			m.decrypted[*f] = result
		}
		r.Remember(result.plain.Values)
	}
	return sops.Plain{Content: slices.Clone(result.plain.Content), Values: slices.Clone(result.plain.Values)}, result.err
}

// alreadyDecrypted returns a file's plain text if this command has it.
func (r Reader) alreadyDecrypted(f *sops.File) (sops.Plain, bool) {
	m := r.memory()
	m.running.Lock()
	defer m.running.Unlock()
	result, known := m.decrypted[*f]
	return result.plain, known && result.err == nil
}

// tolerates reports whether a Preview goes on after a failure to decrypt, and then warns of it.
func (r Reader) tolerates(err error) bool {
	if !r.preview || !Unavailable(err) {
		return false
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	r.Warn(cause + ": its encrypted values are left out")
	return true
}

// Warn prints a warning once in a command, however often the manifests are rendered.
func (r Reader) Warn(text string) {
	if m := r.memory(); !r.withoutPrompts && m.warnings.set(text, true) {
		m.console.Warn(text)
	}
}

// ForgetFailures lets files be decrypted again, after a hook that may have fetched the key.
func (r Reader) ForgetFailures() {
	m := r.memory()
	m.running.Lock()
	defer m.running.Unlock()
	maps.DeleteFunc(m.decrypted, func(_ sops.File, result decryption) bool { return result.err != nil })
}

// Remember treats values, such as those that an earlier deploy decrypted, like those that this command has decrypted.
func (r Reader) Remember(values []string) {
	for _, value := range values {
		r.memory().plain.set(value, true)
	}
}

// Redact takes the decrypted values out of an error that may quote them, such as a chart's.
func (r Reader) Redact(text string) string {
	values := r.memory().plain.keys()
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, value := range values {
		for line := range strings.Lines(value) {
			line = strings.TrimSpace(line)
			if len(line) >= shortestSecret {
				text = strings.ReplaceAll(text, line, "***")
			}
		}
	}
	return text
}

// silent is the console of the zero Reader.
type silent struct{}

func (silent) Warn(string)               {}
func (silent) Mask(...string)            {}
func (silent) Masked(text string) string { return text }
func (silent) Pause() func()             { return func() {} }

// table is a map that is safe for concurrent use. A nil table stays empty.
type table[V any] struct {
	mu      sync.Mutex
	entries map[string]V
}

// set reports whether the key is new.
func (t *table[V]) set(key string, value V) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = map[string]V{}
	}
	_, existed := t.entries[key]
	t.entries[key] = value
	return !existed
}

func (t *table[V]) all() map[string]V {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.entries)
}

func (t *table[V]) keys() []string { return slices.Sorted(maps.Keys(t.all())) }
