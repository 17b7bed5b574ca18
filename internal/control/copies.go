package control

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	maxCopies = 100
	// maxKnownCommands is more than an agent runs and remembers together.
	maxKnownCommands  = 4096
	maxInheritedBytes = 1 << 20
)

// ForkRequest asks for live copies of a sandbox. They have its settings, but for its name and for what is given.
type ForkRequest struct {
	Count    int // 0 means 1
	Name     string
	Env      map[string]string
	Metadata map[string]any
	Lifetime time.Duration
	Lease    LeaseUpdate `json:",omitzero"`
	Passes   bool        `json:",omitempty"`
}

// Fork records the copies at once, each with a create that waits for the one snapshot. The operation that it returns ends when
// all of them have. key is as for Create.
func (c *Control) Fork(ctx context.Context, key, id string, r ForkRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeCreate)
	if err != nil {
		return store.Operation{}, err
	}
	r.Count = cmp.Or(r.Count, 1)
	if err := firstError(
		checkRange("count", &r.Count, 1, maxCopies), checkText("name", r.Name, maxNameBytes),
		checkSandboxEnv(r.Env), checkMetadata(r.Metadata), checkDuration("lifetime", r.Lifetime), r.Lease.check(),
	); err != nil {
		return store.Operation{}, err
	}
	defer c.holdTemplates()()
	return c.operateOn(ctx, who, key, id, store.Fork, r, func(source store.Sandbox, claim *store.Key) (string, error) {
		if err := firstError(who.require(apiv1.ScopeManage), who.mayCreate(), who.mayHold(r.Passes)); err != nil {
			return "", err
		}
		settings, redact, err := c.settingsOfFork(ctx, who, source, r)
		if err != nil {
			return "", err
		}
		snapshot, fork := newSnapshot(source, store.Fork, authorOf(ctx))
		copies := make([]store.NewSandbox, r.Count)
		for i := range copies {
			copies[i] = newSandbox(source.ProjectID, settings, store.OperationOptions{By: fork.Options.By, After: fork.ID})
			copies[i].Create.SnapshotID, fork.Options.Copies = snapshot.ID, append(fork.Options.Copies, copies[i].Create.ID)
		}
		err = c.addSandboxes(who, copies, redact, nil, func() error { return c.store.AddSnapshot(ctx, snapshot, fork, copies, claim) })
		c.kick(id)
		return fork.ID, err
	})
}

func (c *Control) settingsOfFork(ctx context.Context, who *caller, source store.Sandbox, r ForkRequest) (s store.Settings, redact []string, err error) {
	s = source.Settings
	if redact, err = c.unmark(source.ProjectID, &s); err != nil {
		return s, nil, err
	}
	s.Name, s.Env, s.ParentID, s.FromSnapshot = r.Name, overlay(s.Env, r.Env), source.ID, ""
	s.Metadata = map[string]any{}
	maps.Copy(s.Metadata, source.Metadata)
	maps.Copy(s.Metadata, r.Metadata)
	s.Lifetime.Deadline, s.Lifetime.Ephemeral = cmp.Or(deadlineAfter(r.Lifetime), s.Lifetime.Deadline), false
	s.Lifetime.Lease = leaseOfFork(source, r)
	s.PassHolders, s.Ingress.Public = who.firstHolders(r.Passes), s.Ingress.Public && r.Passes
	err = firstError(checkMetadata(s.Metadata), checkGrownEnv(s.Env), c.admitPolicy(ctx, who, s.Network, "network_policy"))
	return s, redact, firstError(err, c.markSandbox(source.ProjectID, &s, redact))
}

// checkGrownEnv keeps a line of copies, each of which adds to it, within what a template and a request can give together.
func checkGrownEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		total += len(name) + len(value)
	}
	if most := 2 * envLimits.totalBytes; total > most {
		return errs.Field("env", "has %d bytes with the source's, and the limit is %d", total, most)
	}
	return nil
}

// settingsToCopy are a sandbox's, with the marked values of the commands that its agent may know, as a copy's then does.
func (c *Control) settingsToCopy(ctx context.Context, sandbox store.Sandbox) (store.Settings, error) {
	sealed, err := c.store.CommandMarks(ctx, sandbox.ID, maxKnownCommands)
	if err != nil {
		return store.Settings{}, err
	}
	return c.alsoMarking(sandbox.ProjectID, sandbox.Settings, sealed...)
}

