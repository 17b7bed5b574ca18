package runtime

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Format is the version of a machine's folder, of the devices that its guest sees, and of its snapshots.
const Format = 1

// The names in a machine's folder that all runtimes share.
const (
	DescriptionFile = "machine.json"
	// SnapshotFolder exists exactly while the machine is suspended.
	SnapshotFolder = "snapshot"
	// ManifestFile is in a snapshot's folder.
	ManifestFile = "manifest.json"
	// RunFolder holds what lasts only as long as the machine's processes, such as the record of their jail.Cell.
	RunFolder = "run"
)

// Parts is all that a machine's saved memory depends on, besides its size and its disks.
type Parts struct {
	Runtime        Kind   `json:"runtime"`
	RuntimeVersion string `json:"runtime_version"`
	RuntimeDigest  string `json:"runtime_digest"`
	KernelRelease  string `json:"kernel_release"`
	KernelDigest   string `json:"kernel_digest"`
	AgentDigest    string `json:"agent_digest"`
	// ArgumentsDigest is of what hutch starts the runtime and the kernel with.
	ArgumentsDigest string `json:"arguments_digest"`
	// CPU is the host's model, and a digest of its features.
	CPU string `json:"cpu"`
}

// DigestArguments gives Parts.ArgumentsDigest.
func DigestArguments(arguments ...string) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Appendf(nil, "%q", arguments)))
}

// Fingerprint changes when any part does.
func (p Parts) Fingerprint() string {
	data, _ := json.Marshal(p) // only strings
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(data, Format)))[:32]
}

// Description is the content of DescriptionFile: a machine, and what it was last booted with.
type Description struct {
	Format int   `json:"format"`
	Size   Size  `json:"size"`
	Parts  Parts `json:"parts"`
}

// Manifest is the content of ManifestFile.
type Manifest struct {
	Description
	ID string `json:"id"`
	// Parent is the snapshot that the machine last started from, if any.
	Parent string `json:"parent,omitempty"`
	// Diff says that the memory is kept as what changed since Parent.
	Diff bool `json:"diff"`
	// OnlyInBoot is the host's fsutil.BootID, if the snapshot was not synced.
	OnlyInBoot string `json:"only_in_boot,omitempty"`
	// FileBytes has the sizes of the files beside it, for a runtime that would not notice in time that one was cut short.
	FileBytes map[string]int64 `json:"file_bytes,omitempty"`
}

// NewManifest is for a snapshot of the machine in dir, whose origin's manifest is in a folder if it has one.
func NewManifest(dir, originFolder string) (Manifest, error) {
	description, err := Describe(dir)
	var origin Manifest
	_ = fsutil.ReadJSON(filepath.Join(originFolder, ManifestFile), &origin) // a machine that was booted has none
	return Manifest{Description: description, ID: uuid.NewString(), Parent: origin.ID}, err
}

// Describe reads the description of the machine in dir.
func Describe(dir string) (Description, error) {
	var d Description
	if err := fsutil.ReadJSON(filepath.Join(dir, DescriptionFile), &d); err != nil {
		return d, err
	}
	return d, checkFormat(d.Format)
}

// ReadManifest reads the manifest in a snapshot's folder.
func ReadManifest(folder string) (Manifest, error) {
	var m Manifest
	if err := fsutil.ReadJSON(filepath.Join(folder, ManifestFile), &m); err != nil {
		return m, err
	}
	if m.OnlyInBoot != "" && m.OnlyInBoot != fsutil.BootID() {
		return m, errs.New(errs.Precondition, "the host restarted before the copy was made: fork again")
	}
	return m, checkFormat(m.Format)
}

// Suspended reports whether the machine in dir has saved memory.
func Suspended(dir string) bool { return fsutil.Exists(filepath.Join(dir, SnapshotFolder)) }

func checkFormat(found int) error {
	if found < 1 || found > Format {
		return errs.New(errs.Precondition, "the sandbox has format %d, and this hutch reads 1 to %d: upgrade hutch",
			found, Format)
	}
	return nil
}
