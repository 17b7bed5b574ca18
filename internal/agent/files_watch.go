package agent

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/tree"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxWatchedDirectories = 65_536
	watchedEvents         = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

var (
	// kernelDirectories are watched only if they are asked for by name.
	kernelDirectories = []string{"/proc", "/sys", "/dev"}

	errTooManyWatches = fail(wire.ReasonTooManyWatches, "the sandbox can watch no more directories: watch a smaller tree, or end other watches")
	errRootsGone      = errors.New("nothing is left to watch")
)

// watcher turns inotify's events into changes to paths. Its methods must run with its user's permissions.
type watcher struct {
	// descend says whether to watch a directory below a root.
	descend func(path string) bool
	// report is called with mu held.
	report func(event wire.FileEvent, isDir bool)

	events *os.File
	fd     int

	mu     sync.Mutex
	buffer []byte
	dirs   map[int]string // by watch descriptor
	roots  map[int]bool
	// finishing is the cookie of the last partial file that was moved into place.
	finishing uint32
}

func (w *watcher) open(roots ...string) (err error) {
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); errors.Is(err, unix.EMFILE) {
		return errTooManyWatches
	} else if err != nil {
		return err
	}
	w.events, w.buffer = os.NewFile(uintptr(w.fd), "inotify"), make([]byte, 64<<10)
	w.dirs, w.roots = map[int]string{}, map[int]bool{}
	for _, root := range roots {
		if err := w.add(root, true, false); err != nil {
			w.close()
			return explainPath(root, err)
		}
	}
	return nil
}

func (w *watcher) close() { _ = w.events.Close() }

