package agent

import (
	"path"
	"slices"
	"strings"
)

// matchAny reports whether a glob matches a relative name, or a directory above it. As in .gitignore, a glob with no slash
// before its end matches at any depth, and ** stands for any number of directories.
func matchAny(globs []string, name string) bool {
	names := strings.Split(name, "/")
	return name != "" && slices.ContainsFunc(globs, func(glob string) bool {
		if glob = strings.TrimSuffix(glob, "/"); !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		return matchStart(strings.Split(strings.TrimPrefix(glob, "/"), "/"), names)
	})
}

// matchStart goes back only to the last **, which is enough, and keeps a glob with many from taking exponential time.
func matchStart(globs, names []string) bool {
	retryGlob, retryName := -1, 0
	for g, n := 0, 0; g < len(globs); {
		switch {
		case globs[g] == "**":
			g++
			retryGlob, retryName = g, n
		case n < len(names) && matchName(globs[g], names[n]):
			g, n = g+1, n+1
		case retryGlob >= 0 && retryName < len(names):
			retryName++
			g, n = retryGlob, retryName
		default:
			return false
		}
	}
	return true
}

func matchName(glob, name string) bool {
	matches, _ := path.Match(glob, name) // the host has refused a malformed one
	return matches
}
