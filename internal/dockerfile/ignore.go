package dockerfile

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// IgnoreSuffix is the name of a context's ignore file. Added to a Dockerfile's name, it names one that comes first.
const IgnoreSuffix = ".dockerignore"

// Filter leaves files out, by patterns as in a .dockerignore. The zero value leaves out none. It is not safe for
// concurrent use.
type Filter struct {
	matcher *patternmatcher.PatternMatcher
}

// ParseIgnore reads a .dockerignore.
func ParseIgnore(data []byte) (Filter, error) {
	text, err := cleanText(IgnoreSuffix, data)
	if err != nil {
		return Filter{}, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return Filter{}, invalid("the %s cannot be read: %v", IgnoreSuffix, err)
	}
	return NewFilter(IgnoreSuffix, patterns)
}

// NewFilter takes patterns from the named source.
func NewFilter(source string, patterns []string) (Filter, error) {
	for _, pattern := range patterns {
		// A pattern is compiled at its first use, so that is when some faults show.
		one, err := patternmatcher.New([]string{pattern})
		if err == nil && len(one.Patterns()) > 0 {
			if one, err = patternmatcher.New([]string{one.Patterns()[0].String()}); err == nil {
				_, err = one.MatchesOrParentMatches("x")
			}
		}
		if err != nil {
			return Filter{}, invalid("the pattern %.200q of %s is malformed: %.200v", pattern, source, err)
		}
	}
	matcher, err := patternmatcher.New(patterns)
	return Filter{matcher}, err
}

// Excludes reports whether a clean, relative path is left out.
func (f Filter) Excludes(name string) bool {
	if f.matcher == nil {
		return false
	}
	excluded, _ := f.matcher.MatchesOrParentMatches(name) // NewFilter has tried each pattern
	return excluded
}

// MayInclude reports whether an exception could bring back something within a folder that is left out.
func (f Filter) MayInclude(dir string) bool {
	return f.matcher != nil && slices.ContainsFunc(f.matcher.Patterns(), func(p *patternmatcher.Pattern) bool {
		if !p.Exclusion() {
			return false
		}
		parts, folders := strings.Split(p.String(), "/"), strings.Split(dir, "/")
		for i := range min(len(parts), len(folders)) {
			if strings.Contains(parts[i], "**") {
				return true
			} else if matches, err := path.Match(parts[i], folders[i]); err == nil && !matches {
				return false
			}
		}
		return true
	})
}