// alsoMarking adds to the values that a sandbox has masked.
func (c *Control) alsoMarking(project string, s store.Settings, sealed ...string) (store.Settings, error) {
	if len(sealed) == 0 {
		return s, nil
	}
	values, err := c.unmark(project, &s)
	for _, text := range sealed {
		m, unsealErr := c.unseal(project, text)
		values, err = append(values, m.Values...), cmp.Or(err, unsealErr)
	}
	if values = sortedSet(values); len(strings.Join(values, "")) > maxInheritedBytes {
		return s, errs.New(errs.Precondition, "a copy would have to redact over %d bytes of values that its source's commands had", maxInheritedBytes)
	}
	return s, firstError(err, c.markSandbox(project, &s, values))
}

// settingsFromSnapshot takes from it the machine, and what commands inherit. The rest is the request's, as with a template.
func (c *Control) settingsFromSnapshot(ctx context.Context, who *caller, r SandboxRequest) (s store.Settings, redact []string, err error) {
	// A token that can only run is for code that must not see the project's sandboxes.
	if err := who.require(apiv1.ScopeCreate); err != nil {
		return s, nil, err
	}
	snapshot, err := c.usableSnapshot(ctx, who, "snapshot", r.Snapshot)
	if err != nil {
		return s, nil, err
	}
	s = snapshot.Settings
	asked := r.size()
	for _, d := range dimensions {
		if has := *d.of(&s.Size); cmp.Or(*d.of(&asked), has) != has {
			return s, nil, errs.Field("resources."+d.name, "must be the snapshot's, %d, or be left out", has)
		}
	}
	if r.Runtime == "" || r.Runtime == "auto" {
		r.Runtime = s.Runtime.Name
	}
	if kind, err := c.node.ChooseRuntime(ctx, r.Runtime, r.RequireIsolation, r.NodeSelector); err != nil {
		return s, nil, err
	} else if kind != s.Runtime {
		return s, nil, errs.Field("runtime", "is %s, and the snapshot is of %s: save it as a template to move its files", kind, s.Runtime)
	}
	redact, err = c.unmark(snapshot.ProjectID, &s)
	s.Env, s.Limits, s.ParentID, s.FromSnapshot = overlay(s.Env, r.Env), cmp.Or(r.Limits, s.Limits), snapshot.SandboxID, snapshot.ID
	return s, sortedSet(append(redact, r.Redact...)), firstError(err, checkGrownEnv(s.Env), s.Limits.Check(s.Runtime))
}

// awaitSnapshot holds a copy's create back until its fork has taken the snapshot.
func (c *Control) awaitSnapshot(ctx context.Context, sandbox store.Sandbox, create store.Operation) error {
	if create.Options.After == "" {
		return nil
	}
	fork, err := c.store.Operation(ctx, create.Options.After)
	if err == nil {
		fork, err = c.awaitOwnEnd(ctx, fork)
	}
	if failure := fork.Outcome.Failure; failure != nil {
		return failure
	} else if err != nil {
		return err
	}
	return c.markAgain(ctx, sandbox, create.SnapshotID)
}

// withParts has a fork last as long as its copies' creates, and fail with the first of them that does.
func (c *Control) withParts(ctx context.Context, op store.Operation) (store.Operation, error) {
	op.Parts = nil
	for _, id := range op.Options.Copies {
		part, err := c.store.Operation(ctx, id)
		if err != nil {
			return op, err
		}
		op.Parts = append(op.Parts, part)
	}
	for i := 0; i < len(op.Parts) && op.Done(); i++ {
		switch part := op.Parts[i]; {
		case !part.Done():
			op.State, op.CompletedAt, op.Outcome.Failure = store.OperationRunning, time.Time{}, nil
			return op, nil
		case part.Outcome.Failure != nil && op.Outcome.Failure == nil:
			op.State, op.Outcome.Failure = store.OperationFailed, part.Outcome.Failure
		}
		if ended := op.Parts[i].CompletedAt; ended.After(op.CompletedAt) {
			op.CompletedAt = ended
		}
	}
	return op, nil
}
