// Package version says which build of hutch this is, from what Go records in a program.
//
// The agent and hutch-runsc must not import it: their bytes key the boot cache, and are to change only with their code.
package version

import (
	"runtime"
	"runtime/debug"
	"sync"
)

// Development is the version of a build that was made outside a git checkout.
const Development = "devel"

// Build describes this program.
type Build struct {
	// Version is a release's tag, or else Go's pseudo-version of the commit. It ends in +dirty if files had changed.
	Version string `json:"version"`
	// Commit is empty outside a git checkout.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Current is this program's.
var Current = sync.OnceValue(func() Build {
	info, _ := debug.ReadBuildInfo()
	return describe(info)
})

// String is this program's version, such as v1.2.3.
func String() string { return Current().Version }

func describe(info *debug.BuildInfo) Build {
	build := Build{Version: Development, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info == nil {
		return build
	}
	if stamped := info.Main.Version; stamped != "" && stamped != "(devel)" {
		build.Version = stamped
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			build.Commit = setting.Value
		}
	}
	return build
}
