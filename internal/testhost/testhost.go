// Package testhost gives tests a data folder with a real kernel and template, and the built programs.
package testhost

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

// The variables that `make test` sets.
const (
	EnvData = "HUTCH_TEST_DATA" // a folder that `hutch setup` has prepared
	EnvBin  = "HUTCH_TEST_BIN"  // the folder of the built programs
	// EnvServer is the program hutch with the race detector.
	EnvServer = "HUTCH_TEST_SERVER"
	// EnvRuntime is set by `make test-firecracker`.
	EnvRuntime = "HUTCH_TEST_RUNTIME"
)

// Require skips a test that needs real guests if the host has not been prepared for them.
func Require(t testing.TB) {
	t.Helper()
	if testing.Short() || os.Getenv(EnvData) == "" || os.Getenv(EnvBin) == "" {
		t.Skip("NOT TESTED: this needs real guests, which `make test` prepares")
	}
}

// Program returns the path of a built program.
func Program(name string) string { return filepath.Join(os.Getenv(EnvBin), name) }

// Server returns the program for a server that a test starts.
func Server() string { return cmp.Or(os.Getenv(EnvServer), Program("hutch")) }

// Data returns a new data folder, as `hutch setup` leaves it. The end of the test stops whatever still lives there.
func Data(t testing.TB) datadir.Dir {
	t.Helper()
	return lasting(t, NewData)
}

// EmptyData is Data for a machine on which `hutch setup` has never run.
func EmptyData(t testing.TB) datadir.Dir {
	t.Helper()
	return lasting(t, newEmptyData)
}

func lasting(t testing.TB, create func() (datadir.Dir, error)) datadir.Dir {
	t.Helper()
	Require(t)
	data, err := create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := RemoveData(data); err != nil {
			t.Error(err)
		}
	})
	return data
}

// newEmptyData is beside the prepared folder, since hard links stay within a file system.
func newEmptyData() (datadir.Dir, error) {
	path, err := os.MkdirTemp(filepath.Dir(os.Getenv(EnvData)), "test-")
	return datadir.Dir(path), err
}

// NewData is Data for a folder that several tests share.
func NewData() (datadir.Dir, error) {
	data, err := newEmptyData()
	if err != nil {
		return "", err
	}
	prepared := datadir.Dir(os.Getenv(EnvData))
	return data, errors.Join(
		Share(prepared.Kernels(), data.Kernels()),
		Share(prepared.Templates(), data.Templates()),
		Share(prepared.Probes(), data.Probes()),
		Share(prepared.BootSnapshots(), data.BootSnapshots()),
		Share(prepared.SetupRecord(), data.SetupRecord()),
	)
}

// RemoveData stops every machine in a data folder, and removes it.
func RemoveData(data datadir.Dir) error {
	runtimes, err := catalog.New(catalog.Options{Data: data})
	if err != nil {
		return err
	}
	for _, folder := range []string{data.Sandboxes(), data.Spares(), data.BootSnapshots(), data.Probes()} {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if dir := filepath.Join(folder, entry.Name()); entry.IsDir() {
				err = errors.Join(err, runtime.Destroy(context.Background(), runtimes.Sweeper(dir), dir))
			}
		}
	}
	return errors.Join(err, os.RemoveAll(string(data)))
}

// Share links every file under from, if there is such a name.
func Share(from, to string) error {
	if !fsutil.Exists(from) {
		return nil
	}
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + path[len(from):]
		if entry.IsDir() {
			return os.Mkdir(target, 0o700)
		}
		return os.Link(path, target)
	})
}
