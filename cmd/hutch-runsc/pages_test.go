package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/aio"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadQueueHasGVisorsLayout(t *testing.T) {
	ours, theirs := reflect.TypeFor[readQueue](), reflect.TypeFor[aio.GoQueue]()
	if ours.NumField() != theirs.NumField() {
		t.Fatalf("gVisor's has %d fields", theirs.NumField())
	}
	for i := range ours.NumField() {
		if a, b := ours.Field(i), theirs.Field(i); a.Name != b.Name || a.Type != b.Type {
			t.Errorf("%s %s is %s %s in gVisor", a.Name, a.Type, b.Name, b.Type)
		}
	}
}

// TestLoadingPages has gVisor save a memory file, and load it as a restore does.
func TestLoadingPages(t *testing.T) {
	log.SetTarget(&onCues{})
	for name, c := range map[string]struct {
		bytes, cutBytes uint64
	}{
		"a small one":      {bytes: 3 << 20},
		"a large one":      {bytes: minCopiedBytes + 3<<20},
		"one that was cut": {bytes: minCopiedBytes + 3<<20, cutBytes: 1<<20 + 1},
	} {
		t.Run(name, func(t *testing.T) {
			saved, pages := newMemory(t), filepath.Join(t.TempDir(), "pages")
			span, err := saved.Allocate(c.bytes, pgalloc.AllocOpts{})
			check(t, err)
			want := make([]byte, c.bytes)
			_, _ = rand.Read(want)
			// Pages of zeros are left out, so that the first reads have several parts.
			for at := 0; at < 1<<20; at += 5 * hostarch.PageSize {
				clear(want[at:][:hostarch.PageSize])
			}
			copy(mapped(t, saved, span), want)
			metadata := save(t, saved, pages)
			if info, err := os.Stat(pages); c.cutBytes > 0 {
				check(t, err)
				check(t, os.Truncate(pages, info.Size()-int64(c.cutBytes)))
			}

			loaded, err := load(t, metadata, pages)
			if c.cutBytes > 0 {
				if err == nil {
					t.Error("it loaded")
				}
				return
			}
			if check(t, err); !bytes.Equal(mapped(t, loaded, span), want) {
				t.Error("the memory has changed")
			}
		})
	}
}

// TestNothingIsTakenOver is for a checkpoint whose list of pages is unreadable, after which gVisor gives the cue all the same.
func TestNothingIsTakenOver(t *testing.T) {
	memory := newMemory(t)
	if takeOverReads(memory); memory.IsAsyncLoading() {
		t.Error("the memory is loading")
	}
}

// newMemory's is never destroyed, since reads may outlast a load that has failed.
func newMemory(t *testing.T) *pgalloc.MemoryFile {
	fd, err := unix.MemfdCreate("memory", 0)
	check(t, err)
	memory, err := pgalloc.NewMemoryFile(os.NewFile(uintptr(fd), "memory"), pgalloc.MemoryFileOpts{DisableMemoryAccounting: true})
	check(t, err)
	return memory
}

func mapped(t *testing.T, memory *pgalloc.MemoryFile, span memmap.FileRange) []byte {
	blocks, err := memory.MapInternal(span, hostarch.ReadWrite)
	check(t, err)
	return blocks.Head().ToSlice()
}

type buffer struct{ bytes.Buffer }

func (*buffer) Close() error { return nil }

func save(t *testing.T, memory *pgalloc.MemoryFile, path string) *buffer {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT, 0o600)
	check(t, err)
	metadata, done := &buffer{}, make(chan error, 1)
	pages, err := pgalloc.StartAsyncPagesFileSave(stateio.NewPagesFileFDWriterDefault(int32(fd)), func(err error) { done <- err })
	check(t, err)
	check(t, memory.SaveTo(context.Background(), metadata, &pgalloc.SaveOpts{PagesFile: pages, ExcludeCommittedZeroPages: true}))
	pages.MemoryFilesDone()
	check(t, <-done)
	return metadata
}

// watchedCues notes whether the reader has another queue after the cue for that.
type watchedCues struct {
	onCues
	reader   *stateio.FDReader
	tookOver atomic.Bool
}

func (w *watchedCues) Emit(depth int, level log.Level, at time.Time, format string, values ...any) {
	if format == cueFirstRead {
		queue := field(reflect.ValueOf(w.reader), "q")
		defer func(before any) { w.tookOver.Store(queue.Interface() != before) }(queue.Interface())
	}
	w.onCues.Emit(depth, level, at, format, values...)
}

func load(t *testing.T, metadata *buffer, path string) (*pgalloc.MemoryFile, error) {
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	check(t, err)
	memory, cues := newMemory(t), &watchedCues{reader: stateio.NewPagesFileFDReaderDefault(int32(fd))}
	log.SetTarget(cues)
	loader := kernel.NewAsyncMFLoader(metadata, cues.reader, memory, nil)
	defer loader.KickoffPrivate(nil) // which ends it
	check(t, loader.WaitMainMFStart())
	if err = memory.AwaitLoadAll(); !cues.tookOver.Load() {
		t.Error("gVisor's own threads did the reading")
	}
	return memory, err
}
