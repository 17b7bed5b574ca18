package blob

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// uploadsFolder holds what is not whole yet. No key can name it.
const uploadsFolder = ".uploads"

// folder is a Bucket with a file for each object. It never makes the folder itself, which may be on a share that is not mounted.
type folder string

func (f folder) String() string { return "file://" + string(f) }

func (f folder) path(key string) string { return filepath.Join(string(f), key) }

func uploadPrefix(key string) string { return fmt.Sprintf("%x-", sha256.Sum256([]byte(key))) }

func (f folder) Put(ctx context.Context, key string, content io.Reader) error {
	if err := checkKey(key); err != nil {
		return err
	} else if err := cmp.Or(f.makeFolder(uploadsFolder), f.makeFolder(path.Dir(key))); err != nil {
		return f.explain(ctx, err)
	}
	file, err := os.CreateTemp(f.path(uploadsFolder), uploadPrefix(key))
	if err != nil {
		return f.explain(ctx, err)
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it is gone if all went well
	defer file.Close()
	var contentErr error
	_, err = io.Copy(file, reader{io.NopCloser(content), ctx, func(_ context.Context, err error) error {
		contentErr = err
		return err
	}})
	if err = cmp.Or(err, ctx.Err(), file.Sync()); err == nil {
		err = fsutil.Rename(file.Name(), f.path(key))
	}
	return cmp.Or(contentErr, f.explain(ctx, err))
}

func (f folder) makeFolder(name string) error {
	if name == "." {
		return nil
	} else if err := f.makeFolder(path.Dir(name)); err != nil {
		return err
	} else if err := os.Mkdir(f.path(name), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsutil.Sync(f.path(path.Dir(name)))
}

func (f folder) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if found, err := f.Has(ctx, key); !found {
		return nil, cmp.Or(err, ErrNotFound)
	}
	file, err := os.Open(f.path(key))
	if err != nil {
		return nil, f.explain(ctx, err)
	}
	return reader{file, ctx, f.explain}, nil
}

func (f folder) Has(ctx context.Context, key string) (bool, error) {
	if err := cmp.Or(checkKey(key), ctx.Err()); err != nil {
		return false, err
	}
	info, err := os.Stat(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(string(f))
		return false, f.explain(ctx, err)
	}
	return err == nil && info.Mode().IsRegular(), f.explain(ctx, err)
}

func (f folder) Delete(ctx context.Context, key string) error {
	found, err := f.Has(ctx, key)
	if err != nil {
		return err
	} else if found {
		err = cmp.Or(os.Remove(f.path(key)), fsutil.Sync(f.path(path.Dir(key))))
	}
	uploads, _ := os.ReadDir(f.path(uploadsFolder)) // missing before the first
	for _, upload := range uploads {
		if strings.HasPrefix(upload.Name(), uploadPrefix(key)) {
			err = cmp.Or(err, os.Remove(filepath.Join(f.path(uploadsFolder), upload.Name())))
		}
	}
	return f.explain(ctx, err)
}

func (f folder) List(ctx context.Context, prefix string, visit func(key string) bool) error {
	return f.explain(ctx, fs.WalkDir(os.DirFS(string(f)), ".", func(key string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case key == uploadsFolder:
			return fs.SkipDir
		case !entry.IsDir() && strings.HasPrefix(key, prefix) && !visit(key):
			return fs.SkipAll
		}
		return nil
	}))
}

func (folder) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), Unavailable(err))
}

func (folder) Link(context.Context, string, time.Duration) (string, error) { return "", nil }
