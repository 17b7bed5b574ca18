package node

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const itemBytes = 256 << 10

// filledCache has the images a to d, of which a sandbox uses d, and snapshots of one size. All is listed oldest first.
func filledCache(t *testing.T) (c *bootCache, left func() string) {
	dir := t.TempDir()
	c = newBootCache(filepath.Join(dir, "boot"), image.NewStore(dir), nil, slog.Default())
	t.Cleanup(c.close)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	now := time.Now().Add(-time.Hour)
	age := func(path string) {
		now = now.Add(time.Minute)
		check(os.Chtimes(path, now, now))
	}
	write := func(path string) {
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, bytes.Repeat([]byte("x"), itemBytes), 0o600))
	}
	imagePath := func(letter string) string { return filepath.Join(dir, "images", strings.Repeat(letter, 64)+".erofs") }
	for _, letter := range []string{"d", "c", "b", "a"} {
		write(imagePath(letter))
		age(imagePath(letter))
	}
	check(os.Link(imagePath("d"), filepath.Join(dir, "sandbox")))
	for _, name := range []string{"b.1-x", "d.1-x", "c.1-x", "b.2-old", "b.2-new"} {
		write(filepath.Join(c.dir, name, "memory"))
		check(os.Link(imagePath(name[:1]), filepath.Join(c.dir, name, "root.img")))
		age(filepath.Join(c.dir, name))
	}
	write(filepath.Join(c.dir, fsutil.TempPrefix+"building", "memory"))
	return c, func() string {
		names := c.names()
		images, err := c.templates.RootImages()
		check(err)
		for _, path := range images {
			names = append(names, filepath.Base(path)[:1])
		}
		return strings.Join(names, " ")
	}
}

func TestEvictionTakesTheReplacedAndTheLeastUsed(t *testing.T) {
	for room, want := range map[int64]string{
		7: "b.1-x b.2-new c.1-x d.1-x a b c d",
		6: "b.1-x b.2-new c.1-x d.1-x b c d",
		4: "b.2-new c.1-x b c d",
		3: "b.2-new b c d",
		0: "b.2-new b d",
	} {
		c, left := filledCache(t)
		c.budgetBytes.Store(room*itemBytes + itemBytes/2)
		if err := c.evict("b.2-new"); err != nil || left() != want {
			t.Errorf("room for %d left %s, %v; want %s", room, left(), err, want)
		}
	}
}

func TestSnapshotsGoWithTheirTemplate(t *testing.T) {
	c, left := filledCache(t)
	n := &Node{pools: newPools(nil, 0), boots: c}
	if got := n.BootSnapshots()("sha256:b"); len(got) != 3 || got[0].VCPU != 1 {
		t.Errorf("got %+v", got)
	}
	if err := n.TrimCache(map[string]bool{"sha256:c": true}); err != nil || left() != "c.1-x a b c d" {
		t.Errorf("left %s, %v", left(), err)
	}
}
