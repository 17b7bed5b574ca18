package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// startProcessID has the form of any other, so that the API can describe, signal and kill the start command.
	startProcessID = "proc_00000000-0000-7000-8000-000000000000"

	firstReadyWait = 50 * time.Millisecond
	maxReadyWait   = time.Second
	// minReadyTime keeps the last attempt from being cut short, and from hiding what the one before it printed.
	minReadyTime = 5 * time.Second
	// startMargin is for an agent that does not keep to the commands' timeouts.
	startMargin = time.Minute
	// tailTime is how long the output of a command that goes on running is read.
	tailTime     = time.Second
	maxTailBytes = 2000
)

// StartTemplate does for a sandbox that has booted from its disk what a template's own boot does: it runs the start
// command, and waits until that is ready. It may be repeated. If it fails, the sandbox runs on.
func StartTemplate(ctx context.Context, agent *guest.Client, config image.Config) error {
	return classify(startTemplate(ctx, agent, config))
}

// KillStart ends the template's start command, if that is argv, and returns once it has ended.
func KillStart(ctx context.Context, agent *guest.Client, argv []string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startMargin, errSilent)
	defer cancel()
	process, err := agent.Process(ctx, startProcessID)
	if errors.Is(err, errs.NotFound) || err == nil && (process.Exit != nil || !slices.Equal(process.Argv, argv)) {
		return nil
	} else if err != nil {
		return err
	} else if err := agent.Kill(ctx, startProcessID); err != nil {
		return err
	}
	_, err = agent.Drain(ctx, startProcessID, func(guest.Event) {})
	return err
}

func startTemplate(ctx context.Context, agent *guest.Client, config image.Config) error {
	timeout := cmp.Or(config.ReadyTimeout, image.DefaultReadyTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout+startMargin, errSilent)
	defer cancel()
	if config.WorkDir != "" && config.WorkDir != "/" {
		// As under Docker, a missing one is made, as root. If that fails, each command says why it cannot enter it.
		_ = agent.ChangeFile(ctx, wire.OpMkdir, wire.File{Path: config.WorkDir}, wire.FilesRequest{Parents: true})
	}
	s := starter{agent, config}
	if len(config.Start) > 0 {
		if err := agent.Start(ctx, s.command(startProcessID, config.Start, 0)); err != nil {
			return cannotRun("start", err)
		}
	}
	switch {
	case len(config.Ready) > 0:
		return s.awaitReady(ctx, timeout)
	case len(config.Start) > 0:
		return cmp.Or(sleep(ctx, settleTime), s.checkStart(ctx))
	}
	return nil
}

type starter struct {
	agent  *guest.Client
	config image.Config
}

func (s starter) command(id string, argv []string, timeout time.Duration) wire.Command {
	at := s.config.PlaceOfStart()
	return wire.Command{ID: id, Argv: argv, User: at.User, Dir: at.WorkDir, Env: at.Env, Timeout: timeout}
}

func (s starter) awaitReady(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for wait := firstReadyWait; ; wait = min(2*wait, maxReadyWait) {
		command := s.command("ready-"+rand.Text(), s.config.Ready, max(time.Until(deadline), minReadyTime))
		if err := s.agent.Start(ctx, command); err != nil {
			return cannotRun("readiness", err)
		}
		var output tail
		exit, err := s.agent.Drain(ctx, command.ID, output.add)
		if err == nil {
			err = s.checkStart(ctx)
		}
		if err != nil || succeeded(exit) {
			return err
		}
		if time.Now().After(deadline) {
			return notReady("the template was not ready after %v: correct its commands, or give it a longer ready timeout. "+
				"Its readiness command last %s.%s%s", timeout, describeExit(exit), output.quote("That"), s.startOutput(ctx).quote("The start command"))
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// checkStart lets the start command succeed, as one does that leaves a daemon behind.
func (s starter) checkStart(ctx context.Context) error {
	if len(s.config.Start) == 0 {
		return nil
	}
	process, err := s.agent.Process(ctx, startProcessID)
	if err != nil || process.Exit == nil || succeeded(*process.Exit) {
		return err
	}
	return notReady("the template's start command %s: correct it.%s", describeExit(*process.Exit), s.startOutput(ctx).quote("It"))
}

func (s starter) startOutput(ctx context.Context) (output tail) {
	ctx, cancel := context.WithTimeout(ctx, tailTime)
	defer cancel()
	_, _ = s.agent.Drain(ctx, startProcessID, output.add) // what came is all that is wanted
	return output
}

// tail is the end of a command's output.
type tail []byte

func (t *tail) add(event guest.Event) {
	*t = append(*t, event.Data...)
	*t = (*t)[max(0, len(*t)-maxTailBytes):]
}

func (t tail) quote(who string) string {
	if len(bytes.TrimSpace(t)) == 0 {
		return ""
	}
	return fmt.Sprintf("\n%s printed:\n%s", who, strings.ToValidUTF8(string(bytes.TrimSpace(t)), "\ufffd"))
}

func succeeded(exit wire.Exit) bool { return exit.Code == 0 && exit.Signal == 0 }

func describeExit(exit wire.Exit) string {
	switch {
	case exit.TimedOut:
		return "did not end"
	case exit.Signal != 0:
		return fmt.Sprintf("ended by signal %d", exit.Signal)
	}
	return fmt.Sprintf("exited with code %d", exit.Code)
}

func cannotRun(which string, err error) error {
	if errors.Is(err, errs.Invalid) {
		return notReady("the template's %s command cannot run (%w): correct it", which, err)
	}
	return err
}

func notReady(format string, args ...any) error {
	return errs.New(errs.Invalid, format, args...).With("reason", "template_not_ready")
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
