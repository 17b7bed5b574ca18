package control

import (
	"cmp"
	"context"
	"maps"
	"time"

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
	NoNewPrivileges          bool
	Network                  *egress.Policy `json:",omitempty"`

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
		checkRange("resources.vcpu", r.VCPU, minSize.VCPU, maxSize.VCPU),
		checkRange("resources.memory_mib", r.MemoryMiB, minSize.MemoryMiB, maxSize.MemoryMiB),
		checkRange("resources.disk_mib", r.DiskMiB, minSize.DiskMiB, maxSize.DiskMiB),
		checkDuration("lifetime", r.Lifetime),
		r.Idle.check(),
	)
}

// Create records a sandbox, and returns the operation that makes it. key is for idempotency, and may be empty.
func (c *Control) Create(ctx context.Context, key string, request SandboxRequest) (store.Operation, error) {
	if err := request.check(); err != nil {
		return store.Operation{}, err
	}
	id, _, err := c.once(ctx, string(store.Create), key, request, func(claim *store.Key) (string, error) {
		return c.create(ctx, request, false, claim)
	})
	if err != nil {
		return store.Operation{}, err
	}
	return c.store.Operation(context.WithoutCancel(ctx), id)
}

func (c *Control) create(ctx context.Context, request SandboxRequest, ephemeral bool, claim *store.Key) (opID string, err error) {
	defer c.holdTemplates()()
	settings, err := c.resolve(ctx, request)
	if err != nil {
		return "", err
	}
	settings.Lifetime.Ephemeral = ephemeral
	op := newOperation(sandboxID.new(), store.Create, store.OperationOptions{})
	// Nothing can be ahead of it, which saves a write.
	op.State, op.StartedAt = store.OperationRunning, op.CreatedAt
	sandbox := store.Sandbox{
		ID: op.SandboxID, Settings: settings, Condition: store.Condition{State: store.Creating},
		CreatedAt: op.CreatedAt, UpdatedAt: op.CreatedAt,
	}
	// Tracked first, so that whoever finds the record can wait on it.
	c.track(sandbox)
	if err := c.store.AddSandbox(ctx, sandbox, op, claim); err != nil {
		c.withEntry(sandbox.ID, c.forget)
		return "", err
	}
	c.kick(sandbox.ID)
	return op.ID, nil
}

func (c *Control) resolve(ctx context.Context, r SandboxRequest) (store.Settings, error) {
	if err := c.admitPolicy(ctx, r.Network, "network_policy"); err != nil {
		return store.Settings{}, err
	}
	template, err := c.node.ResolveTemplate(r.Template)
	if err != nil {
		return store.Settings{}, err
	}
	kind, err := c.node.ChooseRuntime(ctx, r.Runtime, r.RequireIsolation)
	if err != nil {
		return store.Settings{}, err
	}
	asked := runtime.Size{VCPU: orZero(r.VCPU), MemoryMiB: orZero(r.MemoryMiB), DiskMiB: orZero(r.DiskMiB)}
	return store.Settings{
		Name: r.Name, Metadata: r.Metadata,
		Template: r.Template, TemplateDigest: template.Digest, Runtime: kind,
		Requested: asked,
		Size: runtime.Size{
			VCPU:      cmp.Or(asked.VCPU, defaultSize.VCPU),
			MemoryMiB: cmp.Or(asked.MemoryMiB, defaultSize.MemoryMiB),
			DiskMiB:   cmp.Or(asked.DiskMiB, defaultSize.DiskMiB),
		},
		User: template.Config.User, WorkDir: template.Config.WorkDir, Env: overlay(template.Config.Env, r.Env),
		NoNewPrivileges: r.NoNewPrivileges, Network: r.Network,
		Lifetime: store.Lifetime{Deadline: deadlineAfter(r.Lifetime), Idle: c.resolveIdle(r.Idle)},
	}, nil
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
