package main

import (
	"reflect"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/aio"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"
)

// gVisor reads a checkpoint's pages on 128 threads, which Go then keeps for good. It reads into a mapping of the guest's memory
// file, and so takes a fault for each page. A write to that file takes none, and three fifths of the time.

const (
	maxReaders = 16
	// minCopiedBytes is the least that is worth the buffers.
	minCopiedBytes = 32 << 20
)

// readQueue has the layout of aio.GoQueue.
type readQueue struct {
	requests    chan aio.Request
	completions chan aio.Completion
	shutdown    chan struct{}
	workers     sync.WaitGroup
	numWorkers  int
}

// takeOverReads is for the goroutine that loads memory, before its first request.
func takeOverReads(memory *pgalloc.MemoryFile) {
	load := atomicField(memory, "asyncPageLoad")
	if load.IsNil() || memory.TotalSize() == 0 {
		return // the restore has failed
	}
	reader := reflect.ValueOf(field(field(load, "pf"), "ar").Interface().(*stateio.FDReader))
	queue := field(reader, "q").Addr().Interface().(**aio.GoQueue)

	var into memoryFile
	var pages unix.Stat_t
	// Only a mapping can ask for huge pages.
	if unix.Fstat(int(field(reader, "fd").Int()), &pages) == nil && pages.Size >= minCopiedBytes && !memory.HugepagesEnabled() {
		// A restore maps all of its chunks as one.
		first := atomicField(memory, "chunks").Elem().Index(0)
		into = memoryFile{memory.FD(), uintptr(first.FieldByName("mapping").Uint()), uintptr(memory.TotalSize())}
	}
	own := newReadQueue((*queue).Cap(), into)
	(*queue).Destroy()
	*queue = (*aio.GoQueue)(unsafe.Pointer(own))
}

// field reaches one that is not exported.
func field(pointer reflect.Value, name string) reflect.Value {
	found := pointer.Elem().FieldByName(name)
	return reflect.NewAt(found.Type(), found.Addr().UnsafePointer()).Elem()
}

func atomicField(memory *pgalloc.MemoryFile, name string) reflect.Value {
	return field(reflect.ValueOf(memory), name).Addr().MethodByName("Load").Call(nil)[0]
}

func newReadQueue(capacity int, into memoryFile) *readQueue {
	q := &readQueue{requests: make(chan aio.Request, capacity), completions: make(chan aio.Completion, capacity), shutdown: make(chan struct{})}
	for range min(2*runtime.NumCPU(), maxReaders) {
		q.workers.Go(func() {
			var buffer []byte
			for {
				select {
				case <-q.shutdown:
					return
				case r := <-q.requests:
					n, err := into.read(r, &buffer)
					if errno, failed := err.(unix.Errno); failed { //nolint:errorlint // straight from the call
						n = -int(errno)
					}
					q.completions <- aio.Completion{ID: r.ID, Result: int64(n)}
				}
			}
		})
	}
	return q
}

// memoryFile is a file, and where it is mapped. The zero value has every read go straight to its address.
type memoryFile struct {
	fd          int
	start, size uintptr
}

// read may do less than was asked, and gVisor then asks for the rest.
func (m memoryFile) read(r aio.Request, buffer *[]byte) (int, error) {
	offset := uintptr(r.Buf) - m.start
	if r.Op == aio.OpRead && offset < m.size {
		if len(*buffer) < r.Len {
			*buffer = make([]byte, r.Len)
		}
		n, err := unix.Pread(int(r.FD), (*buffer)[:r.Len], r.Off)
		if err != nil {
			return 0, err
		}
		return unix.Pwrite(m.fd, (*buffer)[:n], int64(offset))
	}
	call := uintptr(unix.SYS_PREAD64)
	if r.Op == aio.OpReadv {
		call = unix.SYS_PREADV
	}
	n, _, errno := unix.Syscall6(call, uintptr(r.FD), uintptr(r.Buf), uintptr(r.Len), uintptr(r.Off), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
