package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// Builds' records are documents in BuildsFolder, as on one machine they are files: in JobsFolder, within each project's own.
const (
	BuildsFolder = "builds"
	JobsFolder   = "jobs"
)

// Moved counts what MoveIn has done.
type Moved struct{ Sandboxes, Snapshots, Volumes int }

// MoveIn makes a cluster of one machine, whose server is stopped. Its sandboxes in memory stay, and the rest is sent to the bucket. enrol makes the
// folder a node's, and returns that one's ID. If it is cut short, it may be repeated.
func MoveIn(ctx context.Context, f Foundation, enrol func(*Cluster) (string, error)) (moved Moved, _ error) {
	c, found, err := readCharter(f.Store)
	if err == nil && !found {
		c, err = f.found(ctx, true)
	}
	if err != nil {
		return moved, err
	} else if !c.Moving {
		return moved, errs.New(errs.Conflict, "the templates and snapshots of %s are in a bucket already", f.Data)
	}
	m := &mover{}
	if m.Cluster, err = f.open(ctx, c); err != nil {
		return moved, err
	} else if m.node, err = enrol(m.Cluster); err != nil {
		return moved, err
	} else if err := m.moveAll(ctx); err != nil {
		return moved, err
	}
	c.Moving = false
	done, err := document.JSON(c)
	return m.Moved, cmp.Or(err, document.Write(f.Store.Documents(clusterFolder), charterName, done))
}

type mover struct {
	*Cluster
	Moved
	node     string
	surveyor parcel.Surveyor
}

func (m *mover) moveAll(ctx context.Context) error {
	began := store.Now()
	inUse, err := m.templatesInUse(ctx)
	for _, step := range []func() error{
		func() error { return m.PublishFolder(ctx, func(string, string) bool { return true }) },
		func() error { return m.templates.CopyTemplates(ctx, image.NewStore(m.data.Templates()), inUse) },
		func() error {
			return m.store.EachPlacement(ctx, store.AllProjects, func(p store.Placement) error { return m.store.Unplace(ctx, p.ID) })
		},
		// Snapshots come first, since a lost sandbox is brought back from whichever bundle is the later.
		func() error {
			return m.store.EachSnapshot(ctx, store.AllProjects, func(s store.Snapshot) error { return m.moveSnapshot(ctx, s) })
		},
		func() error {
			return m.store.EachSandbox(ctx, store.AllProjects, func(s store.Sandbox) error { return m.moveSandbox(ctx, s) })
		},
		func() error {
			return m.store.EachVolume(ctx, store.AllProjects, func(v store.Volume) error { return m.moveVolume(ctx, v) })
		},
		func() error { return m.dropOlder(ctx, began) },
		m.moveBuilds,
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

// dropOlder is for what an earlier try has sent of things that a server has since woken or deleted.
func (m *mover) dropOlder(ctx context.Context, than time.Time) error {
	for _, kind := range []depot.Kind{depot.Sandbox, depot.Snapshot, depot.Volume} {
		names, err := m.store.OldBundles(ctx, kind.Bundle(""), than)
		for i := 0; i < len(names) && err == nil; i++ {
			err = m.store.DropIfOld(ctx, names[i], than)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) moveBuilds() error {
	from := document.Folder(m.data.Builds())
	owners, _ := os.ReadDir(m.data.Builds()) // there is none before the first build
	folders := []string{JobsFolder}
	for _, owner := range owners {
		if owner.IsDir() {
			folders = append(folders, filepath.Join(owner.Name(), JobsFolder))
		}
	}
	for _, folder := range folders {
		names, err := from.List(folder)
		for i := 0; i < len(names) && err == nil; i++ {
			var content []byte
			if content, err = from.Read(filepath.Join(folder, names[i])); err == nil {
				err = document.Write(m.store.Documents(BuildsFolder), filepath.Join(folder, names[i]), content)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) moveSandbox(ctx context.Context, s store.Sandbox) error {
	m.Sandboxes++
	p, dir := store.Placement{ID: s.ID, ProjectID: s.ProjectID, NodeID: m.node, Holds: store.HoldsNewer}, filepath.Join(m.data.Sandboxes(), s.ID)
	err := m.vouchForRunsc(ctx, dir)
	if err == nil && (s.State == store.Suspended || s.State == store.Stopped) && fsutil.Exists(dir) {
		p.Holds, err = store.HoldsSame, m.sendMachine(ctx, depot.Sandbox.Bundle(s.ID), dir)
	}
	if err != nil {
		return err
	}
	return m.store.Place(ctx, p)
}

func (m *mover) sendMachine(ctx context.Context, bundle, dir string) (err error) {
	var contents store.Contents
	if contents.Files, contents.MemoryCPU, err = node.Luggage(ctx, &m.surveyor, dir); err == nil {
		err = m.Depot.Save(ctx, map[string]depot.Shipment{bundle: depot.ShipFolder(ctx, contents, func(name string) string { return filepath.Join(dir, name) })})
	}
	if err != nil {
		return fmt.Errorf("send %s: %w", dir, err)
	}
	return nil
}

// vouchForRunsc is for a machine of an earlier release, which no replica will come with.
func (m *mover) vouchForRunsc(ctx context.Context, dir string) error {
	f, err := m.surveyor.Describe(ctx, filepath.Join(dir, microvm.VMMFolder, gvisor.Name), gvisor.Program)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return m.vouchFor(f)
}

func (m *mover) moveSnapshot(ctx context.Context, s store.Snapshot) error {
	p := store.Placement{ID: s.ID, ProjectID: s.ProjectID, NodeID: m.node, Holds: store.HoldsNewer}
	if dir := filepath.Join(m.data.Snapshots(), s.ID); s.Kept && fsutil.Exists(dir) {
		m.Snapshots, p.Holds = m.Snapshots+1, store.HoldsSame
		if err := cmp.Or(node.ExpandSnapshot(dir), m.vouchForRunsc(ctx, dir)); err != nil {
			return err
		} else if err := m.sendMachine(ctx, depot.Snapshot.Bundle(s.ID), dir); err != nil {
			return err
		}
	}
	return m.store.Place(ctx, p)
}

// moveVolume takes one that a sandbox is writing to as a crash would leave it, until that sandbox next rests.
func (m *mover) moveVolume(ctx context.Context, v store.Volume) error {
	if !v.Kept {
		return nil
	}
	m.Volumes++
	still := filepath.Join(m.data.Volumes(), fsutil.TempPrefix+v.ID)
	defer os.Remove(still) //nolint:errcheck // the next try removes it
	err := cmp.Or(os.RemoveAll(still), fsutil.Clone(filepath.Join(m.data.Volumes(), filepath.Base(node.VolumeImage(v.ID, v.Runtime))), still))
	f, describeErr := m.surveyor.Describe(ctx, still, string(depot.Volume))
	if err = cmp.Or(err, describeErr); err != nil {
		return fmt.Errorf("send %s: %w", v.ID, err)
	}
	return m.Depot.Save(ctx, map[string]depot.Shipment{
		depot.Volume.Bundle(v.ID): depot.ShipFolder(ctx, store.Contents{Files: []parcel.File{f}}, func(string) string { return still }),
	})
}
