package dockerfile

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// maxVariableBytes bounds the ARGs of a scope, and its ENVs. Thirty lines of `ENV A=$A$A` would take a gigabyte.
	maxVariableBytes = 128 << 10
	// maxExpandedBytes bounds what one use of variables could expand to.
	maxExpandedBytes = 64 << 20
)

var (
	replacement = regexp.MustCompile(`\$\{[^/}$]*//`)
	// A plainReplacement has no other within it.
	plainReplacement = regexp.MustCompile(replacement.String() + `[^}$]*\}`)
)

// variables are a shell.EnvGetter.
type variables map[string]string

func (v variables) Get(name string) (string, bool) {
	value, set := v[name]
	return value, set
}

func (v variables) Keys() []string { return slices.Sorted(maps.Keys(v)) }

func (v variables) size() (bytes int) {
	for name, value := range v {
		bytes += len(name) + len(value)
	}
	return bytes
}

func (v variables) checkSize() error {
	if v.size() > maxVariableBytes {
		return errs.New(errs.TooLarge, "the variables are over the limit of %d KiB", maxVariableBytes>>10)
	}
	return nil
}

// checkGrowth refuses a word that could expand past the limit. ${A//x/y} multiplies, where other forms only add.
func (v variables) checkGrowth(word string) error {
	longest := 1
	for name, value := range v {
		if len(value) > longest && strings.Contains(word, name) {
			longest = len(value)
		}
	}
	bound := len(word) + strings.Count(word, "$")*longest
	plain := len(plainReplacement.FindAllStringIndex(word, -1))
	for depth := len(replacement.FindAllStringIndex(word, -1)) - max(0, plain-1); depth > 0 && bound <= maxExpandedBytes; depth-- {
		bound *= longest + 1
	}
	if bound > maxExpandedBytes {
		return errs.New(errs.TooLarge, "its variables could expand past %d MiB: use fewer or shorter ones", maxExpandedBytes>>20)
	}
	return nil
}

func (v variables) expand(escape rune, word string) (string, error) {
	return v.expandBy(shell.NewLex(escape), word)
}

// expandHeredoc leaves quotes as they are.
func (v variables) expandHeredoc(text string) (string, error) {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	return v.expandBy(lexer, text)
}

// ExpandText replaces the variables in a text that is no part of a Dockerfile. Its quotes and backslashes are plain text.
func ExpandText(text string, env map[string]string) (string, error) {
	lexer := shell.NewLex(0)
	lexer.SkipProcessQuotes = true
	return variables(env).expandBy(lexer, text)
}

// CheckEnv refuses more than a stage may have.
func CheckEnv(env map[string]string) error { return variables(env).checkSize() }

func (v variables) expandBy(lexer *shell.Lex, word string) (string, error) {
	if err := v.checkGrowth(word); err != nil {
		return "", err
	}
	expanded, _, err := lexer.ProcessWord(word, v)
	if err != nil {
		return "", invalid("%.300v", err)
	}
	return expanded, nil
}

// isProxyArg reports whether RUN gets an argument of that name without an ARG, as under Docker.
func isProxyArg(name string) bool {
	return slices.Contains([]string{"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}, strings.ToLower(name))
}
