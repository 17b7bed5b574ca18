package api

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/packed"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func createCommand(c *call, r apiv1.CreateCommandRequest) (apiv1.Command, error) {
	if err := c.checkLimitNames(); err != nil {
		return apiv1.Command{}, err
	}
	// Where streams have their own origin, the handle is the answer.
	if c.Planes&Streams != 0 && (c.accepts(eventStream) || c.accepts(packed.MediaType)) {
		return apiv1.Command{}, c.streamNewCommand(commandRequest(r))
	}
	command, token, err := c.Control.CreateCommand(c.ctx, c.key(), c.parameters["sandbox_id"], commandRequest(r))
	if err != nil {
		return apiv1.Command{}, err
	}
	return c.presentCommand(command, token), nil
}

func (c *call) streamNewCommand(request control.CommandRequest) error {
	afterSeq, err := c.lastEventID()
	if err != nil {
		return err
	}
	command, token, stream, err := c.Control.StreamCommand(c.ctx, c.key(), c.parameters["sandbox_id"], request, afterSeq)
	if err == nil {
		c.sendStream(http.StatusCreated, stream, command.ID, apiv1.Event{Type: apiv1.EventCommand, Command: new(c.presentCommand(command, token))})
	}
	return err
}

// checkLimitNames refuses an unknown one, since a mistyped limit would be none.
func (c *call) checkLimitNames() error {
	var given struct{ Limits json.RawMessage }
	_ = json.Unmarshal(c.body, &given) // it has been decoded, or is empty
	return decodeStrictly("limits", given.Limits, new(apiv1.CommandLimits))
}

func commandRequest(r apiv1.CreateCommandRequest) control.CommandRequest {
	return control.CommandRequest{
		Argv: r.Command, Dir: r.Cwd, Env: r.Env, User: r.User, Timeout: time.Duration(r.Timeout), NoNewPrivileges: r.NoNewPrivileges,
		Stdin: r.Stdin, Terminal: (*control.TerminalSize)(r.PTY), Detach: r.Detach, Redact: r.Redact,
		Limits: control.CommandLimits{
			MemoryMiB: r.Limits.MemoryMiB, CPUTime: time.Duration(r.Limits.CPUTime), Processes: r.Limits.Processes, OutputBytes: r.Limits.OutputBytes,
		},
	}
}

func (c *call) presentCommand(command store.Command, token string) apiv1.Command {
	session := presentSession(command)
	return apiv1.Command{
		SessionID: session.ID, ProcessID: session.ID, SandboxID: session.SandboxID, State: session.State,
		CreatedAt: session.CreatedAt, UpdatedAt: session.UpdatedAt, ExpiresAt: session.ExpiresAt, Attach: c.presentAttach(command, token),
	}
}

func listProcesses(c *call, _ none) (apiv1.Page[apiv1.Process], error) {
	return list(c,
		func(after string, limit int) ([]wire.Process, bool, error) {
			return c.Control.Processes(c.ctx, c.parameters["sandbox_id"], after, limit)
		},
		func(p wire.Process) (string, apiv1.Process) { return p.ID, presentProcess(p) })
}

func getProcess(c *call, _ none) (apiv1.Process, error) {
	process, err := c.Control.Process(c.ctx, c.parameters["sandbox_id"], c.parameters["process_id"])
	return presentProcess(process), err
}

func signalProcess(c *call, r apiv1.ProcessSignalRequest) (apiv1.OK, error) {
	return apiv1.OK{OK: true}, c.Control.Signal(c.ctx, c.parameters["sandbox_id"], c.parameters["process_id"], r.Signal, r.Group)
}

func killProcess(c *call, _ none) (apiv1.OK, error) {
	return apiv1.OK{OK: true}, c.Control.Kill(c.ctx, c.parameters["sandbox_id"], c.parameters["process_id"])
}

func presentProcess(p wire.Process) apiv1.Process {
	shown := apiv1.Process{ProcessID: p.ID, PID: p.PID, Command: append([]string{}, p.Argv...), Cwd: orNull(p.Dir), User: orNull(p.User)}
	if p.Exit != nil {
		exit := presentExit(*p.Exit, false)
		shown.State, shown.EndedAt = "exited", new(time.Unix(0, p.Exit.EndedUnixNano).UTC())
		shown.ExitCode, shown.ExitStatus, shown.Signal, shown.Usage = &exit.ExitCode, exit.Status, exit.Signal, &exit.Usage
		shown.ExitReason = exit.ExitReason
	}
	return shown
}

func presentExit(exit wire.Exit, truncated bool) apiv1.Exit {
	milliseconds := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	code, status := control.ExitStatus(exit)
	return apiv1.Exit{
		ExitCode: code, Status: status, Signal: exit.Signal, ExitReason: control.ExitReason(exit), OutputTruncated: truncated,
		Usage: apiv1.Usage{WallTimeMS: milliseconds(exit.WallTime), CPUTimeMS: milliseconds(exit.CPUTime), PeakMemoryBytes: exit.PeakMemoryBytes},
	}
}
