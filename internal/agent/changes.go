package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/changes"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var rootChanges = changes.NewTracker("/", changes.Mounts)

// imageFolder is the template's image, to which no path leads once the agent has entered the root.
var imageFolder *os.File

func keepImageFolder() (err error) {
	imageFolder, err = os.Open("/image")
	return err
}

var changeCalls = map[wire.Op]handler{
	wire.OpMarkRoot: func(c call) (*wire.Reply, error) {
		return nil, c.produce(func(io.Writer) error { return rootChanges.Mark() })
	},
	wire.OpMarkImage: func(c call) (*wire.Reply, error) {
		return nil, c.produce(func(io.Writer) error { return rootChanges.MarkAs(fmt.Sprint("/proc/self/fd/", imageFolder.Fd())) })
	},
	wire.OpChanges:    func(c call) (*wire.Reply, error) { return nil, c.produce(rootChanges.Export) },
	wire.OpApplyLayer: func(c call) (*wire.Reply, error) { return done, applyLayer(c) },
}

// produce accepts a call, and sends what fill writes. A walk of a large root can find nothing for minutes, hence the
// heartbeats.
func (c call) produce(fill func(io.Writer) error) error {
	if err := c.accept(); err != nil {
		return err
	}
	out, filled := &dataFrames{stream: c.stream}, make(chan error)
	go func() {
		buffer := bufio.NewWriterSize(out, wire.MaxDataBytes)
		filled <- errors.Join(fill(buffer), buffer.Flush())
	}()
	for {
		select {
		case err := <-filled:
			if err != nil {
				return err
			}
			return out.send(wire.Frame{Kind: wire.KindEnd})
		case <-time.After(wire.HeartbeatInterval):
			_ = out.send(wire.Frame{Kind: wire.KindHeartbeat}) // the data's own writes report a host that has left
		}
	}
}

// dataFrames keeps heartbeats out of the midst of other frames.
type dataFrames struct {
	mu     sync.Mutex
	stream io.Writer
}

func (d *dataFrames) send(frame wire.Frame) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return wire.WriteFrame(d.stream, frame)
}

func (d *dataFrames) Write(p []byte) (sent int, err error) {
	for sent < len(p) && err == nil {
		piece := p[sent:min(len(p), sent+wire.MaxDataBytes)]
		if err = d.send(wire.Frame{Kind: wire.KindData, Payload: piece}); err == nil {
			sent += len(piece)
		}
	}
	return sent, err
}

func applyLayer(c call) error {
	layer, w := io.Pipe()
	applied := make(chan error)
	go func() {
		err := rootChanges.Apply(layer)
		layer.CloseWithError(err)
		applied <- err
	}()
	w.CloseWithError(c.receive(w))
	err := <-applied
	if errors.Is(err, unix.ENOSPC) {
		return fail(wire.ReasonDiskFull, "the sandbox's disk is full (%v): give the build a larger one", err)
	}
	return err
}
