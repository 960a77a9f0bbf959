package inputs

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/moby/patternmatcher"
	"github.com/tonistiigi/fsutil"
)

// Omitted is the files and folders that count as absent from a context, relative to it.
type Omitted []string

// snapshotRefs is where shipit names its snapshots. It matters to a build that takes only .git/refs.
const snapshotRefs = ".git/refs/shipit"

// Has reports whether a path is omitted, or is in a folder that is.
func (o Omitted) Has(rel string) bool {
	within := func(dir string) bool {
		rest, ok := strings.CutPrefix(rel, dir)
		return ok && (rest == "" || rest[0] == '/')
	}
	return within(snapshotRefs) || slices.ContainsFunc(o, within)
}

// Selection is the part of a folder that one Source takes.
type Selection struct {
	root    string
	omit    Omitted
	parents bool
	wanted  []string // the source, and the links on the way to it with their targets; none for everything
	base    string   // what the patterns of exclude are relative to, with a final slash

	mu                       sync.Mutex // the matchers compile their patterns on first use
	include, ignore, exclude *patternmatcher.PatternMatcher
}

// newSelection resolves links with the code that BuildKit uses to decide what to transfer.
func newSelection(root string, ignore []string, src Source) (*Selection, error) {
	folder, err := fsutil.NewFS(root)
	if err != nil {
		return nil, err
	}
	s := &Selection{root: root, parents: src.Parents}
	if s.wanted, err = fsutil.FollowLinks(folder, []string{src.Path}); err != nil {
		return nil, err
	}
	// As patterns, these would match something other than themselves.
	if slices.ContainsFunc(s.wanted, func(p string) bool { return p == "" || p[0] == '!' || p != strings.TrimSpace(p) }) {
		s.wanted = nil
	}
	if s.include, err = patternmatcher.New(s.wanted); err != nil {
		s.wanted = nil
	}
	if s.ignore, err = patternmatcher.New(ignore); err != nil {
		return nil, fmt.Errorf(".dockerignore has an invalid pattern: %w", err)
	}
	// With wildcards or links, --exclude is relative to each match. It is then left out, which only counts more.
	plain := src.Path == "." || slices.Equal(s.wanted, []string{src.Path}) && !strings.ContainsAny(src.Path, `*?[\`)
	if plain && len(src.Exclude) > 0 {
		s.exclude, _ = patternmatcher.New(src.Exclude)
		s.base = strings.TrimPrefix(src.Path+"/", "./")
	}
	return s, nil
}

// match is what the patterns say of one path.
type match struct {
	wanted, ignored, excluded bool
	ignoreInfo, excludeInfo   patternmatcher.MatchInfo
}

func (m match) taken() bool { return m.wanted && !m.ignored && !m.excluded }

// step matches a path, given the result for its folder. A pattern that cannot be matched leaves nothing out.
func (s *Selection) step(rel string, parent match) match {
	m := match{wanted: parent.wanted || len(s.wanted) == 0}
	if !m.wanted {
		wanted, err := s.include.MatchesOrParentMatches(rel)
		m.wanted = wanted || err != nil
	}
	m.ignored, m.ignoreInfo, _ = s.ignore.MatchesUsingParentResults(rel, parent.ignoreInfo)
	if inside, ok := strings.CutPrefix(rel, s.base); ok && s.exclude != nil {
		m.excluded, m.excludeInfo, _ = s.exclude.MatchesUsingParentResults(inside, parent.excludeInfo)
	}
	return m
}

// enters reports whether anything inside a folder could be taken.
func (s *Selection) enters(dir string, m match) bool {
	leadsIn := func(pattern string) bool { return couldContain(dir, pattern) }
	excepts := func(p *patternmatcher.Pattern) bool { return p.Exclusion() && leadsIn(p.String()) }
	return (m.wanted || slices.ContainsFunc(s.wanted, leadsIn)) &&
		(!m.ignored || slices.ContainsFunc(s.ignore.Patterns(), excepts)) &&
		(!m.excluded || s.exclude.Exclusions())
}

// couldContain reports whether a pattern could match a folder or something in it.
func couldContain(dir, pattern string) bool {
	parts := strings.Split(pattern, "/")
	for i, name := range strings.Split(dir, "/") {
		if i == len(parts) || strings.Contains(parts[i], "**") {
			return true
		}
		if ok, err := path.Match(parts[i], name); !ok && err == nil {
			return false
		}
	}
	return true
}

// Takes reports whether a path, relative to the folder, is read or would be if it existed.
// The folders on the way to a source count, since moving one of them moves the source.
func (s *Selection) Takes(rel string) bool {
	return rel == "." || !s.omit.Has(rel) && s.matches(rel)
}

// Omits reports whether a path would be taken if it were not omitted.
func (s *Selection) Omits(rel string) bool { return s.omit.Has(rel) && s.matches(rel) }

func (s *Selection) matches(rel string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var m match
	for end := range len(rel) + 1 {
		if end == len(rel) || rel[end] == '/' {
			m = s.step(rel[:end], m)
		}
	}
	return m.taken() || !m.ignored && slices.ContainsFunc(s.wanted, func(p string) bool { return strings.HasPrefix(p, rel+"/") })
}
