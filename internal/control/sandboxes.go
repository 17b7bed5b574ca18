package control

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// SandboxRequest asks for a sandbox. Only Template is required, or else Snapshot.
type SandboxRequest struct {
	Template string
	Snapshot string `json:",omitempty"`
	// DiscardMemory boots from the snapshot's files.
	DiscardMemory bool `json:",omitempty"`
	NoPool        bool `json:",omitempty"`
	Runtime       string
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
	Volumes                  []VolumeMount  `json:",omitempty"`
	// NodeSelector has the labels that its node must have, also after a move.
	NodeSelector map[string]string `json:",omitempty"`
	// Redact has values to mask in all that is shown or recorded of its commands.
	Redact []string `json:",omitempty"`

	// Lifetime counts from the request to the sandbox's deletion.
	Lifetime time.Duration
	Idle     IdleRequest
	Lease    *LeaseRequest `json:",omitempty"`

	// Passes gives the caller some. Ingress is for those who come by one.
	Passes  bool          `json:",omitempty"`
	Ingress store.Ingress `json:",omitzero"`
}

// Sandbox is a record, and what follows from its use.
type Sandbox struct {
	store.Sandbox
	// IdleAt is when the idle action falls due if the sandbox is left alone, or zero.
	IdleAt time.Time
	// Node is the name of the one that has its files, in a cluster.
	Node string
	// LeaseEndsAt is when its lease has hutch act on it as it is, or zero.
	LeaseEndsAt time.Time
}

func (r SandboxRequest) check() error {
	switch {
	case r.Template == "" && r.Snapshot == "":
		return errs.Field("template", `is required: "base" is the one that hutch comes with`)
	case r.Template != "" && r.Snapshot != "":
		return errs.Field("template", "cannot be given with a snapshot, which has its own")
	case r.DiscardMemory && r.Snapshot == "":
		return errs.Field("discard_memory", "needs a snapshot")
	case len(r.Volumes) > 0 && r.Snapshot != "":
		return errs.Field("volumes", "cannot be given with a snapshot: save that as a template, and create from the template")
	}
	return firstError(
		checkText("name", r.Name, maxNameBytes),
		checkSandboxEnv(r.Env),
		checkMetadata(r.Metadata),
		checkMarked(r.Redact),
		checkMounts(r.Volumes),
		node.CheckLabels("node_selector", r.NodeSelector),
		checkRange("resources.vcpu", r.VCPU, minSize.VCPU, maxSize.VCPU),
		checkRange("resources.memory_mib", r.MemoryMiB, minSize.MemoryMiB, maxSize.MemoryMiB),
		checkRange("resources.disk_mib", r.DiskMiB, minSize.DiskMiB, maxSize.DiskMiB),
		checkDuration("lifetime", r.Lifetime),
		r.Idle.check(),
		r.Lease.check(),
		checkIngress(r.Ingress),
	)
}

// Create records a sandbox, and returns the operation that makes it. key is for idempotency, and may be empty.
func (c *Control) Create(ctx context.Context, key string, request SandboxRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeCreate)
	if err := firstError(err, request.check()); err != nil {
		return store.Operation{}, err
	} else if err := firstError(who.mayCreate(), who.mayHold(request.Passes)); err != nil {
		return store.Operation{}, err
	}
	id, _, err := c.once(ctx, who.keyScope(string(store.Create)), key, request, func(claim *store.Key) (string, error) {
		return c.create(ctx, who, request, false, claim)
	})
	if err != nil {
		return store.Operation{}, err
	}
	return c.store.Operation(accepted(ctx), id)
}

// create reads the request before it waits for memory, so that a bad one does not, and holds no template meanwhile.
func (c *Control) create(ctx context.Context, who *caller, r SandboxRequest, ephemeral bool, claim *store.Key) (opID string, err error) {
	ctx, collections := timing.With(ctx, timing.Start()), c.templates.collections.Load()
	settings, redact, err := c.settingsFor(ctx, who, r)
	if err != nil {
		return "", err
	}
	timing.End(ctx, "check")
	if err := c.makeWay(ctx, who, settings.Volumes); err != nil {
		return "", err
	}
	room, err := c.roomForNew(ctx, who, settings, r.DiscardMemory || settings.OnlyFiles)
	if err != nil {
		return "", err
	}
	timing.End(ctx, "queue")
	defer c.holdTemplates()()
	if c.templates.collections.Load() != collections {
		if settings, redact, err = c.settingsFor(ctx, who, r); err != nil {
			room.Started()
			return "", err
		}
	}
	settings.Lifetime = store.Lifetime{Deadline: deadlineAfter(r.Lifetime), Idle: c.resolveIdle(r.Idle), Lease: r.Lease.granted(), Ephemeral: ephemeral}
	settings.PassHolders, settings.Ingress, settings.OnlyFiles = who.firstHolders(r.Passes), r.Ingress, false
	op, err := c.addSandbox(ctx, who, settings, store.OperationOptions{NoPool: r.NoPool, DiscardMemory: r.DiscardMemory}, redact, claim, room)
	return op.ID, err
}

