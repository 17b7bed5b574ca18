package member

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// useFiles gives use the folder that an order is about, or for a volume its image.
func (m *Member) useFiles(caller context.Context, o uplink.Order, use func(path string) error) error {
	return m.perform(caller, o, func(ctx context.Context) error {
		switch {
		case o.Volume != "":
			return m.Node.UseVolume(ctx, o.Volume, o.Spec.Runtime, use)
		case o.Snapshot != "":
			return m.Node.UseSnapshot(o.Snapshot, use)
		default:
			return m.Node.UseSandbox(o.Sandbox, use)
		}
	})
}

func (m *Member) survey(ctx context.Context, o uplink.Order) (c store.Contents, err error) {
	err = m.useFiles(ctx, o, func(path string) (err error) {
		if o.Volume == "" {
			c.Files, c.MemoryCPU, err = node.Luggage(ctx, &m.surveyor, path)
			return err
		}
		f, err := m.surveyor.Describe(ctx, path, string(depot.Volume))
		if c.Files = []parcel.File{f}; err == nil {
			m.setVolume(o.Volume, f.Digest)
		}
		return err
	})
	return c, err
}

func (m *Member) send(ctx context.Context, o uplink.Order, to io.Writer) error {
	return m.useFiles(ctx, o, func(path string) error {
		if o.Volume != "" {
			return parcel.Pack(ctx, to, path)
		} else if !filepath.IsLocal(o.File) || !node.Travels(o.File) {
			return errors.New("the file does not travel")
		}
		return parcel.Pack(ctx, to, filepath.Join(path, o.File))
	})
}

// setVolume takes "" for an image that may come to differ from the bucket's. It returns the digest that the image had.
func (m *Member) setVolume(id, digest string) (had string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if had, m.volumes[id] = m.volumes[id], digest; digest == "" {
		delete(m.volumes, id)
	}
	return had
}

func (m *Member) beforeWriting(spec node.Spec) {
	for _, v := range spec.Volumes.All() {
		if !v.ReadOnly {
			m.setVolume(node.VolumeID(v), "")
		}
	}
}

// source is the replica whose order is under way.
type source struct {
	*Member
	session *uplink.Session
}

func (s source) list(ctx context.Context, bundle string) (uplink.Listing, error) {
	listing, err := uplink.List.Do(ctx, s.session, bundle)
	if err != nil {
		return listing, err
	}
	return listing, parcel.Check(listing.Files)
}

func (s source) download(ctx context.Context, bundle string, f parcel.File, path string) error {
	defer timing.End(ctx, "fetch")
	return uplink.Fetch.Read(ctx, s.session, uplink.Wanted{Bundle: bundle, Name: f.Name}, func(stream io.Reader) error { return parcel.Unpack(stream, path, f) })
}

// share links a file that never changes from the cache, where it is downloaded once, however many wait.
func (s source) share(ctx context.Context, bundle string, f parcel.File, path string) error {
	name := cacheName(f)
	unlock, err := s.locks.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	defer s.noteUse(name)
	cached := filepath.Join(s.cachedFiles(), name)
	if !fsutil.Exists(cached) {
		if err := s.download(ctx, bundle, f, cached); err != nil {
			return err
		}
	}
	return fsutil.Share(cached, path)
}

// fill fetches a machine into an empty folder.
func (s source) fill(ctx context.Context, bundle, dir string, withMemory bool) error {
	listing, err := s.list(ctx, bundle)
	for i := 0; i < len(listing.Files) && err == nil; i++ {
		f, fetch := listing.Files[i], s.download
		path := filepath.Join(dir, f.Name)
		if !node.Travels(f.Name) {
			return errs.New(errs.Precondition, "the saved machine has %s, which no node would send: delete it", f.Name)
		} else if microvm.IsShared(f.Name) {
			fetch = s.share
		}
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			err = fetch(ctx, bundle, f, path)
		}
		if err == nil && !s.mayRun(f, path, listing.Programs) {
			// A boot takes this node's own program.
			if err = os.Remove(path); withMemory && listing.MemoryCPU != "" {
				err = errStrangeProgram(f)
			}
		}
	}
	return err
}

func (s source) receiveSandbox(ctx context.Context, o uplink.Order, _ *uplink.Result) error {
	if err := s.receiveVolumes(ctx, o.Spec); err != nil {
		return err
	}
	return s.Node.ReceiveSandbox(ctx, o.Sandbox, o.Spec, o.Policy, func(dir string) error {
		return s.fill(ctx, depot.Sandbox.Bundle(o.Sandbox), dir, !o.Wake.DiscardMemory)
	})
}

func (s source) ensureSnapshot(ctx context.Context, id string, withMemory bool) error {
	unlock, err := s.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if fsutil.Exists(filepath.Join(s.Data.Snapshots(), id)) {
		return nil
	}
	return s.Node.ReceiveSnapshot(id, func(dir string) error { return s.fill(ctx, depot.Snapshot.Bundle(id), dir, withMemory) })
}

func (s source) receiveVolumes(ctx context.Context, spec node.Spec) error {
	for _, v := range spec.Volumes.All() {
		if err := s.receiveVolume(ctx, node.VolumeID(v), spec); err != nil {
			return err
		}
	}
	return nil
}

func (s source) receiveVolume(ctx context.Context, id string, spec node.Spec) error {
	unlock, err := s.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	listing, err := s.list(ctx, depot.Volume.Bundle(id))
	if err != nil {
		return err
	}
	f := listing.Files[0]
	if s.setVolume(id, "") != f.Digest {
		err = s.Node.ReceiveVolume(id, spec.Runtime, func(path string) error { return s.download(ctx, depot.Volume.Bundle(id), f, path) })
	}
	if err == nil {
		s.setVolume(id, f.Digest)
	}
	return err
}

// ensureTemplate builds the root image, which is all that a node needs of the layers.
func (s source) ensureTemplate(ctx context.Context, o uplink.Order) error {
	templates := s.Node.Templates()
	err := templates.KeepManifest(o.Template)
	t, getErr := templates.Get(o.Spec.TemplateDigest)
	if err = cmp.Or(err, getErr); err != nil || templates.HasRootImage(t) {
		return err
	}
	layers, err := os.MkdirTemp(s.cachedFiles(), fsutil.TempPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(layers) //nolint:errcheck // the next start sweeps it
	for _, digest := range t.Layers {
		bundle, path := depot.Layer.Bundle(digest), filepath.Join(layers, image.LayerFile(digest))
		listing, err := s.list(ctx, bundle)
		if err == nil && !fsutil.Exists(path) { // a template may have a layer twice
			err = s.share(ctx, bundle, listing.Files[0], path)
		}
		if err != nil {
			return err
		}
	}
	_, err = templates.WithLayersIn(layers).RootImage(ctx, t)
	return err
}
