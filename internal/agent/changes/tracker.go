// Package changes turns what happened to a folder into a layer, and applies such layers.
//
// It compares the folder with an index of its own rather than read an overlay's upper folder, which a guest cannot see
// under every runtime.
package changes

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick outlasts one step of the clock that stamps files. Without the wait, a write right after a walk could leave
// a file's times as they were.
const clockTick = 20 * time.Millisecond

// Tracker follows one folder. It is safe for concurrent use.
type Tracker struct {
	root   string
	mounts func() map[string]bool
	seed   maphash.Seed

	mu     sync.Mutex
	marked bool
	index  []entry
}

// entry is a file as it was at the mark. It is small, since a root may have a million.
type entry struct {
	name     string
	stamp    uint64
	children []entry // by name
}

// NewTracker follows root, but for the paths within it that mounts returns, which start with a slash.
func NewTracker(root string, mounts func() map[string]bool) *Tracker {
	return &Tracker{root: strings.TrimSuffix(root, "/"), mounts: mounts, seed: maphash.MakeSeed()}
}

// Mounts lists what is mounted on this process's root.
func Mounts() map[string]bool {
	points := map[string]bool{"/dev": true, "/proc": true, "/sys": true}
	table, _ := os.ReadFile("/proc/self/mountinfo") // a step may have unmounted it
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			// The kernel escapes as Go does.
			if point, err := strconv.Unquote(`"` + strings.ReplaceAll(fields[4], `"`, `\"`) + `"`); err == nil && point != "/" {
				points[point] = true
			}
		}
	}
	return points
}

// Mark notes the folder's state.
func (t *Tracker) Mark() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.advance(t.root, nil)
}

// MarkAs notes the state of the folder's lower layer, whose files show in an overlay as they are until they are changed.
func (t *Tracker) MarkAs(lower string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.index = nil
	return t.advance(lower, nil)
}

// Export writes what has changed since the mark as a tar with OCI whiteouts, and moves the mark.
func (t *Tracker) Export(w io.Writer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.marked {
		return errors.New("changes were asked for before a mark")
	}
	out := newLayer(t.root, w)
	if err := t.advance(t.root, out); err != nil {
		return err
	}
	return out.archive.Close()
}

func (t *Tracker) advance(root string, out *layer) (err error) {
	w := walk{Tracker: t, root: root, mounts: t.mounts(), out: out}
	t.index, err = w.folder("/", t.index)
	t.marked = err == nil
	time.Sleep(clockTick)
	return err
}

// walk is one pass over the folder. With no layer it only makes the index.
type walk struct {
	*Tracker
	root   string
	mounts map[string]bool
	out    *layer
}

type listed struct {
	name string
	stat unix.Stat_t
}

func (w walk) folder(dir string, before []entry) ([]entry, error) {
	files, err := w.list(dir)
	if err != nil {
		return nil, fmt.Errorf("list %.200q: %w", dir, err)
	}
	for _, old := range before {
		_, remains := slices.BinarySearchFunc(files, old.name, func(f listed, name string) int { return strings.Compare(f.name, name) })
		if !remains && w.out != nil {
			if err := w.out.whiteout(dir, old.name); err != nil {
				return nil, err
			}
		}
	}
	now := make([]entry, len(files))
	for i := range files {
		old := entry{name: files[i].name}
		if at, found := slices.BinarySearchFunc(before, old.name, func(e entry, name string) int { return strings.Compare(e.name, name) }); found {
			old = before[at]
		}
		if now[i], err = w.file(path.Join(dir, old.name), &files[i].stat, old); err != nil {
			return nil, err
		}
	}
	return now, nil
}

func (w walk) file(name string, stat *unix.Stat_t, old entry) (now entry, err error) {
	if w.mounts[name] {
		return old, nil
	}
	now = entry{name: old.name, stamp: w.stampOf(stat)}
	if w.out != nil && now.stamp != old.stamp {
		if err := w.out.add(name, stat); err != nil {
			return now, err
		}
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		now.children, err = w.folder(name, old.children)
	}
	return now, err
}

// list leaves out sockets, which a tar cannot hold.
func (w walk) list(dir string) ([]listed, error) {
	fd, err := unix.Open(w.root+dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	files := make([]listed, 0, len(names))
	for _, name := range names {
		file := listed{name: name}
		if err := unix.Fstatat(fd, name, &file.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, err
		} else if err == nil && file.stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
			files = append(files, file)
		}
	}
	return files, nil
}

// stampOf rests on the time of change, which no program can set back. The inode tells apart the like files of two
// folders that have swapped names; a folder's own is left out, since an overlay makes those up anew.
func (w walk) stampOf(s *unix.Stat_t) uint64 {
	facts := [...]int64{int64(s.Mode), int64(s.Uid), int64(s.Gid), s.Mtim.Nano(), s.Ctim.Nano(), 0, 0}
	if s.Mode&unix.S_IFMT != unix.S_IFDIR {
		facts[5], facts[6] = s.Size, int64(s.Ino)
	}
	return maphash.Comparable(w.seed, facts)
}
