package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// recentUse spares what one order has fetched or made for the next.
	recentUse = time.Minute
	// templateGrace is how long a template is kept after its last create.
	templateGrace     = 7 * 24 * time.Hour
	templatesInterval = time.Hour
)

func (m *Member) cachedFiles() string { return filepath.Join(m.Data.Cache(), "files") }

// cacheName has the mode too, which all of a file's names share.
func cacheName(f parcel.File) string { return fmt.Sprintf("%s.%o", f.Digest, uint32(f.Mode)) }

func (m *Member) openCache() error {
	err := cmp.Or(os.MkdirAll(m.cachedFiles(), 0o700), m.notePrograms())
	for _, folder := range []string{m.cachedFiles(), m.Data.Volumes()} {
		halfMade, _ := filepath.Glob(filepath.Join(folder, fsutil.TempPrefix+"*")) // it fails only for a folder with a strange name
		for _, path := range halfMade {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

func (m *Member) keepTidy(ctx context.Context, interval time.Duration) {
	for collectedAt := time.Now(); sleep(ctx, interval); {
		collect := time.Since(collectedAt) > templatesInterval
		holdings, err := m.tidy(ctx, collect)
		if err == nil && collect {
			collectedAt, err = time.Now(), m.collectTemplates(ctx, holdings)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, errs.Unavailable) {
			m.Log.Warn("cannot tidy the data folder, and will try again", "error", err)
		}
	}
}

// tidy removes what the cluster does not want the node to have, and then the cache's excess. The holdings may be brief, unless they are wanted whole.
func (m *Member) tidy(ctx context.Context, whole bool) (uplink.Holdings, error) {
	askedAt, has := time.Now(), m.Node.Belongings()
	holdings, err := ask(ctx, m, uplink.Inventory, uplink.InventoryQuestion{Snapshots: has.Snapshots, Brief: !whole && len(has.Volumes) == 0})
	if err != nil {
		return holdings, err
	}
	volumes := map[string]bool{}
	for _, h := range holdings.Sandboxes {
		for _, id := range h.Volumes {
			volumes[id] = true
		}
	}
	m.discard(ctx, slices.DeleteFunc(has.Sandboxes, func(id string) bool { _, kept := holdings.Sandboxes[id]; return kept }), askedAt,
		func(ctx context.Context, id string) error {
			m.Log.Warn("a sandbox is no longer this node's, and is removed", "sandbox", id)
			return m.Node.Discard(ctx, id)
		})
	m.discard(ctx, slices.DeleteFunc(has.Snapshots, func(id string) bool { _, kept := holdings.Snapshots[id]; return kept }), askedAt, m.Node.RemoveSnapshot)
	m.discard(ctx, slices.DeleteFunc(has.Volumes, func(id string) bool { return volumes[id] }), askedAt.Add(-recentUse), func(ctx context.Context, id string) error {
		m.setVolume(id, "")
		return m.Node.DiscardVolume(ctx, id)
	})
	m.trim(ctx, holdings, askedAt.Add(-recentUse))
	return holdings, nil
}

// discard passes over what has been used since a time.
func (m *Member) discard(ctx context.Context, ids []string, since time.Time, remove func(context.Context, string) error) {
	m.eachLocked(ctx, ids, "cannot remove what is not needed", func(ctx context.Context, id string) error {
		if m.lastUse(id).After(since) {
			return nil
		}
		return remove(ctx, id)
	})
}

func (m *Member) lastUse(id string) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usedAt[id]
}

// cached is a copy of a snapshot, of a sandbox at rest, or of a file.
type cached struct {
	id     string
	bytes  int64
	remove func(context.Context, string) error
}

// trim removes the least recently used copies until the rest fit. A file that a machine also has takes no room of its own.
func (m *Member) trim(ctx context.Context, holdings uplink.Holdings, since time.Time) {
	var copies []cached
	for id, onlyHere := range holdings.Snapshots {
		if !onlyHere {
			copies = append(copies, cached{id, m.Node.DescribeSnapshot(id).OwnBytes, m.Node.RemoveSnapshot})
		}
	}
	for id, h := range holdings.Sandboxes {
		if h.Saved {
			copies = append(copies, cached{id, m.Node.DiskBytes(id), m.news.addSurplus})
		}
	}
	files, _ := os.ReadDir(m.cachedFiles()) // a cache that cannot be read is empty
	for _, file := range slices.DeleteFunc(files, fs.DirEntry.IsDir) {
		if info, err := file.Info(); err == nil && !strings.HasPrefix(file.Name(), fsutil.TempPrefix) && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			copies = append(copies, cached{file.Name(), info.Sys().(*syscall.Stat_t).Blocks * 512, func(_ context.Context, name string) error {
				return os.Remove(filepath.Join(m.cachedFiles(), name))
			}})
		}
	}
	slices.SortFunc(copies, func(a, b cached) int { return m.lastUse(b.id).Compare(m.lastUse(a.id)) })
	room, remembered := m.CacheBytes, map[string]bool{}
	for _, c := range copies {
		if room, remembered[c.id] = room-c.bytes, true; room < 0 {
			m.discard(ctx, []string{c.id}, since, c.remove)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.usedAt, func(id string, at time.Time) bool { return !remembered[id] && at.Before(since) })
}

func (m *Member) collectTemplates(ctx context.Context, holdings uplink.Holdings) error {
	collection := image.Collection{Grace: templateGrace}
	for _, h := range holdings.Sandboxes {
		collection.InUse = append(collection.InUse, h.TemplateDigest)
	}
	garbage, err := m.Node.Templates().Collect(ctx, collection)
	if err != nil {
		return err
	}
	defer garbage.Free()
	return m.Node.TrimCache(garbage.Kept)
}
