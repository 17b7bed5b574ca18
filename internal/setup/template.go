package setup

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	defaultUser    = "user"
	maxPasswdBytes = 1 << 20
)

func (j *job) makeTemplate(ctx context.Context) (record TemplateRecord, err error) {
	archive := j.RootFS
	if j.templateFrom == distribution {
		if archive, record, err = j.bootstrap(ctx, recipe{packages: basePackages}); err != nil {
			return record, err
		}
	}
	store := image.NewStore(j.Data.Templates())
	layer, err := j.storeFiles(ctx, store, archive)
	if err != nil {
		return record, err
	}
	config := baseConfig()
	if j.templateFrom == userFiles {
		found := false
		err := store.ReadLayer(ctx, layer, func(r io.Reader) (err error) {
			found, err = hasAccount(r, defaultUser)
			return err
		})
		if err != nil {
			return record, err
		}
		if !found {
			j.progress.say("warning: %s has no account %q, so commands will run as root", archive, defaultUser)
			config.User = ""
		}
	}
	template, err := store.Add([]string{layer}, config)
	record.Digest, record.Stamp = template.Digest, j.templateStamp
	return record, err
}

// baseConfig leaves PATH alone: it also serves commands run as root, which must not find the user's programs in it.
func baseConfig() image.Config {
	return image.Config{User: defaultUser, Env: map[string]string{"LANG": "C.UTF-8"}}
}

func (j *job) storeFiles(ctx context.Context, store *image.Store, archive string) (layer string, err error) {
	j.progress.say("template: storing its files")
	file, err := os.Open(archive)
	if err != nil {
		return "", errs.New(errs.Invalid, "cannot read --rootfs: %w", err)
	}
	defer file.Close()
	return store.AddLayer(ctx, file)
}

func hasAccount(r io.Reader, name string) (found bool, err error) {
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return false, err
		}
		if path.Clean("/"+header.Name) == "/etc/passwd" {
			passwd, err := io.ReadAll(io.LimitReader(archive, maxPasswdBytes))
			if err != nil {
				return false, err
			}
			found = strings.Contains("\n"+string(passwd), "\n"+name+":")
		}
	}
}
