package gvisor

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// silenceLimit is how long the agent may send nothing.
	silenceLimit = 20 * time.Second
	// slowestMiBPerSecond bounds the whole of a transfer, against an agent that sends a trickle.
	slowestMiBPerSecond = 10
)

var errSilent = errs.New(errs.Guest, "the sandbox's agent does not answer").With("reason", "guest_unresponsive")

func (s *sandbox) transferTimeout() time.Duration {
	return 2*time.Minute + time.Duration(s.size.DiskMiB/slowestMiBPerSecond)*time.Second
}

// Stop implements runtime.Machine.
func (s *sandbox) Stop(ctx context.Context) error {
	err := s.saveFiles(ctx, s.path(savingFiles))
	if err == nil {
		err = errors.Join(fsutil.Rename(s.path(savingFiles), s.path(filesFile)), fsutil.Sync(filepath.Dir(s.dir)))
	}
	if err != nil {
		return errors.Join(s.explain(err), s.remove(savingFiles, filesFile))
	}
	s.Kill()
	return nil
}

// saveFiles writes them to path, durably or not at all. It lets a paused guest run meanwhile, whose agent holds the commands
// still from then until it is next configured.
func (s *sandbox) saveFiles(ctx context.Context, path string) error {
	if err := s.Resume(ctx); err != nil {
		return err
	}
	err := fsutil.WriteAtomic(path, 0o600, func(w io.Writer) error { return s.receiveFiles(ctx, w) })
	return errors.Join(err, s.Pause(ctx))
}

func (s *sandbox) receiveFiles(ctx context.Context, w io.Writer) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.transferTimeout(), errSilent)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	silence := time.AfterFunc(silenceLimit, func() { giveUp(errSilent) })
	defer silence.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	session, end, err := s.greet(ctx)
	if err != nil {
		return err
	}
	defer end()
	defer context.AfterFunc(ctx, end)()
	stream, err := session.OpenStream(ctx)
	if err != nil {
		return err
	}
	if err := wire.WriteMessage(stream, wire.KindRequest, wire.Request{Op: wire.OpSaveFiles}); err != nil {
		return err
	}
	// Names and attributes take none of the guest's disk, but they do take its memory.
	limit := &boundedWriter{w: w, roomBytes: int64(s.size.DiskMiB+s.size.DiskMiB/64+s.size.MemoryMiB) << 20, silence: silence}
	if err := wire.ReceiveData(limit, stream); err != nil {
		return err
	}
	var reply wire.Reply
	if err := wire.ReadMessage(stream, wire.KindReply, &reply); err != nil {
		return err
	} else if reply.Failure != nil {
		return errs.New(errs.Guest, "the sandbox's agent could not save its files: %s", microvm.Printable(reply.Failure.Message))
	}
	return nil
}

// boundedWriter puts off the silence timer with each write.
type boundedWriter struct {
	w         io.Writer
	roomBytes int64
	silence   *time.Timer
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.roomBytes -= int64(len(p)); b.roomBytes < 0 {
		return 0, errs.New(errs.Guest, "the sandbox's agent sent more files than its disk can hold")
	}
	b.silence.Stop() // a slow host disk is not the guest's silence
	defer b.silence.Reset(silenceLimit)
	return b.w.Write(p)
}
