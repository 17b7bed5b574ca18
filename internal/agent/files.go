package agent

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var fileCalls = map[wire.Op]handler{
	wire.OpWriteFile: func(c call) (*wire.Reply, error) { return asUser(c, writeFile) },
	wire.OpReadFile:  func(c call) (*wire.Reply, error) { return asUser(c, readFile) },

	wire.OpStat:   beating(statFile),
	wire.OpList:   beating(listFiles),
	wire.OpPut:    beating(putFile),
	wire.OpGet:    beating(getFile),
	wire.OpMkdir:  beating(makeDirectory),
	wire.OpRemove: beating(removeFile),
	wire.OpRename: beating(renameFile),

	wire.OpSetAccess: beating(setAccess),

	wire.OpPutTree: beating(putTree),
	wire.OpGetTree: beating(getTree),

	wire.OpWatch:    beating(watchFiles),
	wire.OpMark:     beating(markWatch),
	wire.OpTrack:    beating(trackChanges),
	wire.OpUntrack:  beating(untrackChanges),
	wire.OpModified: beating(listModified),
}

// fileCall is a call that runs with its user's permissions. Those belong to one thread, so another goroutine has root's.
type fileCall struct {
	wire.FilesRequest
	file wire.File
	user account.Account
	// dir is where relative paths start, and path is the whole of the call's own.
	dir, path string

	stream *wire.Stream
	// writing keeps a heartbeat out of the middle of another frame.
	writing *sync.Mutex
}

// fileHandler returns the reply that ends its call, if it ends with one.
type fileHandler func(*fileCall) (*wire.Reply, error)

func asUser(c call, serve fileHandler) (reply *wire.Reply, err error) {
	f := &fileCall{
		FilesRequest: *cmp.Or(c.Files, &wire.FilesRequest{}), file: *cmp.Or(c.File, &wire.File{}),
		stream: c.stream, writing: &sync.Mutex{},
	}
	user, dir, err := resolvePlace(f.file.User, f.file.Dir)
	if err != nil {
		return nil, err
	}
	f.user, f.dir, f.path = user, dir, within(dir, f.file.Path)
	err = user.Do(func() (err error) {
		if f.file.Privileged {
			if err := account.RegainPrivileges(); err != nil {
				return err
			}
		}
		if f.file.Volume != "" {
			if err := volumes.confine(f.file.Volume); err != nil {
				return err
			}
		}
		reply, err = serve(f)
		return err
	})
	return reply, explainPath(f.path, err)
}

// beating sends heartbeats during a call, since a large tree can take longer than the host would wait in silence.
func beating(serve fileHandler) handler {
	return func(c call) (*wire.Reply, error) {
		return asUser(c, func(f *fileCall) (*wire.Reply, error) {
			var heart sync.WaitGroup
			defer heart.Wait()
			served := make(chan struct{})
			defer close(served)
			heart.Go(func() {
				for {
					select {
					case <-served:
						return
					case <-time.After(wire.HeartbeatInterval):
						_ = wire.WriteFrame(f, wire.Frame{Kind: wire.KindHeartbeat}) // the call itself notices a host that has left
					}
				}
			})
			return serve(f)
		})
	}
}

// explainPath gives the system's errors their reasons.
func explainPath(path string, err error) error {
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isErrno {
		return err
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path != "" && failed.Path[0] == '/' {
		path = failed.Path
	}
	if strings.HasPrefix(path, "/") {
		path = tidy(path)
	}
	reason := wire.ReasonFailed
	switch errno {
	case unix.ENOENT:
		reason = wire.ReasonPathNotFound
	case unix.EACCES, unix.EPERM, unix.EROFS:
		reason = wire.ReasonPermissionDenied
	case unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.ENXIO, unix.EBUSY:
		reason = wire.ReasonNotAFile
	case unix.EINVAL, unix.EXDEV, unix.ETXTBSY:
		reason = wire.ReasonBadPath
	case unix.EEXIST:
		reason = wire.ReasonPathExists
	case unix.ENOTEMPTY:
		reason = wire.ReasonNotEmpty
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG:
		return fail(wire.ReasonDiskFull, "%q: %v: remove files, or use a larger disk or volume", path, errno)
	}
	return fail(reason, "%q: %v", path, errno)
}

// Write takes whole frames.
func (f *fileCall) Write(frame []byte) (int, error) {
	f.writing.Lock()
	defer f.writing.Unlock()
	return f.stream.Write(frame)
}

// hostPresent is for a call that takes no data. Its context ends when the host leaves, or the call ends.
func (f *fileCall) hostPresent() context.Context {
	ctx, hostLeft := context.WithCancel(context.Background())
	go func() {
		_, _ = f.stream.Read(make([]byte, 1))
		hostLeft()
	}()
	return ctx
}

// receive accepts the call, and returns the data that follows. That gives io.EOF only if all of it arrived.
func (f *fileCall) receive() (io.Reader, error) {
	frames := wire.NewFrameReader(f.stream)
	frames.ReadsAhead = true
	return &incoming{frames: frames}, wire.WriteMessage(f, wire.KindReply, done)
}

var errCutShort = errors.New("the data was cut short")

type incoming struct {
	frames *wire.FrameReader
	rest   []byte
	err    error
}

func (in *incoming) Read(p []byte) (int, error) {
	for len(in.rest) == 0 {
		if in.err != nil {
			return 0, in.err
		}
		switch frame, err := in.frames.Next(); {
		case err == nil && frame.Kind == wire.KindData:
			in.rest = frame.Payload
		case err == nil && frame.Kind == wire.KindEnd:
			in.err = io.EOF
		default:
			in.err = errCutShort
		}
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}

// WriteTo makes one write of all the frames that have arrived.
func (in *incoming) WriteTo(w io.Writer) (written int64, err error) {
	bulk := wire.BorrowBulk()
	defer bulk.Return()
	for {
		filled, readErr := in.Read(bulk[:])
		for readErr == nil && filled < len(bulk) && in.frames.Ready() {
			var n int
			n, readErr = in.Read(bulk[filled:])
			filled += n
		}
		n, err := w.Write(bulk[:filled])
		if written += int64(n); err != nil || errors.Is(readErr, io.EOF) {
			return written, err
		} else if readErr != nil {
			return written, readErr
		}
	}
}

// send accepts the call, and sends what produce writes. If that fails, the refusal takes the place of the data's end.
func (f *fileCall) send(reply *wire.FilesReply, produce func(*bufio.Writer) error) error {
	if err := wire.WriteMessage(f, wire.KindReply, wire.Reply{Files: reply}); err != nil {
		return err
	}
	out := bufio.NewWriterSize(outgoing{f}, wire.MaxDataBytes)
	if err := produce(out); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return wire.WriteFrame(f, wire.Frame{Kind: wire.KindEnd})
}

// sendLines is send for a list.
func sendLines[T any](f *fileCall, reply *wire.FilesReply, items []T) error {
	return f.send(reply, func(out *bufio.Writer) error {
		lines := json.NewEncoder(out)
		for _, item := range items {
			if err := lines.Encode(item); err != nil {
				return err
			}
		}
		return nil
	})
}

type outgoing struct{ frames io.Writer }

func (out outgoing) Write(p []byte) (sent int, err error) {
	for sent < len(p) {
		part := p[sent:min(sent+wire.MaxDataBytes, len(p))]
		if err := wire.WriteFrame(out.frames, wire.Frame{Kind: wire.KindData, Payload: part}); err != nil {
			return sent, err
		}
		sent += len(part)
	}
	return sent, nil
}