// add watches a directory and those below it. What is in a new one was made before it could be watched, so it is reported.
func (w *watcher) add(dir string, isRoot, isNew bool) error {
	if len(w.dirs) >= maxWatchedDirectories {
		return errTooManyWatches
	}
	descriptor, err := w.watch(dir, isRoot)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return errTooManyWatches
	case err != nil && !isRoot:
		return nil // it is gone, or closed to the user
	case err != nil:
		return err
	case isRoot:
		w.roots[descriptor] = true
	}
	w.dirs[descriptor] = dir
	if w.descend == nil {
		return nil
	}
	entries, _ := os.ReadDir(dir) // its removal is an event
	for _, entry := range entries {
		path := within(dir, entry.Name())
		if isNew && !strings.HasPrefix(entry.Name(), tree.PartialPrefix) {
			w.report(wire.FileEvent{Path: path, Kind: wire.FileCreated}, entry.IsDir())
		}
		if entry.IsDir() && !slices.Contains(kernelDirectories, path) && w.descend(path) {
			if err := w.add(path, false, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// watch opens the directory first, since gVisor's inotify does not ask whether the user may read it.
func (w *watcher) watch(dir string, followLink bool) (descriptor int, err error) {
	flags, mask := unix.O_RDONLY|unix.O_DIRECTORY, uint32(watchedEvents)
	if !followLink {
		flags, mask = flags|unix.O_NOFOLLOW, mask|unix.IN_DONT_FOLLOW
	}
	probe, err := os.OpenFile(dir, flags, 0)
	if err != nil {
		return 0, err
	}
	defer probe.Close()
	return unix.InotifyAddWatch(w.fd, dir, mask)
}

// drop stops watching a directory that has moved, and those below it, as their paths are no longer true.
func (w *watcher) drop(dir string) {
	for descriptor, path := range w.dirs {
		if path == dir || strings.HasPrefix(path, dir+"/") {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(descriptor)) // the kernel may have done so
			delete(w.dirs, descriptor)
			delete(w.roots, descriptor)
		}
	}
}

// run reports events, and calls flush after each batch, until that fails, ctx ends or all roots are gone.
func (w *watcher) run(ctx context.Context, flush func() error) error {
	defer context.AfterFunc(ctx, func() { _ = w.events.SetReadDeadline(time.Now()) })()
	poller, err := w.events.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := poller.Read(func(uintptr) (over bool) {
		for more := true; more && err == nil; {
			more, err = w.step()
			err = cmp.Or(flush(), err, ctx.Err())
		}
		return err != nil
	})
	return cmp.Or(err, waitErr)
}

// step reports one batch of events, if there is one.
func (w *watcher) step() (found bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := unix.Read(w.fd, w.buffer)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return errors.Is(err, unix.EINTR), nil
	} else if err != nil {
		return false, err
	}
	for batch := w.buffer[:n]; len(batch) > 0; {
		var event unix.InotifyEvent
		size, err := binary.Decode(batch, binary.NativeEndian, &event)
		if err != nil {
			return false, err
		}
		w.handle(event, unix.ByteSliceToString(batch[size:][:event.Len]))
		batch = batch[size+int(event.Len):]
	}
	if len(w.roots) == 0 {
		return false, errRootsGone
	}
	return true, nil
}

func (w *watcher) handle(event unix.InotifyEvent, name string) {
	is := func(mask uint32) bool { return event.Mask&mask != 0 }
	descriptor := int(event.Wd)
	dir, known := w.dirs[descriptor]
	path := within(dir, name)
	report := func(kind string) { w.report(wire.FileEvent{Path: path, Kind: kind}, is(unix.IN_ISDIR) || name == "") }
	switch {
	case is(unix.IN_Q_OVERFLOW):
		for _, path = range w.rootPaths() {
			report(wire.FileUnknown)
			_ = w.add(path, false, false) // for directories whose making was lost; the loss has been reported
		}
	case !known:
	case is(unix.IN_IGNORED):
		delete(w.dirs, descriptor)
		delete(w.roots, descriptor)
	case name == "" && !w.roots[descriptor]: // its parent reports it
	case strings.HasPrefix(name, tree.PartialPrefix):
		if is(unix.IN_MOVED_FROM) {
			w.finishing = event.Cookie
		}
	case is(unix.IN_CREATE | unix.IN_MOVED_TO):
		report(wire.FileCreated)
		if is(unix.IN_MOVED_TO) && event.Cookie == w.finishing {
			report(wire.FileModified)
		}
		if is(unix.IN_ISDIR) && w.descend != nil && w.descend(path) && w.add(path, false, true) != nil {
			report(wire.FileUnknown)
		}
	case is(unix.IN_MOVED_FROM | unix.IN_MOVE_SELF):
		report(wire.FileRenamed)
		if is(unix.IN_ISDIR | unix.IN_MOVE_SELF) {
			w.drop(path)
		}
	case is(unix.IN_DELETE | unix.IN_DELETE_SELF):
		report(wire.FileRemoved)
	case is(unix.IN_MODIFY):
		report(wire.FileModified)
	case is(unix.IN_ATTRIB):
		report(wire.FileChmod)
	}
}

func (w *watcher) rootPaths() (paths []string) {
	for descriptor := range w.roots {
		paths = append(paths, w.dirs[descriptor])
	}
	return paths
}

func watchFiles(f *fileCall) (*wire.Reply, error) {
	root := tidy(f.path)
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	// A file is watched through its directory, since an editor's save puts another file in its place.
	var only string
	if !info.IsDir() {
		if only, err = filepath.EvalSymlinks(root); err != nil {
			return nil, err
		}
		root = filepath.Dir(only)
	}
	var lines *json.Encoder
	w := &watcher{report: func(event wire.FileEvent, _ bool) {
		if only == "" || event.Path == only || event.Kind == wire.FileUnknown {
			_ = lines.Encode(event) // the flush reports it
		}
	}}
	if f.Recursive && only == "" {
		w.descend = func(string) bool { return true }
	}
	if err := w.open(root); err != nil {
		return nil, err
	}
	defer w.close()
	return nil, f.send(nil, func(out *bufio.Writer) error {
		lines = json.NewEncoder(out)
		flush := func() error {
			w.mu.Lock()
			defer w.mu.Unlock()
			return out.Flush()
		}
		if f.WatchName != "" {
			defer nameWatch(f.WatchName, w, func() error {
				w.mu.Lock()
				defer w.mu.Unlock()
				return cmp.Or(lines.Encode(wire.FileEvent{Path: root, Kind: wire.FileMark}), out.Flush())
			})()
		}
		if err := w.run(f.hostPresent(), flush); !errors.Is(err, errRootsGone) {
			return err
		}
		return nil
	})
}
