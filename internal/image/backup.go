package image

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Format is the version of a template's manifest.
const Format = templateFormat

// ShareWith fills a new store with links to this one's templates, and to those root images that are among the files.
// Meanwhile the caller must keep Collect from running.
func (s *Store) ShareWith(dir string, files []os.FileInfo) error {
	// Each before what it refers to, which an import stores in the opposite order.
	for _, name := range []string{"tags.json", "owners", "manifests", "inputs", "layers"} {
		if err := fsutil.ShareTree(filepath.Join(s.dir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	images, err := s.RootImages()
	for _, path := range images {
		image, statErr := os.Stat(path)
		if err == nil && statErr == nil && slices.ContainsFunc(files, func(file os.FileInfo) bool { return os.SameFile(file, image) }) {
			err = fsutil.ShareTree(path, filepath.Join(dir, "images", filepath.Base(path)))
		}
	}
	return err
}
