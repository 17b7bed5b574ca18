package kernel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Import stores a kernel, makes it current and removes the older ones. It is safe to repeat.
//
// imagePath is a bzImage or an ELF vmlinux. modulesDir is the kernel's lib/modules/<release>, or "" if everything is
// built in. When a driver that guests need is missing, the error's detail "module" names it.
func (s *Store) Import(ctx context.Context, imagePath, modulesDir string) (*Kernel, error) {
	image, err := readImage(imagePath)
	if err != nil {
		return nil, err
	}
	if modulesDir != "" {
		if modulesDir, err = findModules(modulesDir, image.release); err != nil {
			return nil, err
		}
	}

	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := fsutil.Lock(filepath.Join(s.dir, lockFile))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if current, err := s.readPointer(); current.Format > Format {
		return nil, err
	}

	staging, err := os.MkdirTemp(s.dir, ".tmp-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // The next import sweeps what remains.
	if err := stage(ctx, staging, image, modulesDir); err != nil {
		return nil, err
	}
	digest, err := digestFolder(ctx, staging)
	if err != nil {
		return nil, err
	}
	k := kernelIn(s.folderOf(digest), image.release, digest)
	if err := s.publish(ctx, staging, k); err != nil {
		return nil, err
	}
	return k, s.removeAllBut(k)
}

// findModules resolves the modules folder. It also takes the folder above, lib/modules.
func findModules(dir, release string) (string, error) {
	if nested := filepath.Join(dir, release); fsutil.Exists(nested) {
		dir = nested
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", errs.New(errs.Invalid, "cannot read the modules folder: %w", err)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return "", errs.New(errs.Invalid, "%s is not a folder: give the kernel's lib/modules/%s", dir, release)
	}
	return resolved, nil
}

// stage fills dir with a kernel that has all that a guest needs.
func stage(ctx context.Context, dir string, image *vmlinux, modulesDir string) error {
	modules, err := scanModules(ctx, modulesDir, image)
	if err != nil {
		return err
	}
	if err := modules.check(modulesDir, image.release); err != nil {
		return err
	}
	// Whatever the umask, since a VMM reads it as a user of its own.
	if err := fsutil.WriteFile(filepath.Join(dir, imageFile), image.data, 0o644); err != nil {
		return err
	}
	if modulesDir != "" {
		err := walkModules(ctx, modulesDir, func(name string) error {
			return copyFile(filepath.Join(modulesDir, name), filepath.Join(dir, modulesTree, name))
		})
		if err != nil {
			return fmt.Errorf("copy the modules: %w", err)
		}
	}
	return fsutil.WriteJSON(filepath.Join(dir, catalogFile), modules)
}

// publish leaves an intact copy of k alone, since a server may be reading it.
func (s *Store) publish(ctx context.Context, staging string, k *Kernel) error {
	stored, err := digestFolder(ctx, k.dir)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil && stored == k.Digest {
		err = fsutil.Rename(filepath.Join(staging, catalogFile), filepath.Join(k.dir, catalogFile))
	} else {
		err = replaceFolder(staging, k.dir)
	}
	if err != nil {
		return err
	}
	return fsutil.WriteJSON(filepath.Join(s.dir, currentFile), pointer{Format, k.Release, k.Digest})
}

func replaceFolder(from, to string) error {
	dir, err := os.Open(from)
	if err != nil {
		return err
	}
	defer dir.Close()
	// One flush of the file system, rather than one for each of a thousand modules.
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: from, Err: err}
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return fsutil.Rename(from, to)
}

// removeAllBut removes other kernels, and what killed imports left. The caller holds the lock.
func (s *Store) removeAllBut(k *Kernel) error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		digest := "sha256:" + entry.Name()
		if strings.HasPrefix(entry.Name(), ".tmp-") || digestPattern.MatchString(digest) && digest != k.Digest {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

// digestFolder hashes the names and contents of a kernel's files, but not the catalog, which derives from them.
func digestFolder(ctx context.Context, dir string) (string, error) {
	hash := sha256.New()
	err := walkModules(ctx, dir, func(name string) error {
		if name == catalogFile {
			return nil
		}
		sum, err := fsutil.SHA256(filepath.Join(dir, name))
		fmt.Fprintf(hash, "%s %s\x00", sum, name)
		return err
	})
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}

// walkModules visits regular files in lexical order. It leaves out links, and the headers that some distributions
// keep beside their modules.
func walkModules(ctx context.Context, dir string, visit func(name string) error) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case entry.IsDir() && (name == "build" || name == "source"):
			return fs.SkipDir
		case entry.Type().IsRegular():
			return visit(name)
		}
		return nil
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
