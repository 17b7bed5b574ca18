package backup

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// lostAndFound is in the top folder of a file system, empty as that may be.
const lostAndFound = "lost+found"

// Tidy is for a server that has claimed a data folder. It refuses what a restore has left half done, and removes what a backup has.
func Tidy(data datadir.Dir) error {
	if fsutil.Exists(data.RestoreMarker()) {
		return errs.New(errs.Precondition, "a restore into %s has not ended: wait for it, or if it was killed, empty the folder and restore again", data)
	}
	return os.RemoveAll(string(data.BackupStage()))
}

// Restore fills a data folder that is empty or missing. If it fails, the folder is as it was.
func Restore(from io.Reader, data datadir.Dir) (_ Manifest, err error) {
	dir := string(data)
	if err := requireEmpty(dir); err != nil {
		return Manifest{}, err
	}
	var made []string
	for missing := dir; !fsutil.Exists(missing); missing = filepath.Dir(missing) {
		made = append(made, missing)
	}
	defer func() {
		for i := 0; i < len(made) && err != nil; i++ {
			_ = os.Remove(made[i]) // somebody else may have put it to use
		}
	}()
	if err := cmp.Or(data.Create(), fsutil.CreateSparse(data.RestoreMarker(), 0)); err != nil {
		return Manifest{}, err
	}
	manifest, err := fill(from, data)
	return manifest, errors.Join(err, os.Remove(data.RestoreMarker()), fsutil.Sync(dir))
}

func requireEmpty(dir string, but ...string) error {
	entries, err := os.ReadDir(dir)
	for _, found := range entries {
		if found.Name() != lostAndFound && !slices.Contains(but, found.Name()) {
			return errs.New(errs.Conflict, "%s is not empty (it has %s): move it away, or give another --data", dir, found.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// fill runs while the marker keeps servers out.
func fill(from io.Reader, data datadir.Dir) (_ Manifest, err error) {
	dir := string(data)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Manifest{}, err
	}
	defer root.Close()
	before, err := os.Stat(dir)
	// A server may have come before the marker.
	if err := cmp.Or(err, requireEmpty(dir, filepath.Base(data.RestoreMarker())), fsutil.Sync(dir)); err != nil {
		return Manifest{}, err
	}
	var made []string
	defer func() {
		if err == nil {
			return
		}
		for _, name := range made {
			err = errors.Join(err, root.RemoveAll(name))
		}
		err = errors.Join(err, os.Chmod(dir, before.Mode()))
	}()
	// Some files may be read by all who can reach them.
	if err := os.Chmod(dir, 0o700); err != nil {
		return Manifest{}, err
	}
	manifest, err := read(from, func(e entry, data func(fsutil.PageSink) error) error {
		if _, err := root.Lstat(e.Path); filepath.Dir(e.Path) == "." && errors.Is(err, fs.ErrNotExist) {
			made = append(made, e.Path)
		}
		return create(root, e, data)
	})
	if err != nil {
		return manifest, err
	}
	return manifest, syncFileSystem(dir)
}

func create(root *os.Root, e entry, data func(fsutil.PageSink) error) error {
	if e.Folder {
		return cmp.Or(data(nil), root.Mkdir(e.Path, 0o700), root.Chmod(e.Path, 0o700))
	} else if e.LinkTo != "" {
		return cmp.Or(data(nil), root.Link(e.LinkTo, e.Path))
	}
	file, err := root.OpenFile(e.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = file.Truncate(e.Bytes); err == nil {
		err = data(func(offset int64, block []byte) error { return fsutil.WriteSparse(file, block, offset) })
	}
	return cmp.Or(err, file.Chmod(e.Mode), file.Close(), root.Chtimes(e.Path, e.Modified, e.Modified))
}

// syncFileSystem is one commit, where a sync of each of a kernel's modules would be thousands.
func syncFileSystem(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd()))), folder.Close())
}
