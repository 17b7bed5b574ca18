package api

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func createSandbox(c *call, r apiv1.CreateSandboxRequest) (_ apiv1.Accepted, err error) {
	request := sandboxRequest(r)
	if request.Network, err = c.policyIn(); err != nil {
		return apiv1.Accepted{}, err
	}
	return c.accept(func() (op store.Operation, err error) {
		if request.Idle.Policy, err = idlePolicy(r.AutoLifecycle); err != nil {
			return op, err
		}
		return c.Control.Create(c.ctx, c.key(), request)
	})
}

func sandboxRequest(r apiv1.CreateSandboxRequest) control.SandboxRequest {
	resources := cmp.Or(r.Resources, &apiv1.Resources{})
	return control.SandboxRequest{
		Template: r.Template, Runtime: r.Runtime, RequireIsolation: r.RequireIsolation, Name: r.Name, Env: r.Env, Metadata: r.Metadata,
		VCPU: resources.VCPU, MemoryMiB: resources.MemoryMiB, DiskMiB: resources.DiskMiB, Limits: runtime.Limits(resources.Rates),
		Snapshot: r.Snapshot, DiscardMemory: r.DiscardMemory, NoPool: r.NoPool, Volumes: volumeMounts(r.Volumes),
		NoNewPrivileges: r.NoNewPrivileges,
		NodeSelector:    r.NodeSelector,
		Redact:          r.Redact,
		Lifetime:        time.Duration(r.Lifetime),
		Idle:            control.IdleRequest{Timeout: time.Duration(r.IdleTimeout), Action: store.Action(r.IdleAction)},
	}
}

func change(action store.Action) func(*call, none) (apiv1.Accepted, error) {
	return func(c *call, _ none) (apiv1.Accepted, error) { return c.change(action, store.OperationOptions{}) }
}

func wakeSandbox(c *call, r apiv1.WakeRequest) (apiv1.Accepted, error) {
	return c.change(store.Wake, store.OperationOptions{DiscardMemory: r.DiscardMemory})
}

func (c *call) change(action store.Action, options store.OperationOptions) (apiv1.Accepted, error) {
	return c.accept(func() (store.Operation, error) {
		return c.Control.Change(c.ctx, c.key(), c.parameters["sandbox_id"], action, options)
	})
}

func getSandbox(c *call, _ none) (apiv1.Sandbox, error) {
	sandbox, err := c.Control.Sandbox(c.ctx, c.parameters["sandbox_id"])
	return presentSandbox(sandbox), err
}

func listSandboxes(c *call, _ none) (apiv1.Page[apiv1.Sandbox], error) {
	filter, query := control.Filter{Metadata: map[string]string{}}, c.r.URL.Query()
	for _, state := range query["state"] {
		if known := apiv1.SandboxState(state).Values(); !slices.Contains(known, apiv1.SandboxState(state)) {
			return apiv1.Page[apiv1.Sandbox]{}, errs.Field("state", "%.64q is not one of %s", state, known)
		}
		filter.States = append(filter.States, store.State(state))
	}
	for _, pair := range query["metadata"] {
		key, value, found := strings.Cut(pair, "=")
		if _, repeated := filter.Metadata[key]; !found || repeated {
			return apiv1.Page[apiv1.Sandbox]{}, errs.Field("metadata", "must be KEY=VALUE, with each key once")
		}
		filter.Metadata[key] = value
	}
	return list(c,
		func(after string, limit int) ([]control.Sandbox, bool, error) {
			return c.Control.Sandboxes(c.ctx, filter, after, limit)
		},
		func(s control.Sandbox) (string, apiv1.Sandbox) { return s.ID, presentSandbox(s) })
}

func presentSandbox(s control.Sandbox) apiv1.Sandbox {
	ready := apiv1.Condition{ConditionType: "ready", Status: "false", Reason: cmp.Or(s.Reason, string(s.State)), Message: s.Message}
	if s.State == store.Running {
		ready.Status = "true"
	}
	shown := apiv1.Sandbox{
		ID: s.ID, Name: orNull(s.Name), State: apiv1.SandboxState(s.State), Conditions: []apiv1.Condition{ready},
		Template: s.Template, TemplateDigest: s.TemplateDigest,
		Runtime: s.Runtime.Name, Isolation: string(s.Runtime.Isolation),
		Resources: presentResources(s.Settings), ParentID: s.ParentID, SnapshotID: s.FromSnapshot, Volumes: presentMounts(s.Volumes),
		Size: apiv1.Size(s.Size), Metadata: s.Metadata, NoNewPrivileges: s.NoNewPrivileges, Node: s.Node, NodeSelector: s.NodeSelector,
		CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt, Deadline: orNull(s.Lifetime.Deadline), ExpiresAt: orNull(s.IdleAt),
		LeaseEndsAt: s.LeaseEndsAt,
		IdleTimeout: orNull(apiv1.Duration(s.Lifetime.IdleTimeout)), IdleAction: orNull(apiv1.IdleAction(s.Lifetime.IdleAction)),
		AutoLifecycle: presentPolicy(s.Lifetime.Idle),
	}
	if s.Metadata == nil {
		shown.Metadata = map[string]any{}
	}
	if s.State == store.Failed {
		shown.FailureCode = new("runtime_failure")
	}
	return shown
}

func presentResources(s store.Settings) apiv1.Resources {
	return apiv1.Resources{
		VCPU: orNull(s.Requested.VCPU), MemoryMiB: orNull(s.Requested.MemoryMiB), DiskMiB: orNull(s.Requested.DiskMiB), Rates: apiv1.Rates(s.Limits),
	}
}

func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
