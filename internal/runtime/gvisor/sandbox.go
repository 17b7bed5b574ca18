package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// deathWait is how long a failed call waits to learn whether the sandbox's death was the cause.
const deathWait = 250 * time.Millisecond

// sandbox is a runtime.Machine.
type sandbox struct {
	dir     string
	size    runtime.Size
	probe   bool
	volumes []runtime.Volume // as of its start
	users   jail.Users
	cell    *jail.Cell
	console *console
	killing sync.Once
}

func (s *sandbox) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

func (s *sandbox) remove(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(s.path(name)))
	}
	return err
}

// launch runs the steps that start a machine, and ends whatever they started if they fail.
func (s *sandbox) launch(steps func() error) (runtime.Machine, error) {
	if err := errors.Join(tidy(s.dir), os.Mkdir(s.path(runFolder), 0o700)); err != nil {
		return nil, err
	}
	if err := s.explain(steps()); err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// Limits implements runtime.Machine.
func (s *sandbox) Limits(context.Context) (runtime.Limits, error) {
	return runtime.Limits{MilliCPU: int64(s.cell.Group.Limits().MilliCPU)}, nil
}

// MemoryBytes implements runtime.Machine.
func (s *sandbox) MemoryBytes() int64 { return s.cell.Group.PrivateBytes() }

// Pause implements runtime.Machine.
func (s *sandbox) Pause(ctx context.Context) error { return s.change(ctx, "pause", true) }

// Resume implements runtime.Machine.
func (s *sandbox) Resume(ctx context.Context) error { return s.change(ctx, "resume", false) }

// change asks for the state only after a failure, since runsc refuses to repeat either call.
func (s *sandbox) change(ctx context.Context, verb string, toPaused bool) error {
	// runsc tells the kernel first and its own record second. Cut short between the two, it would pause twice.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, err := s.control(ctx, verb)
	if err != nil {
		if paused, stateErr := s.Paused(ctx); stateErr == nil && paused == toPaused {
			return nil
		}
	}
	return s.explain(err)
}

// Paused implements runtime.Machine.
func (s *sandbox) Paused(ctx context.Context) (bool, error) {
	output, err := s.control(ctx, "state")
	var state specs.State
	if err == nil {
		err = json.Unmarshal(output, &state)
	}
	if err == nil && state.Status == specs.StateStopped {
		err = errors.New("gVisor has stopped")
	}
	return state.Status != specs.StateRunning, s.explain(err)
}

// Claim implements runtime.Machine.
func (s *sandbox) Claim(dir string) error {
	err := runtime.ClaimSpare(s.dir, dir, s.cell)
	if err == nil {
		s.dir = dir
	}
	return err
}

// Kill implements runtime.Machine.
func (s *sandbox) Kill() {
	// Only once, since the folder may by now hold a later run of the machine.
	s.killing.Do(func() {
		if s.console != nil {
			s.console.kill()
		}
		_ = tidy(s.dir) // the next start tries again
	})
}

// Release implements runtime.Machine.
func (s *sandbox) Release() { s.console.release() }

// Done implements runtime.Machine.
func (s *sandbox) Done() <-chan struct{} { return s.console.done }

// Ending implements runtime.Machine.
func (s *sandbox) Ending() runtime.Ending {
	<-s.console.done
	return s.console.ending
}

// explain replaces a failure to reach gVisor with the reason why it has gone.
func (s *sandbox) explain(err error) error {
	if err == nil || s.console == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	select {
	case <-s.Done():
		return s.Ending()
	case <-time.After(deathWait):
		return err
	}
}
