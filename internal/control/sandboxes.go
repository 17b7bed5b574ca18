package control

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// SandboxRequest asks for a sandbox. Only Template is required.
type SandboxRequest struct {
	Template string
	Runtime  string
	// RequireIsolation refuses any weaker runtime.
	RequireIsolation string
	Name             string
	Env              map[string]string
	// Metadata holds strings, booleans, and integers as json.Number.
	Metadata                 map[string]any
	VCPU, MemoryMiB, DiskMiB *int
	Limits                   runtime.Limits `json:",omitzero"`
	NoNewPrivileges          bool
	Network                  *egress.Policy `json:",omitempty"`
	// Redact has values to mask in all that is shown or recorded of its commands.
	Redact []string `json:",omitempty"`

	// Lifetime counts from the request to the sandbox's deletion.
	Lifetime time.Duration
	Idle     IdleRequest
}

// Sandbox is a record, and what follows from its use.
type Sandbox struct {
	store.Sandbox
	// IdleAt is when the idle action falls due if the sandbox is left alone, or zero.
	IdleAt time.Time
}

func (r SandboxRequest) check() error {
	if r.Template == "" {
		return errs.Field("template", `is required: "base" is the one that hutch comes with`)
	}
	return firstError(
		checkText("name", r.Name, maxNameBytes),
		checkSandboxEnv(r.Env),
		checkMetadata(r.Metadata),
		checkMarked(r.Redact),
		checkRange("resources.vcpu", r.VCPU, minSize.VCPU, maxSize.VCPU),
		checkRange("resources.memory_mib", r.MemoryMiB, minSize.MemoryMiB, maxSize.MemoryMiB),
		checkRange("resources.disk_mib", r.DiskMiB, minSize.DiskMiB, maxSize.DiskMiB),
		checkDuration("lifetime", r.Lifetime),
		r.Idle.check(),
	)
}

// Create records a sandbox, and returns the operation that makes it. key is for idempotency, and may be empty.
func (c *Control) Create(ctx context.Context, key string, request SandboxRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeCreate)
	if err := firstError(err, request.check()); err != nil {
		return store.Operation{}, err
	} else if err := who.mayCreate(); err != nil {
		return store.Operation{}, err
	}
	id, _, err := c.once(ctx, who.keyScope(string(store.Create)), key, request, func(claim *store.Key) (string, error) {
		return c.create(ctx, who, request, false, claim)
	})
	if err != nil {
		return store.Operation{}, err
	}
	return c.store.Operation(context.WithoutCancel(ctx), id)
}

// create reads the request twice: so that a bad one does not wait for memory, and so that one that waits holds no template.
func (c *Control) create(ctx context.Context, who *caller, r SandboxRequest, ephemeral bool, claim *store.Key) (opID string, err error) {
	settings, err := c.settingsFor(ctx, who, r)
	if err != nil {
		return "", err
	}
	started, err := c.roomForNew(ctx, who, settings.Size)
	if err != nil {
		return "", err
	}
	defer c.holdTemplates()()
	if settings, err = c.settingsFor(ctx, who, r); err != nil {
		started()
		return "", err
	}
	settings.Lifetime.Ephemeral = ephemeral
	op, err := c.addSandbox(ctx, who, settings, r.Redact, claim, started)
	return op.ID, err
}

func (c *Control) settingsFor(ctx context.Context, who *caller, r SandboxRequest) (store.Settings, error) {
	if err := c.admitPolicy(ctx, who, r.Network, "network_policy"); err != nil {
		return store.Settings{}, err
	}
	template, err := c.resolveTemplate(who, "template", r.Template)
	if err != nil {
		return store.Settings{}, err
	}
	settings, err := c.machineFor(ctx, who, r)
	settings.Name, settings.Metadata, settings.NoNewPrivileges = r.Name, r.Metadata, r.NoNewPrivileges
	settings.Template, settings.TemplateDigest = r.Template, template.Digest
	settings.User, settings.WorkDir, settings.Env = template.Config.User, template.Config.WorkDir, overlay(template.Config.Env, r.Env)
	settings.Lifetime = store.Lifetime{Deadline: deadlineAfter(r.Lifetime), Idle: c.resolveIdle(r.Idle)}
	return settings, err
}

// machineFor gives the settings that a build's sandbox has too.
func (c *Control) machineFor(ctx context.Context, who *caller, r SandboxRequest) (s store.Settings, err error) {
	s = store.Settings{Network: r.Network, Requested: r.size(), Limits: r.Limits}
	if s.Size, err = who.sizeFor(s.Requested); err == nil {
		s.Runtime, err = c.node.ChooseRuntime(ctx, r.Runtime, r.RequireIsolation)
	}
	return s, firstError(err, r.Limits.Check(s.Runtime))
}

// size has 0 for what is left to the default.
func (r SandboxRequest) size() runtime.Size {
	return runtime.Size{VCPU: orZero(r.VCPU), MemoryMiB: orZero(r.MemoryMiB), DiskMiB: orZero(r.DiskMiB)}
}

// addSandbox records one within its project's quota, and returns the operation that makes it. started is roomForNew's.
func (c *Control) addSandbox(
	ctx context.Context, who *caller, settings store.Settings, redact []string, claim *store.Key, started func(),
) (_ store.Operation, err error) {
	defer func() {
		if err != nil {
			started()
		}
	}()
	if err := c.markSandbox(who.project.ID, &settings, redact); err != nil {
		return store.Operation{}, err
	}
	sandbox := store.Sandbox{ID: sandboxID.new(), ProjectID: who.project.ID, Settings: settings, Condition: store.Condition{State: store.Creating}}
	op := newOperation(sandbox, store.Create, store.OperationOptions{By: authorOf(ctx)})
	// Nothing can be ahead of it, which saves a write.
	op.State, op.StartedAt = store.OperationRunning, op.CreatedAt
	sandbox.CreatedAt, sandbox.UpdatedAt = op.CreatedAt, op.CreatedAt
	// Tracked first, so that whoever finds the record can wait on it.
	if err := c.trackWithin(who.project.Quota, sandbox, maskOf(redact)); err != nil {
		return op, err
	}
	c.withEntry(sandbox.ID, func(e *entry) { e.started = started })
	if err := c.store.AddSandbox(ctx, sandbox, op, claim); err != nil {
		c.withEntry(sandbox.ID, c.forget)
		return op, err
	}
	c.kick(sandbox.ID)
	return op, nil
}

func deadlineAfter(lifetime time.Duration) time.Time {
	if lifetime == 0 {
		return time.Time{}
	}
	return store.Now().Add(lifetime)
}

func orZero(number *int) int { return *cmp.Or(number, new(0)) }

func overlay(under, over map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}
