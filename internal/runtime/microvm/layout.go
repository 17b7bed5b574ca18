package microvm

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Names that a Driver passes to its VMM.
const (
	RunFolder = runtime.RunFolder
	// VMMFolder holds the program and its files.
	VMMFolder     = "vmm"
	ConsoleFile   = "run/console"
	KernelFile    = "run/vmlinux"
	InitramfsFile = "run/initramfs"
	ControlSocket = "run/control.sock"
	AgentSocket   = "run/agent.sock"

	// StateFile and MemoryFile are in a snapshot's folder.
	StateFile  = "state"
	MemoryFile = "memory"

	// SavedState is where the VMM writes its StateFile.
	SavedState = RunFolder + "/" + StateFile
	// ScratchMemory is the Driver's to use.
	ScratchMemory = RunFolder + "/" + MemoryFile

	TapName = "tap0"
	// DiskID is the Drive that the guest writes its files to.
	DiskID = "disk"
)

const (
	originFolder = "origin"
	savingFolder = "run/saving"
	rootFile     = "root.img"
	diskFile     = "disk.img"

	// Firecracker and the guest's kernel both take a disk of one page; neither takes none.
	emptyVolumeBytes = 4096
)

// Drive is a block device.
type Drive struct {
	ID, File string
	ReadOnly bool
	// source, if set, is what the VMM finds under the name File.
	source string
}

var volumeSlots = []Drive{
	{ID: "volume0", File: "volume0.img"},
	{ID: "volume1", File: "volume1.img"},
	{ID: "volume2", File: "volume2.img"},
	{ID: "volume3", File: "volume3.img"},
}

// Drives lists a machine's, in the guest's order.
func Drives() []Drive {
	return append([]Drive{{ID: "root", File: rootFile, ReadOnly: true}, {ID: DiskID, File: diskFile}}, volumeSlots...)
}

func createVolumeSlots(dir string) error {
	for _, slot := range volumeSlots {
		if err := fsutil.CreateSparse(filepath.Join(dir, slot.File), emptyVolumeBytes); err != nil {
			return err
		}
	}
	return nil
}

// ShareParts gives a new machine the files of another that neither will change, and that all runtimes have.
func ShareParts(dir, source string) error {
	return errors.Join(
		fsutil.Share(filepath.Join(source, runtime.DescriptionFile), filepath.Join(dir, runtime.DescriptionFile)),
		fsutil.Share(filepath.Join(source, rootFile), filepath.Join(dir, rootFile)),
		ShareFolder(filepath.Join(source, VMMFolder), filepath.Join(dir, VMMFolder)),
	)
}

// copyDrives gives a new machine all of another but its memory.
func copyDrives(dir, source string) error {
	return errors.Join(ShareParts(dir, source), fsutil.Clone(filepath.Join(source, diskFile), filepath.Join(dir, diskFile)), createVolumeSlots(dir))
}

// ShareFolder makes a new folder of links to the files of another.
func ShareFolder(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return shareFiles(from, to, names...)
}

func shareFiles(from, to string, names ...string) error {
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, name := range names {
		if err := fsutil.Share(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func removeAll(dir string, names ...string) error {
	var failures error
	for _, name := range names {
		failures = errors.Join(failures, os.RemoveAll(filepath.Join(dir, name)))
	}
	return failures
}
