package e2b

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var processRoutes = []route{
	serverStream("process.Process/Start", startProcess),
	serverStream("process.Process/Connect", connectProcess),
	unary("process.Process/List", listProcesses),
	unary("process.Process/Update", resizeProcess),
	unary("process.Process/SendInput", sendInput),
	streaming("process.Process/StreamInput", streamInput),
	unary("process.Process/SendSignal", sendSignal),
	unary("process.Process/CloseStdin", closeStdin),
}

// maxListedProcesses is more than an agent runs.
const maxListedProcesses = 1024

var errTimedOut = errors.New("the command has reached its timeout, and was ended")

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size control.TerminalSize `json:"size"`
}

type selection struct {
	Process struct {
		PID uint32 `json:"pid"`
	} `json:"process"`
}

func (s selection) find(c *call) (wire.Process, error) {
	if s.Process.PID == 0 {
		return wire.Process{}, errs.New(errs.NotFound, "no process has the number 0")
	}
	return c.Control.ProcessByPID(c.ctx, c.sandbox, s.Process.PID)
}

// findRunning returns the ID of a command that has not ended.
func (s selection) findRunning(c *call) (string, error) {
	process, err := s.find(c)
	if err == nil && process.Exit != nil {
		err = errs.New(errs.NotFound, "process %d has ended", process.PID)
	}
	return process.ID, err
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Stdin   *bool         `json:"stdin"`
}

// ownEnv is what every program in a sandbox may know of it.
func ownEnv(sandbox control.Sandbox) map[string]string {
	shown := identify(sandbox)
	return map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": shown.SandboxID, "E2B_TEMPLATE_ID": shown.TemplateID}
}

func startProcess(c *call, r startRequest, out *frameWriter) error {
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	if err != nil {
		return err
	}
	request := control.CommandRequest{
		Argv: append([]string{r.Process.Cmd}, r.Process.Args...), Dir: fromHome(r.Process.Cwd), User: c.user(),
		Env: ownEnv(sandbox), ListedEnv: slices.Collect(maps.Keys(r.Process.Envs)), Stdin: !isFalse(r.Stdin), Detach: true,
	}
	maps.Copy(request.Env, r.Process.Envs)
	if r.PTY != nil {
		request.Terminal = &r.PTY.Size
	}
	if text := c.r.Header.Get("Connect-Timeout-Ms"); text != "" {
		milliseconds, err := strconv.ParseUint(text, 10, 38)
		if request.Timeout = time.Duration(milliseconds) * time.Millisecond; err != nil {
			return errs.Field("Connect-Timeout-Ms", "must be a whole number, of at most eight years")
		}
	}
	_, _, stream, err := c.Control.StreamCommand(c.ctx, "", c.sandbox, request, 0)
	if err != nil {
		return err
	}
	return follow(stream, r.PTY != nil, out)
}

func connectProcess(c *call, s selection, out *frameWriter) error {
	process, err := s.find(c)
	if err != nil {
		return err
	}
	stream, err := c.Control.Join(c.ctx, c.sandbox, process.ID)
	if err != nil {
		return err
	}
	return follow(stream, process.Terminal, out)
}

func processEvent(kind string, content any) any {
	return map[string]any{"event": map[string]any{kind: content}}
}

func follow(stream *control.Stream, isTerminal bool, out *frameWriter) error {
	defer stream.Close()
	stream.EndsAtRest = true
	err := out.send(processEvent("start", map[string]uint32{"pid": stream.PID}))
	out.keepAlive(processEvent("keepalive", empty{}))
	for err == nil {
		var event control.Event
		if event, err = stream.Next(); err != nil {
			break
		}
		channel := map[control.EventKind]string{control.EventStdout: "stdout", control.EventStderr: "stderr"}[event.Kind]
		if isTerminal && channel != "" {
			channel = "pty"
		}
		data := processEvent("data", map[string][]byte{channel: event.Data})
		switch {
		case channel != "" && stream.Ready():
			err = out.add(data)
		case channel != "":
			err = out.send(data)
		case event.Kind == control.EventGap:
			return errs.New(errs.Guest, "some of the command's output was dropped, since nothing was reading it")
		case event.Kind == control.EventExit && event.Exit.TimedOut:
			return errTimedOut
		case event.Kind == control.EventExit:
			return out.add(processEvent("end", presentExit(event.Exit)))
		}
	}
	return err
}

type processEnd struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

func presentExit(exit wire.Exit) processEnd {
	end := processEnd{ExitCode: exit.Code, Exited: true, Status: fmt.Sprint("exit status ", exit.Code)}
	if exit.Signal != 0 {
		end = processEnd{ExitCode: -1, Status: fmt.Sprint("signal: ", syscall.Signal(exit.Signal))}
	}
	if reason := control.ExitReason(exit); reason != "" {
		end.Error = fmt.Sprintf("%s (%s)", end.Status, reason)
	} else if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    uint32        `json:"pid"`
}

func listProcesses(c *call, _ empty) (map[string][]processInfo, error) {
	shown := []processInfo{}
	for after, more := "", true; more && len(shown) < maxListedProcesses; {
		page, hasMore, err := c.Control.Processes(c.ctx, c.sandbox, after, maxPageItems)
		if more = hasMore; err != nil {
			return nil, err
		}
		for _, p := range page {
			if after = p.ID; len(p.Argv) == 0 {
				return nil, errs.New(errs.Guest, "the sandbox lists a command with no program")
			}
			shown = append(shown, processInfo{processConfig{p.Argv[0], p.Argv[1:], p.Env, p.Dir}, p.PID})
		}
	}
	return map[string][]processInfo{"processes": shown}, nil
}

func resizeProcess(c *call, r struct {
	selection
	PTY terminal `json:"pty"`
},
) (empty, error) {
	id, err := r.findRunning(c)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.Control.Resize(c.ctx, c.sandbox, id, r.PTY.Size)
}

type input struct {
	Input struct {
		Stdin []byte `json:"stdin"`
		PTY   []byte `json:"pty"`
	} `json:"input"`
}

func (in input) data() []byte { return append(in.Input.Stdin, in.Input.PTY...) }

type inputRequest struct {
	selection
	input
}

func sendInput(c *call, r inputRequest) (empty, error) {
	id, err := r.findRunning(c)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.Control.Input(c.ctx, c.sandbox, id, r.data(), false)
}

func streamInput(c *call, in io.Reader, out *frameWriter) (err error) {
	for id := ""; err == nil; {
		var message struct {
			Start     *selection `json:"start"`
			Data      *input     `json:"data"`
			KeepAlive *empty     `json:"keepalive"`
		}
		switch err = readFrame(in, &message); {
		case errors.Is(err, io.EOF):
			return out.add(empty{})
		case err != nil:
		case message.Start != nil:
			id, err = message.Start.findRunning(c)
		case message.Data != nil && id == "":
			err = errs.New(errs.Invalid, "the stream must first name its process")
		case message.Data != nil:
			err = c.Control.Input(c.ctx, c.sandbox, id, message.Data.data(), false)
		}
	}
	return err
}

func closeStdin(c *call, s selection) (empty, error) {
	id, err := s.findRunning(c)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.Control.Input(c.ctx, c.sandbox, id, nil, true)
}

type signalRequest struct {
	selection
	Signal string `json:"signal"`
}

func sendSignal(c *call, r signalRequest) (empty, error) {
	number := map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}[r.Signal]
	if number == 0 {
		return empty{}, errs.Field("signal", "must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	id, err := r.findRunning(c)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.Control.Signal(c.ctx, c.sandbox, id, int(number), true)
}
