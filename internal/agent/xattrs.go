package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// attributesManifest holds the extended attributes of the template's files, by path and name. They cannot be in the image,
// since gVisor opens no EROFS entry that has any.
const attributesManifest = "/.hutch-xattrs.json"

// applyImageAttributes works once for each disk: the manifest's removal is itself recorded there.
func applyImageAttributes() error {
	text, err := os.ReadFile(attributesManifest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var manifest map[string]map[string][]byte
	if err == nil {
		err = json.Unmarshal(text, &manifest)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", attributesManifest, err)
	}
	for path, attributes := range manifest {
		for name, value := range attributes {
			// As under Docker, one that this kernel does not take is left out.
			if err := unix.Lsetxattr(path, name, value, 0); errors.Is(err, unix.ENOSPC) {
				return fmt.Errorf("set %s on %s, which copies it to the sandbox's disk: %w", name, path, err)
			}
		}
	}
	return os.Remove(attributesManifest)
}
