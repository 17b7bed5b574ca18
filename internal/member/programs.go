package member

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/runtime/firecracker"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
)

// A saved machine brings its runtime's program along. runsc starts as root, and so does the loader that lists a VMM's libraries, so
// one node could take another over by what it saves.

var programNames = []string{gvisor.Name, qemu.Name, firecracker.Name}

// ownPrograms has an empty file for the digest of each that has ever been installed here.
func (m *Member) ownPrograms() string { return filepath.Join(m.Data.Cache(), "programs") }

func (m *Member) notePrograms() error {
	err := os.MkdirAll(m.ownPrograms(), 0o700)
	kept, _ := os.ReadDir(m.Data.Runtimes()) // missing until a runtime is used
	for _, folder := range kept {
		for _, name := range programNames {
			if f, missing := m.surveyor.Describe(context.Background(), filepath.Join(m.Data.Runtimes(), folder.Name(), name), name); missing == nil && err == nil {
				err = os.WriteFile(filepath.Join(m.ownPrograms(), f.Digest), nil, 0o600)
			}
		}
	}
	return err
}

// mayRun also holds for a file that is no such program, and for a VMM that needs no loader, which runs only in its jail.
func (m *Member) mayRun(f parcel.File, path string, vouched []string) bool {
	folder, name := filepath.Split(f.Name)
	return folder != microvm.VMMFolder+"/" || !slices.Contains(programNames, name) || slices.Contains(vouched, f.Digest) ||
		fsutil.Exists(filepath.Join(m.ownPrograms(), f.Digest)) || name != gvisor.Name && jail.IsStatic(path)
}

func errStrangeProgram(f parcel.File) error {
	return errs.New(errs.Precondition, "the memory was saved by a build of %s that neither this node nor a replica has had: "+
		"give the nodes the same one, or start from the files alone, with discard_memory", filepath.Base(f.Name)).With("reason", "memory_not_restorable")
}
