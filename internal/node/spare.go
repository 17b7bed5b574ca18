package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// rehearsal has a spare do once, ahead of its claim, what starting any command takes.
var rehearsal = []string{"/bin/sh", "-c", "env echo"}

var errNoBootSnapshot = errors.New("the template's boot snapshot is gone")

// spare is a machine that waits in a pool. It has no ID and no gateway, and its template's own processes are frozen.
type spare struct {
	runtime.Machine
	rt runtime.Runtime
	// dir is its folder, and source the boot snapshot that it is a clone of.
	dir, source string
	bytes       int64
	agent       *guest.Client
	link        atomic.Pointer[runtime.Link]
}

// makeSpare never boots a template, which nobody is waiting for.
func (n *Node) makeSpare(ctx context.Context, spec Spec) (_ *spare, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, errSilent)
	defer cancel()
	s := &spare{}
	template, err := n.templates.Get(spec.TemplateDigest)
	if err != nil {
		return nil, err
	} else if s.rt, err = n.runtimes.Of(spec.Runtime); err != nil {
		return nil, err
	} else if s.source, err = n.boots.path(s.rt, spec); err != nil {
		return nil, err
	} else if s.dir, err = os.MkdirTemp(n.data.Spares(), ""); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.discard())
		}
	}()
	if err := runtime.MarkSpare(s.dir); err != nil {
		return nil, err
	}
	var found bool
	if s.Machine, found, err = n.boots.cloneIfThere(ctx, s.rt, s.source, s.dir, spec.Limits); !found || err != nil {
		return nil, cmp.Or(err, errNoBootSnapshot)
	}
	link, err := s.Machine.OpenLink()
	if err != nil {
		return nil, err
	}
	s.link.Store(&link)
	if s.agent, err = guest.Connect(ctx, s); err != nil {
		return nil, err
	} else if err := s.agent.Configure(ctx, "spare"); err != nil {
		return nil, err
	}
	runQuietly(ctx, s.agent, template.Config, "rehearsal", rehearsal)
	err = s.agent.Freeze(ctx, false)
	s.bytes = s.MemoryBytes()
	return s, err
}

// OpenLink implements runtime.Machine, the first time with the link that is open already.
func (s *spare) OpenLink() (runtime.Link, error) {
	if link := s.link.Swap(nil); link != nil {
		return *link, nil
	}
	return s.Machine.OpenLink()
}

func (s *spare) ended() bool {
	select {
	case <-s.Done():
		return true
	default:
		return s.agent.Closed()
	}
}

func (s *spare) discard() error {
	if s.agent != nil {
		s.agent.Close()
	}
	if link := s.link.Swap(nil); link != nil {
		_ = link.Socket.Close()
	}
	if cell, err := runtime.Cell(s.dir); err == nil {
		_ = cell.Group.Yield(false) // or a busy host would wait for its memory
	}
	if s.Machine != nil {
		s.Kill()
	}
	return runtime.Destroy(context.Background(), s.rt, s.dir)
}

// claim makes a spare the sandbox. If it fails, the caller removes that.
func (n *Node) claim(ctx context.Context, id string, s *spare, spec Spec, policy egress.Policy) error {
	if err := n.Remove(ctx, id, spec.Runtime); err != nil {
		return errors.Join(err, s.discard())
	} else if err := s.Claim(n.dir(id)); err != nil {
		return errors.Join(err, s.discard())
	}
	timing.End(ctx, "claim")
	n.network(id).SetPolicy(policy)
	r, err := n.admit(id, s, spec.Size, false)
	if err != nil {
		s.agent.Close()
		return err
	}
	timing.End(ctx, "network")
	defer timing.End(ctx, "agent")
	return r.takeOver(ctx, s.agent)
}
