package e2b

import (
	"strings"

	"github.com/google/uuid"
)

const sandboxPrefix, snapshotPrefix = "sbx_", "snap_"

// shownID has only what a label of a host's name may have beside its port: the hex digits of a native ID.
func shownID(native string) string {
	_, id, _ := strings.Cut(native, "_")
	return strings.ReplaceAll(id, "-", "")
}

// nativeID undoes shownID, and leaves anything else as it is.
func nativeID(prefix, shown string) string {
	if id, err := uuid.Parse(shown); err == nil && !strings.Contains(shown, "-") {
		return prefix + id.String()
	}
	return shown
}
