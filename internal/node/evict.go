package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// DefaultCacheMiB is the usual budget of root images and boot snapshots together.
const DefaultCacheMiB = 20 << 10

const shortDigestDigits = 24

// BootSnapshot describes one in the cache.
type BootSnapshot struct {
	Name            string
	VCPU, MemoryMiB int

	template string // a short digest
}

// SetCacheBudget bounds the root images and boot snapshots, from the next boot or TrimCache on.
func (n *Node) SetCacheBudget(bytes int64) { n.boots.budgetBytes.Store(bytes) }

// TrimCache removes the boot snapshots of all but those templates, and then what is over the budget.
func (n *Node) TrimCache(templateDigests map[string]bool) (err error) {
	kept := map[string]bool{}
	for digest := range templateDigests {
		kept[ShortDigest(digest)] = true
	}
	n.pools.drain(func(spec Spec) bool { return !templateDigests[spec.TemplateDigest] })
	for _, name := range n.boots.names() {
		if !kept[parseSnapshotName(name).template] {
			err = errors.Join(err, n.boots.remove(filepath.Join(n.boots.dir, name)))
		}
	}
	return errors.Join(err, n.boots.evict(""))
}

// BootSnapshots returns a way to look up those that each template has now.
func (n *Node) BootSnapshots() func(templateDigest string) []BootSnapshot {
	byTemplate := map[string][]BootSnapshot{}
	for _, name := range n.boots.names() {
		snapshot := parseSnapshotName(name)
		byTemplate[snapshot.template] = append(byTemplate[snapshot.template], snapshot)
	}
	return func(digest string) []BootSnapshot { return byTemplate[ShortDigest(digest)] }
}

// ShortDigest is how the cache knows a template.
func ShortDigest(digest string) string {
	return fmt.Sprintf("%.*s", shortDigestDigits, strings.TrimPrefix(digest, "sha256:"))
}

// parseSnapshotName gives a name of another form no size, and a template that nobody has.
func parseSnapshotName(name string) BootSnapshot {
	s := BootSnapshot{Name: name}
	_, _ = fmt.Sscan(strings.ReplaceAll(name, ".", " "), &s.template, &s.VCPU, &s.MemoryMiB)
	return s
}

func (c *bootCache) names() (names []string) {
	entries, _ := os.ReadDir(c.dir) // a cache that cannot be read is empty
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// cached is a boot snapshot or a root image.
type cached struct {
	path   string
	bytes  int64
	usedAt time.Time
	remove func(path string) error
	// spared is for the newest snapshot, and its image.
	spared bool
}

// evict removes the snapshots that newest replaces or that no create would look for, and then the least recently used of
// all, until the rest fits.
func (c *bootCache) evict(newest string) (err error) {
	c.evicting.Lock()
	defer c.evicting.Unlock()
	request, _, _ := strings.Cut(newest, "-")
	for _, name := range c.names() {
		if name != newest && strings.HasPrefix(name, request+"-") || parseSnapshotName(name).VCPU == 0 {
			err = errors.Join(err, c.remove(filepath.Join(c.dir, name)))
		}
	}
	items, listErr := c.measure(newest)
	excess := -c.budgetBytes.Load()
	for _, item := range items {
		excess += item.bytes
	}
	slices.SortStableFunc(items, func(a, b cached) int { return a.usedAt.Compare(b.usedAt) })
	for _, item := range items {
		if excess > 0 && !item.spared {
			excess, err = excess-item.bytes, errors.Join(err, item.remove(item.path))
		}
	}
	return errors.Join(err, listErr)
}

// measure lists the snapshots, and then the images. An image counts as used when its snapshots were, so it goes after the
// last of them. One that a sandbox links to is left out: it is that sandbox's, and removing it would free nothing.
func (c *bootCache) measure(newest string) (items []cached, err error) {
	type rootImage struct {
		cached
		otherLinks uint64
	}
	images := map[uint64]*rootImage{} // by inode
	paths, err := c.templates.RootImages()
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			links := uint64(stat.Nlink) //nolint:unconvert // it has 32 bits on arm64
			images[stat.Ino] = &rootImage{cached{path, diskBytes(stat), info.ModTime(), c.templates.RemoveRootImage, false}, links - 1}
		}
	}
	counted := map[uint64]bool{} // Snapshots share their copies of a runtime.
	for _, name := range c.names() {
		snapshot := cached{path: filepath.Join(c.dir, name), remove: c.remove, spared: name == newest}
		eachFile(snapshot.path, func(path string, info fs.FileInfo) {
			stat := info.Sys().(*syscall.Stat_t)
			switch image := images[stat.Ino]; {
			case path == snapshot.path:
				snapshot.usedAt = info.ModTime()
			case image != nil:
				image.otherLinks--
				image.spared = image.spared || snapshot.spared
				if snapshot.usedAt.After(image.usedAt) {
					image.usedAt = snapshot.usedAt
				}
			case !counted[stat.Ino]:
				counted[stat.Ino] = true
				snapshot.bytes += diskBytes(stat)
			}
		})
		items = append(items, snapshot)
	}
	for _, image := range images {
		if image.otherLinks == 0 {
			items = append(items, image.cached)
		}
	}
	return items, err
}

// eachFile visits dir first, and skips what vanishes meanwhile.
func eachFile(dir string, visit func(path string, info fs.FileInfo)) {
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return nil
	})
}

func diskBytes(stat *syscall.Stat_t) int64 { return stat.Blocks * 512 }
