package gateway

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// The files that a gateway keeps in its sandbox's folder.
const (
	namesFile       = "network-names"
	connectionsFile = "network-connections"
	allowedFile     = "network-allowed"
	deniedFile      = "network-denied"
)

// CopyGuestRecords goes with a copy of a guest's memory, which has names cached and connections that need a reset.
func CopyGuestRecords(from, to string) error { return copyFiles(from, to, namesFile, connectionsFile) }

// CopySandboxRecords is for the rest, which a sandbox keeps when it gets a new folder.
func CopySandboxRecords(from, to string) error {
	return copyFiles(from, to, allowedFile, deniedFile, OpenFile)
}

func copyFiles(from, to string, names ...string) error {
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(from, name))
		if err == nil {
			err = os.WriteFile(filepath.Join(to, name), content, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
