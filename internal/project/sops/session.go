package sops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Console is the user's side of a command.
type Console interface {
	Warn(text string)
	// Pause leaves the terminal to sops, which may ask for a passphrase.
	Pause() (resume func())
}

// session is what one command has decrypted. Sources of manifests are read in many places and
// many times, so it travels in the context.
type session struct {
	console Console

	mu      sync.Mutex // held while sops runs, so that prompts take turns
	results map[File]result
	added   []string
	warned  sync.Map
}

type result struct {
	plain Plain
	err   error
}

type (
	sessionKey struct{}
	previewKey struct{}
	skipKey    struct{}
)

// NewContext makes each version of a file be decrypted only once.
func NewContext(ctx context.Context, console Console) context.Context {
	return context.WithValue(ctx, sessionKey{}, &session{console: console, results: map[File]result{}})
}

func sessionOf(ctx context.Context) *session {
	s, _ := ctx.Value(sessionKey{}).(*session)
	return s
}

// InCommand reports whether ctx comes from NewContext.
func InCommand(ctx context.Context) bool { return sessionOf(ctx) != nil }

// Preview is for manifests that will not be applied: a file that cannot be decrypted here gets a stand-in.
func Preview(ctx context.Context) context.Context { return context.WithValue(ctx, previewKey{}, true) }

// IsPreview reports whether ctx comes from Preview.
func IsPreview(ctx context.Context) bool { return ctx.Value(previewKey{}) != nil }

// Skip is for work that needs no value. sops is not run, so nobody is asked for a passphrase, and a
// file that is not decrypted yet gives a *NoKeyError.
func Skip(ctx context.Context) context.Context { return context.WithValue(ctx, skipKey{}, true) }

// Decrypt returns a *NoKeyError if this machine has no key for the file. No error holds a value.
func (f *File) Decrypt(ctx context.Context) (Plain, error) {
	s := sessionOf(ctx)
	if s == nil {
		s = &session{results: map[File]result{}}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r, known := s.results[*f]
	if ctx.Value(skipKey{}) != nil && (!known || r.err != nil) {
		return Plain{}, &NoKeyError{Path: f.Path}
	}
	if !known {
		if s.console != nil {
			defer s.console.Pause()()
		}
		r.plain, r.err = f.decrypt(ctx)
		if ctx.Err() == nil {
			s.results[*f] = r
		}
	}
	return Plain{Content: slices.Clone(r.plain.Content), Values: slices.Clone(r.plain.Values)}, r.err
}

// Read returns a file's content, decrypted if SOPS has encrypted it. In a Preview, a file that
// cannot be decrypted here gets a warning, and placeholders for its values.
func Read(ctx context.Context, path string, content []byte) ([]byte, error) {
	f := Recognize(path, content)
	if f == nil {
		return content, nil
	}
	plain, err := f.Decrypt(ctx)
	if Tolerate(ctx, err) {
		return f.ValuesStandIn(), nil
	}
	return plain.Content, err
}

// Unavailable reports whether an error of Decrypt is due to this machine, and not to the file.
func Unavailable(err error) bool {
	_, noKey := errors.AsType[*NoKeyError](err)
	return noKey || errors.Is(err, ErrNotInstalled)
}

// Tolerate reports whether a Preview goes on after an error of Decrypt, and then warns of it.
func Tolerate(ctx context.Context, err error) bool {
	if !IsPreview(ctx) || !Unavailable(err) {
		return false
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	Warn(ctx, cause+": what is encrypted there is left out")
	return true
}

// Warn says something once in a command, however often the manifests are rendered.
func Warn(ctx context.Context, text string) {
	if s := sessionOf(ctx); s != nil && ctx.Value(skipKey{}) == nil {
		if _, said := s.warned.LoadOrStore(text, true); !said {
			s.console.Warn(text)
		}
	}
}

// Retry forgets the failures, after something that may have brought the key.
func Retry(ctx context.Context) {
	if s := sessionOf(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.DeleteFunc(s.results, func(_ File, r result) bool { return r.err != nil })
	}
}

// AddValues adds to Values what another machine has decrypted.
func AddValues(ctx context.Context, values []string) {
	if s := sessionOf(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.added = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.added, values))))
	}
}

// Values returns all that the command has decrypted so far, for masking.
func Values(ctx context.Context) (values []string) {
	if s := sessionOf(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		values = slices.Clone(s.added)
		for _, r := range s.results {
			values = append(values, r.plain.Values...)
		}
	}
	return values
}

// NoKeyFor returns the error of the file whose placeholder is in a text, or nil if it has none.
func NoKeyFor(ctx context.Context, text string) *NoKeyError {
	placeholder := Placeholders.FindString(text)
	if s := sessionOf(ctx); s != nil && placeholder != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		for f := range s.results {
			if f.Placeholder() == placeholder {
				return &NoKeyError{Path: f.Path}
			}
		}
	}
	return nil
}

// Redact takes those values out of the error of a program that was given them, such as helm.
func Redact(ctx context.Context, text string) string {
	const shortest = 4
	values := Values(ctx)
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, value := range values {
		for line := range strings.Lines(value) {
			line = strings.TrimSpace(line)
			if len(line) >= shortest {
				text = strings.ReplaceAll(text, line, "***")
			}
		}
	}
	return text
}
