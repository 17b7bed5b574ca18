package control

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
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
	for i := 0; i < len(page) && err == nil; i++ {
		err = c.redactProcess(ctx, sandbox, &page[i])
	}
	return page, more, err
}

// redactProcess takes the ID for the guest's word, and so uses no record of another sandbox's.
func (c *Control) redactProcess(ctx context.Context, sandbox string, p *wire.Process) error {
	var hide *mask.Mask
	command, err := c.store.Command(ctx, p.ID)
	if err == nil && command.SandboxID == sandbox {
		hide, err = c.unsealMask(command.ProjectID, command.Marked)
	}
	if err != nil && !errors.Is(err, errs.NotFound) { // a run's command has no record
		return err
	}
	all := append(c.masksIn(sandbox), hide)
	p.Argv, p.Dir = all.texts(p.Argv), all.text(p.Dir)
	for name, value := range p.Env {
		p.Env[name] = all.text(value)
	}
	return nil
}

// Process describes a command that runs, or has ended lately.
func (c *Control) Process(ctx context.Context, sandbox, id string) (process wire.Process, err error) {
	err = c.withProcess(ctx, sandbox, id, func(agent *guest.Client) error {
		if process, err = agent.Process(ctx, id); err != nil {
			return err
		}
		return c.redactProcess(ctx, sandbox, &process)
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

func (c *Control) permitOnProcess(ctx context.Context, sandbox, id string) (store.Sandbox, error) {
	if err := firstError(c.Permit(ctx, apiv1.ScopeExec), checkSessionID("process_id", id)); err != nil {
		return store.Sandbox{}, err
	}
	_, record, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox)
	return record, err
}

func (c *Control) withProcess(ctx context.Context, sandbox, id string, call func(*guest.Client) error) error {
	if _, err := c.permitOnProcess(ctx, sandbox, id); err != nil {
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
