package guest

import (
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const maxSignal = 64

// Start starts a command. It may be repeated while the agent remembers the command's ID.
func (c *Client) Start(ctx context.Context, command wire.Command) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpStart, Command: &command})
	return err
}

// Process describes a command that runs or has ended lately.
func (c *Client) Process(ctx context.Context, id string) (wire.Process, error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpProcess, ProcessID: id})
	if err != nil {
		return wire.Process{}, err
	}
	return onlyProcess(reply, id)
}

// ProcessByPID is Process for the latest command that had the number.
func (c *Client) ProcessByPID(ctx context.Context, pid uint32) (wire.Process, error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpProcess, PID: pid})
	if err != nil {
		return wire.Process{}, err
	} else if len(reply.Processes) != 1 || reply.Processes[0].PID != pid {
		return wire.Process{}, violation("it described another process")
	}
	return onlyProcess(reply, reply.Processes[0].ID)
}

func onlyProcess(reply wire.Reply, id string) (wire.Process, error) {
	if len(reply.Processes) != 1 || reply.Processes[0].ID != id || reply.Processes[0].LastSeq > maxSeq {
		return wire.Process{}, violation("it described another process")
	}
	if err := checkExit(reply.Processes[0].Exit); err != nil {
		return wire.Process{}, err
	}
	return reply.Processes[0], nil
}

// Processes lists running commands whose IDs sort after afterID, and says whether there are more.
func (c *Client) Processes(ctx context.Context, afterID string, limit int) (page []wire.Process, more bool, err error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpProcesses, ProcessID: afterID, Limit: limit})
	if err != nil {
		return nil, false, err
	}
	if len(reply.Processes) > limit || reply.More && len(reply.Processes) == 0 {
		return nil, false, violation("a page of %d processes", len(reply.Processes))
	}
	for _, p := range reply.Processes {
		if p.ID <= afterID || p.Exit != nil {
			return nil, false, violation("a list of processes that is out of order, or not of running ones")
		}
		afterID = p.ID
	}
	return reply.Processes, reply.More, nil
}

// Signal signals a command's process, or its process group.
func (c *Client) Signal(ctx context.Context, id string, number int, toGroup bool) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpSignal, ProcessID: id, Signal: number, ToGroup: toGroup})
	return err
}

// Kill ends a command and all that it started.
func (c *Client) Kill(ctx context.Context, id string) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpKill, ProcessID: id})
	return err
}

// Input gives a command one piece of its input, and returns once that is in its pipe. Only ctx bounds how long that takes.
func (c *Client) Input(ctx context.Context, id string, piece wire.Input, data []byte) error {
	k, _, err := c.begin(ctx, wire.Request{Op: wire.OpStdin, ProcessID: id, Input: &piece})
	if err != nil {
		return err
	}
	k.patient = true
	return k.sendBytes(data)
}

// Resize changes a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, size wire.TerminalSize) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpResize, ProcessID: id, Terminal: &size})
	return err
}

// Stats returns the guest's own figures.
func (c *Client) Stats(ctx context.Context) (wire.Stats, error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpStats})
	if err != nil {
		return wire.Stats{}, err
	} else if reply.Stats == nil || reply.Stats.CPUTime < 0 {
		return wire.Stats{}, violation("impossible figures")
	}
	return *reply.Stats, nil
}

func checkExit(exit *wire.Exit) error {
	if exit == nil {
		return nil
	}
	if exit.Code < 0 || exit.Code > 255 || exit.Signal < 0 || exit.Signal > maxSignal ||
		exit.WallTime < 0 || exit.CPUTime < 0 || exit.PeakMemoryBytes < 0 || exit.Verdict != "" && !slices.Contains(wire.Verdicts, exit.Verdict) {
		return violation("an impossible exit status")
	}
	return nil
}
