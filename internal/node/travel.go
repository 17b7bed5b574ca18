package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// Travels reports whether a file of a machine's folder goes with it to another host. Those that grant something do not, since the host
// that it comes from could have written anything there.
func Travels(name string) bool {
	folder, last := filepath.Split(name)
	if strings.HasPrefix(last, fsutil.TempPrefix) || strings.HasSuffix(name, compressedSuffix) {
		return false
	}
	return folder == microvm.VMMFolder+"/" || folder == runtime.SnapshotFolder+"/" ||
		folder == "" && !slices.Contains([]string{runtime.VolumesFile, runtime.LimitsFile, runtime.RunFolder, gateway.OpenFile}, name)
}

// Luggage describes the files of a machine that is not live which go with it, and says which processor its memory needs, if it has any.
func Luggage(ctx context.Context, by *parcel.Surveyor, dir string) (files []parcel.File, memoryCPU string, err error) {
	caches := microvm.Caches(dir)
	eachFile(dir, func(path string, info fs.FileInfo) {
		if name := strings.TrimPrefix(path, dir+"/"); err == nil && !info.IsDir() && Travels(name) && !slices.Contains(caches, path) {
			files = append(files, parcel.File{})
			files[len(files)-1], err = by.Describe(ctx, path, name)
		}
	})
	if err != nil || !runtime.Suspended(dir) {
		return files, "", err
	}
	manifest, err := runtime.ReadManifest(filepath.Join(dir, runtime.SnapshotFolder))
	return files, manifest.Parts.CPU, err
}

// ExpandSnapshot undoes the compression of one in a folder that no node has open.
func ExpandSnapshot(dir string) error { return expand(dir, true) }

// UseSandbox gives read the folder of one that is not in memory, and still has its files.
func (n *Node) UseSandbox(id string, read func(dir string) error) error {
	if n.resident(id) != nil {
		return errors.New("the sandbox is in memory")
	} else if !n.runtimes.Sweeper(n.dir(id)).HasFiles(n.dir(id)) {
		return errs.New(errs.Precondition, "the sandbox's files have ended with its machine").With("reason", string(runtime.CauseFilesLost))
	}
	return read(n.dir(id))
}

// UseSnapshot gives read the folder of one, expanded.
func (n *Node) UseSnapshot(id string, read func(dir string) error) error {
	return n.snapshots.use(id, true, read)
}

// ReasonVolumeMissing is UseVolume's, for an image that is not there.
const ReasonVolumeMissing = "volume_missing"

// UseVolume gives read the image of one that no live machine writes to.
func (n *Node) UseVolume(ctx context.Context, id string, kind runtime.Kind, read func(path string) error) error {
	image, err := runtime.OpenImage(ctx, n.imagePath(id, kind), true)
	if errors.Is(err, fs.ErrNotExist) {
		return errs.New(errs.Precondition, "a volume's image is missing from its node: delete the sandbox, which leaves the volume as it was last sent").
			With("reason", ReasonVolumeMissing)
	} else if err != nil {
		return err
	}
	defer image.Close()
	return read(image.Name())
}

// ReceiveSandbox makes a sandbox of the Luggage that fill puts in a folder, in place of any with that ID.
func (n *Node) ReceiveSandbox(ctx context.Context, id string, spec Spec, policy egress.Policy, fill func(dir string) error) error {
	staging, err := n.snapshots.stage()
	if err != nil {
		return classify(err)
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the next start sweeps it
	if err := fill(staging); err != nil {
		return classify(err)
	}
	if err := cmp.Or(
		runtime.WriteLimits(staging, spec.Runtime, spec.Limits), runtime.WriteVolumes(staging, spec.Volumes), fsutil.SyncTree(staging), n.Remove(ctx, id, spec.Runtime),
	); err != nil {
		return classify(err)
	}
	err = fsutil.Rename(staging, n.dir(id))
	n.network(id).SetPolicy(policy)
	return err
}

// ReceiveSnapshot is ReceiveSandbox, for a snapshot.
func (n *Node) ReceiveSnapshot(id string, fill func(dir string) error) error {
	return classify(n.snapshots.add(id, func(dir string) error { return cmp.Or(fill(dir), fsutil.SyncTree(dir)) }))
}

// ReceiveVolume has fill replace one's image by a rename.
func (n *Node) ReceiveVolume(id string, kind runtime.Kind, fill func(path string) error) error {
	return classify(cmp.Or(fill(n.imagePath(id, kind)), fsutil.Sync(n.data.Volumes())))
}

// DiskBytes is the space that a sandbox's removal would free.
func (n *Node) DiskBytes(id string) (bytes int64) {
	eachFile(n.dir(id), func(_ string, info fs.FileInfo) { bytes += ownBytes(info) })
	return bytes
}

// Belongings are the IDs of what a node has.
type Belongings struct{ Sandboxes, Snapshots, Volumes []string }

// Belongings lists them.
func (n *Node) Belongings() Belongings {
	idsIn := func(folder string) (ids []string) {
		entries, _ := os.ReadDir(folder) // Open has made it
		for _, entry := range entries {
			if id, _, _ := strings.Cut(entry.Name(), "."); !strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	return Belongings{idsIn(n.data.Sandboxes()), idsIn(n.data.Snapshots()), idsIn(n.data.Volumes())}
}

// Discard is Remove, for a sandbox whose runtime nobody knows any more.
func (n *Node) Discard(ctx context.Context, id string) error {
	return n.Remove(ctx, id, n.runtimes.Sweeper(n.dir(id)).Kind())
}

// DiscardVolume is the same for a volume.
func (n *Node) DiscardVolume(ctx context.Context, id string) (err error) {
	for _, isolation := range runtime.Isolations {
		err = errors.Join(err, n.RemoveVolume(ctx, id, runtime.Kind{Isolation: isolation}))
	}
	return err
}

// BootedTemplates returns the ShortDigest of each that has a boot snapshot.
func (n *Node) BootedTemplates() (short []string) {
	for _, name := range n.boots.names() {
		short = append(short, parseSnapshotName(name).template)
	}
	return slices.Compact(short) // the names are in order
}
