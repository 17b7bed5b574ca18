package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// maxReplayBytes is how much a new sandbox is sent of the layers that earlier steps made. Up to there, that is quicker
	// than a root image and a boot of its own.
	maxReplayBytes = 32 << 20

	maxTailBytes = 4096
	maxTailLines = 20
)

// Sandbox is one that runs a stage's commands.
type Sandbox struct {
	Agent *guest.Client
	// Connect gives the next step the build's network, or none.
	Connect func(online bool) (Connection, error)
	Discard func()
}

// Connection is one step's use of the network.
type Connection struct {
	// Env has the placeholders of secrets.
	Env    map[string]string
	Report func() egress.Report
}

// workshop is a stage's sandbox, and how far it has come.
type workshop struct {
	Sandbox
	layers   int // of the stage's, which its root has
	marked   bool
	commands int
}

func (s *stage) run(ctx context.Context, r dockerfile.Run) error {
	return s.cached(r, func() (layer, error) {
		if err := s.catchUp(ctx); err != nil {
			return layer{}, err
		}
		if err := s.execute(ctx, r); err != nil {
			return layer{}, err
		}
		made, err := collect(ctx, s.Store, s.workshop.Agent)
		if made.Digest != "" {
			s.workshop.layers++
		}
		return made, err
	})
}

// catchUp leaves the stage with a sandbox that has all of its layers, and a mark.
func (s *stage) catchUp(ctx context.Context) error {
	if s.workshop == nil {
		template, err := s.templateToBoot()
		if err != nil {
			return err
		}
		sandbox, err := s.Start(ctx, template)
		if err != nil {
			return err
		}
		s.workshop = &workshop{Sandbox: sandbox, layers: len(template.Layers)}
	}
	w := s.workshop
	for ; w.layers < len(s.layers); w.layers, w.marked = w.layers+1, false {
		if err := s.Store.ReadLayer(ctx, s.layers[w.layers].Digest, func(r io.Reader) error { return w.Agent.ApplyLayer(ctx, r) }); err != nil {
			return err
		}
	}
	if w.marked {
		return nil
	}
	w.marked = true
	return w.Agent.MarkRoot(ctx)
}

// templateToBoot has as few layers as it may, since those change least, and so have most likely been booted before.
func (s *stage) templateToBoot() (image.Template, error) {
	count := len(s.layers)
	for room := int64(maxReplayBytes); count > len(s.base.Layers) && s.layers[count-1].Bytes <= room; count-- {
		room -= s.layers[count-1].Bytes
	}
	// A base's start command must not run during a build.
	if s.base.Digest != "" && count == len(s.base.Layers) && len(s.base.Config.Start)+len(s.base.Config.Ready) == 0 {
		return s.base, nil
	}
	return s.Store.Add(digests(s.layers[:count]), image.Config{Size: s.base.Config.Size})
}

func (s *stage) execute(ctx context.Context, r dockerfile.Run) error {
	w := s.workshop
	w.commands++
	connection, err := w.Connect(!r.Offline)
	if err != nil {
		return err
	}
	command := wire.Command{ID: fmt.Sprint("step-", w.commands), Argv: r.Argv, Env: merged(r.Proxies, r.Env, connection.Env), User: r.User, Dir: r.Dir}
	// As under Docker, a missing folder is made. If that fails, the command says why it cannot enter it.
	if r.Dir != "" {
		_ = w.Agent.ChangeFile(ctx, wire.OpMkdir, wire.File{Path: r.Dir}, wire.FilesRequest{Parents: true})
	}
	if r.Script != "" {
		if err := w.Agent.WriteFile(ctx, wire.File{Path: dockerfile.ScriptPath, Mode: 0o755}, strings.NewReader(r.Script)); err != nil {
			return err
		}
	}
	if err := w.Agent.Start(ctx, command); err != nil {
		return err
	}
	var tail []byte
	exit, err := w.Agent.Drain(ctx, command.ID, func(event guest.Event) {
		if !event.Gap {
			s.report(Event{Kind: EventOutput, Data: event.Data, Stderr: event.Stderr})
			tail = append(tail, event.Data...)
			tail = tail[max(0, len(tail)-maxTailBytes):]
		}
	})
	if report := connection.Report(); len(report.Denied)+len(report.Learned) > 0 {
		s.report(Event{Kind: EventEgress, Egress: report})
	}
	if err != nil {
		return err
	} else if exit.Code != 0 || exit.Signal != 0 {
		return failure(exit, tail)
	}
	// As under Docker, nothing that a step started outlives it.
	return w.Agent.Kill(ctx, command.ID)
}

func merged(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func failure(exit wire.Exit, tail []byte) error {
	code, ending := exit.Code, fmt.Sprint("exited with code ", exit.Code)
	if exit.Signal != 0 {
		code, ending = 128+exit.Signal, fmt.Sprint("was ended by signal ", exit.Signal)
	}
	if text := strings.TrimSpace(strings.ToValidUTF8(string(tail), "\ufffd")); text != "" {
		lines := strings.FieldsFunc(strings.ReplaceAll(text, "\t", "    "), func(r rune) bool { return r == '\n' || r == '\r' })
		ending += "; its last output:\n" + strings.Join(lines[max(0, len(lines)-maxTailLines):], "\n")
	}
	return errs.New(errs.Invalid, "it %s", ending).With("reason", "step_failed").With("exit_code", strconv.Itoa(code))
}

// collect stores what the sandbox says has changed. The store checks and bounds it, as it does any stranger's layer.
func collect(ctx context.Context, store *image.Store, agent *guest.Client) (layer, error) {
	made, err := storeLayer(ctx, store, func(w io.Writer) error { return agent.Changes(ctx, w) })
	if errors.Is(err, errs.Invalid) {
		return layer{}, errs.New(errs.Guest, "the sandbox sent changes that cannot be stored: %v", err)
	}
	return made, err
}

func (s *stage) discardSandbox() {
	if s.workshop != nil {
		s.workshop.Discard()
		s.workshop = nil
	}
}
