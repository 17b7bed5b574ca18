package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/packed"
)

const (
	// inputPieceBytes is for binary messages. Each piece costs the server a call to the guest.
	inputPieceBytes = 1<<20 - packed.HeaderBytes
	// textPieceBytes fits a frame as base64 too.
	textPieceBytes = 512 << 10
	// maxUnacknowledged is less than the server queues, so that a new size always gets through.
	maxUnacknowledged = 8
)

// Streams are the ends of a command that is given input. Any may be nil.
type Streams struct {
	// Stdin is read until it or the command ends. A Read that is under way then is left to finish by itself.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Sizes are passed on to the command's terminal.
	Sizes <-chan apiv1.TerminalSize
}

// Interact is Copy for a command that was created with Stdin or a PTY. Each byte of input arrives once, also across broken
// connections. If Stdin fails, the command is not told that its input has ended.
func (c *Command) Interact(ctx context.Context, streams Streams) (apiv1.Exit, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	i := &interaction{
		Command: c, writer: rand.Text(), sizes: streams.Sizes,
		input: make(chan apiv1.Frame), room: make(chan struct{}, 1), spare: make(chan []byte, maxUnacknowledged),
	}
	if streams.Stdin != nil {
		go func() {
			if err := i.readInput(ctx, streams.Stdin); err != nil {
				fail(fmt.Errorf("read the command's input: %w", err))
			}
		}()
	}
	return c.follow(ctx, i.connect, copyOutput(streams.Stdout, streams.Stderr))
}

type interaction struct {
	*Command
	writer string
	input  chan apiv1.Frame
	sizes  <-chan apiv1.TerminalSize
	size   []apiv1.Frame // the last, if any
	room   chan struct{}
	// binary says that the server takes input in binary messages.
	binary atomic.Bool
	spare  chan []byte // pieces that have been acknowledged

	mu             sync.Mutex
	unacknowledged []apiv1.Frame
}

func (i *interaction) readInput(ctx context.Context, stdin io.Reader) error {
	var seq uint64
	offer := func(frame apiv1.Frame) {
		seq++
		frame.Seq = seq
		select {
		case i.input <- frame:
		case <-ctx.Done():
		}
	}
	for piece := make([]byte, inputPieceBytes); ctx.Err() == nil; {
		n, err := stdin.Read(piece[:i.pieceBytes()])
		if n > inputPieceBytes/4 {
			offer(apiv1.Frame{Type: apiv1.FrameInput, Data: piece[:n]})
			piece = i.freshPiece()
		} else if n > 0 {
			offer(apiv1.Frame{Type: apiv1.FrameInput, Data: bytes.Clone(piece[:n])})
		}
		if err == io.EOF {
			offer(apiv1.Frame{Type: apiv1.FrameCloseStdin})
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (i *interaction) pieceBytes() int {
	if i.binary.Load() {
		return inputPieceBytes
	}
	return textPieceBytes
}

func (i *interaction) freshPiece() []byte {
	select {
	case piece := <-i.spare:
		return piece[:inputPieceBytes]
	default:
		return make([]byte, inputPieceBytes)
	}
}

func (i *interaction) connect(ctx context.Context, yield func(apiv1.Event) bool) error {
	conn, err := i.client.openSocket(ctx, i.attach.URL)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer conn.CloseNow() //nolint:errcheck // nothing more is wanted of it
	attach := apiv1.Frame{Type: apiv1.FrameAttach, Token: i.attach.Token, LastEventID: i.lastSeq, Writer: i.writer, Binary: true}
	sending.Go(func() { i.sendFrames(ctx, conn, attach) })
	for {
		event, err := conn.next(ctx)
		if err != nil {
			return err
		}
		if event.Binary {
			i.binary.Store(true)
		}
		if (event.Type == apiv1.EventInputAccepted || event.Type == apiv1.EventControlAccepted) && event.Seq != nil {
			i.acknowledge(*event.Seq)
		}
		if !yield(event) {
			return nil
		}
	}
}

func (i *interaction) acknowledge(seq uint64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for len(i.unacknowledged) > 0 && i.unacknowledged[0].Seq <= seq {
		// The server has read all of it, so nothing here still does.
		if piece := i.unacknowledged[0].Data; cap(piece) >= inputPieceBytes && len(i.spare) < cap(i.spare) {
			i.spare <- piece
		}
		i.unacknowledged = slices.Delete(i.unacknowledged, 0, 1)
	}
	select {
	case i.room <- struct{}{}:
	default:
	}
}

// sendFrames leaves it to the reader to report a broken connection.
func (i *interaction) sendFrames(ctx context.Context, conn *socket, attach apiv1.Frame) {
	i.mu.Lock()
	frames := slices.Concat([]apiv1.Frame{attach}, i.size, i.unacknowledged)
	i.mu.Unlock()
	for ; ctx.Err() == nil; frames = i.nextFrames(ctx) {
		for _, frame := range frames {
			if conn.send(ctx, frame, i.binary.Load()) != nil {
				return
			}
		}
	}
}

func (i *interaction) nextFrames(ctx context.Context) []apiv1.Frame {
	input := i.input
	i.mu.Lock()
	if len(i.unacknowledged) >= maxUnacknowledged {
		input = nil
	}
	i.mu.Unlock()
	select {
	case frame := <-input:
		i.mu.Lock()
		defer i.mu.Unlock()
		i.unacknowledged = append(i.unacknowledged, frame)
		return []apiv1.Frame{frame}
	case size, open := <-i.sizes:
		if open {
			i.size = []apiv1.Frame{{Type: apiv1.FrameResize, Cols: size.Cols, Rows: size.Rows}}
			return i.size
		}
		i.sizes = nil
	case <-i.room:
	case <-ctx.Done():
	}
	return nil
}
