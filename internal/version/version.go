// Package version says which build of hutch this is.
package version

import "runtime/debug"

// String returns the module's version, as the Go toolchain has stamped it.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
