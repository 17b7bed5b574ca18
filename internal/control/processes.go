package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Processes lists a sandbox's running commands whose IDs sort after afterID.
func (c *Control) Processes(ctx context.Context, sandbox, afterID string, limit int) (page []wire.Process, more bool, err error) {
	if _, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox); err != nil {
		return nil, false, err
	}
	err = c.withGuest(ctx, sandbox, func(agent *guest.Client) error {
		page, more, err = agent.Processes(ctx, afterID, limit)
		return err
	})
	return page, more, err
}

// Process describes a command that runs, or has ended lately.
func (c *Control) Process(ctx context.Context, sandbox, id string) (process wire.Process, err error) {
	err = c.withProcess(ctx, sandbox, id, func(agent *guest.Client) error {
		process, err = agent.Process(ctx, id)
		return err
	})
	return process, err
}

// Signal signals a command's process, or its process group as a terminal would.
func (c *Control) Signal(ctx context.Context, sandbox, id string, number int, toGroup bool) error {
	if err := firstError(c.Permit(ctx, apiv1.ScopeExec), checkRange("signal", &number, 1, maxSignal)); err != nil {
		return err
	}
	return c.withProcess(ctx, sandbox, id, func(agent *guest.Client) error {
		err := agent.Signal(ctx, id, number, toGroup)
		c.record(ctx, sandbox, "command.signal", err, details{"session": id, "signal": decimal(number)})
		return err
	})
}

// Kill ends a command and all that it started.
func (c *Control) Kill(ctx context.Context, sandbox, id string) error {
	return c.withProcess(ctx, sandbox, id, func(agent *guest.Client) error {
		err := agent.Kill(ctx, id)
		c.record(ctx, sandbox, "command.kill", err, details{"session": id})
		return err
	})
}

func (c *Control) withProcess(ctx context.Context, sandbox, id string, call func(*guest.Client) error) error {
	if err := firstError(c.Permit(ctx, apiv1.ScopeExec), checkSessionID("process_id", id)); err != nil {
		return err
	} else if _, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox); err != nil {
		return err
	}
	return c.withGuest(ctx, sandbox, call)
}

func (c *Control) withGuest(ctx context.Context, sandbox string, call func(*guest.Client) error) error {
	defer c.use(sandbox)()
	agent, err := c.reach(ctx, sandbox, wakeOrRefuse)
	if err != nil {
		return err
	}
	return call(agent)
}