// settingsFor gives all but the lifetime, and the values to mark.
func (c *Control) settingsFor(ctx context.Context, who *caller, r SandboxRequest) (s store.Settings, redact []string, err error) {
	if err := c.admitPolicy(ctx, who, r.Network, "network_policy"); err != nil {
		return s, nil, err
	} else if len(r.NodeSelector) > 0 && !c.inCluster() {
		return s, nil, errs.Field("node_selector", "needs a cluster, and this server is one machine")
	}
	if redact = r.Redact; r.Snapshot != "" {
		s, redact, err = c.settingsFromSnapshot(ctx, who, r)
	} else {
		s, err = c.settingsFromTemplate(ctx, who, r)
	}
	s.Name, s.Metadata, s.Network, s.NoNewPrivileges = r.Name, r.Metadata, r.Network, s.NoNewPrivileges || r.NoNewPrivileges
	s.NodeSelector = r.NodeSelector
	return s, redact, err
}

func (c *Control) settingsFromTemplate(ctx context.Context, who *caller, r SandboxRequest) (store.Settings, error) {
	template, err := c.resolveTemplate(who, "template", r.Template)
	if err != nil {
		return store.Settings{}, err
	}
	settings, err := c.machineFor(ctx, who, r, template)
	settings.Template, settings.TemplateDigest = r.Template, template.Digest
	settings.User, settings.WorkDir, settings.Env = template.Config.User, template.Config.WorkDir, overlay(template.Config.Env, r.Env)
	if err == nil {
		settings.Volumes, err = c.mountsFor(ctx, who, r.Volumes, settings.Runtime)
	}
	return settings, err
}

// machineFor gives the settings that a build's sandbox has too.
func (c *Control) machineFor(ctx context.Context, who *caller, r SandboxRequest, t image.Template) (s store.Settings, err error) {
	s = store.Settings{Network: r.Network, Requested: r.size(), Limits: r.Limits}
	if s.Size, err = who.sizeFor(s.Requested, t.Config.Size); err == nil {
		s.Runtime, err = c.node.ChooseRuntime(ctx, r.Runtime, r.RequireIsolation, r.NodeSelector)
	}
	return s, firstError(err, r.Limits.Check(s.Runtime))
}

// size has 0 for what is left to the default.
func (r SandboxRequest) size() runtime.Size {
	return runtime.Size{VCPU: orZero(r.VCPU), MemoryMiB: orZero(r.MemoryMiB), DiskMiB: orZero(r.DiskMiB)}
}

// addSandbox records one, and returns the operation that makes it. room is roomForNew's; with nil, that operation waits for room.
func (c *Control) addSandbox(
	ctx context.Context, who *caller, settings store.Settings, options store.OperationOptions, redact []string, claim *store.Key, room *node.Room,
) (_ store.Operation, err error) {
	defer func() {
		if err != nil && room != nil {
			room.Started()
		}
	}()
	if err := c.markSandbox(who.project.ID, &settings, redact); err != nil {
		return store.Operation{}, err
	}
	options.By = authorOf(ctx)
	s := newSandbox(who.project.ID, settings, options)
	prepare := func(e *entry) { e.room, e.watch = room, timing.Of(ctx) }
	return s.Create, c.addSandboxes(who, []store.NewSandbox{s}, redact, prepare, func() error {
		defer timing.End(ctx, "record")
		return c.store.AddSandbox(ctx, s.Sandbox, s.Create, claim)
	})
}

func newSandbox(project string, settings store.Settings, options store.OperationOptions) store.NewSandbox {
	sandbox := store.Sandbox{ID: sandboxID.new(), ProjectID: project, Settings: settings, Condition: store.Condition{State: store.Creating}}
	op := newOperation(sandbox, store.Create, options)
	// Nothing can be ahead of it, which saves a write.
	op.State, op.StartedAt, op.SnapshotID = store.OperationRunning, op.CreatedAt, settings.FromSnapshot
	sandbox.CreatedAt, sandbox.UpdatedAt = op.CreatedAt, op.CreatedAt
	return store.NewSandbox{Sandbox: sandbox, Create: op}
}

// addSandboxes has record store some of one size, if all of them fit in the quota, and starts their workers. prepare may be nil.
func (c *Control) addSandboxes(who *caller, all []store.NewSandbox, redact []string, prepare func(*entry), record func() error) error {
	// Tracked first, so that whoever finds a record can wait on it.
	if err := c.trackWithin(who, all, maskOf(redact), prepare); err != nil {
		return err
	}
	err, next := record(), c.startWorker
	if err != nil {
		next = c.forget
	}
	for _, s := range all {
		c.withEntry(s.ID, next)
	}
	return err
}

func deadlineAfter(lifetime time.Duration) time.Time {
	if lifetime == 0 {
		return time.Time{}
	}
	return store.Now().Add(lifetime)
}

func orZero[Value any](given *Value) Value { return *cmp.Or(given, new(Value)) }

func overlay(under, over map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}
