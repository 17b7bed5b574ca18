package client

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// segment also escapes the colon, which would start an action.
func segment(id string) string {
	if id == "" {
		return "%20" // a missing segment would name another route
	}
	return strings.ReplaceAll(url.PathEscape(id), ":", "%3A")
}

func sandboxPath(id string) string { return "/sandboxes/" + segment(id) }

// BeginCreate asks for a sandbox, and does not wait for it. Commands may be given to it at once.
func (c *Client) BeginCreate(ctx context.Context, r apiv1.CreateSandboxRequest) (apiv1.Accepted, error) {
	return call[apiv1.Accepted](ctx, c, request{method: http.MethodPost, path: "/sandboxes", body: r, key: newKey()})
}

// Create returns a new sandbox once it runs. If ctx ends first, the sandbox may still come to be.
func (c *Client) Create(ctx context.Context, r apiv1.CreateSandboxRequest) (apiv1.Sandbox, error) {
	accepted, err := c.BeginCreate(ctx, r)
	if err == nil {
		err = c.Wait(ctx, accepted)
	}
	if err != nil {
		return apiv1.Sandbox{}, err
	}
	return call[apiv1.Sandbox](ctx, c, request{method: http.MethodGet, path: sandboxPath(accepted.SandboxID), expected: true})
}

// Wait returns once an operation has ended, with its error if it failed.
func (c *Client) Wait(ctx context.Context, accepted apiv1.Accepted) error {
	_, err := c.Outcome(ctx, accepted)
	return err
}

// Outcome is Wait, and also returns the operation as it ended.
func (c *Client) Outcome(ctx context.Context, accepted apiv1.Accepted) (*apiv1.Operation, error) {
	op := accepted.Operation
	for op == nil || op.CompletedAt == nil {
		latest, err := call[apiv1.Operation](ctx, c,
			request{method: http.MethodGet, path: "/operations/" + segment(accepted.OperationID), wait: true, expected: true})
		if err != nil {
			return nil, err
		}
		op = &latest
	}
	if op.TerminalError != nil {
		return op, op.TerminalError
	} else if op.State != apiv1.OperationSucceeded {
		return op, fmt.Errorf("the operation %s ended as %s", op.ID, op.State)
	}
	return op, nil
}

// Sandbox describes one.
func (c *Client) Sandbox(ctx context.Context, id string) (apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, request{method: http.MethodGet, path: sandboxPath(id)})
}

// Sandboxes yields them all, newest first. An error is the last thing that it yields.
func (c *Client) Sandboxes(ctx context.Context) iter.Seq2[apiv1.Sandbox, error] {
	return all[apiv1.Sandbox](ctx, c, "/sandboxes")
}

// SandboxFilter chooses the sandboxes that are in one of the states, if any are given, and have all of the metadata, as text.
type SandboxFilter struct {
	States   []apiv1.SandboxState
	Metadata map[string]string
}

// SandboxesWhere is Sandboxes, with a filter.
func (c *Client) SandboxesWhere(ctx context.Context, filter SandboxFilter) iter.Seq2[apiv1.Sandbox, error] {
	query := url.Values{}
	for _, state := range filter.States {
		query.Add("state", string(state))
	}
	for key, value := range filter.Metadata {
		query.Add("metadata", key+"="+value)
	}
	return allWhere[apiv1.Sandbox](ctx, c, "/sandboxes", query)
}

// Stats says what a running sandbox uses.
func (c *Client) Stats(ctx context.Context, id string) (apiv1.Stats, error) {
	return call[apiv1.Stats](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/stats"})
}

// Update changes a sandbox's settings.
func (c *Client) Update(ctx context.Context, id string, r apiv1.UpdateSandboxRequest) error {
	return c.change(ctx, request{method: http.MethodPatch, path: sandboxPath(id), body: r})
}

// SetTimeout changes a sandbox's idle timeout, and starts its clock again.
func (c *Client) SetTimeout(ctx context.Context, id string, r apiv1.SetTimeoutRequest) (apiv1.SetTimeoutResponse, error) {
	return call[apiv1.SetTimeoutResponse](ctx, c, request{method: http.MethodPost, path: sandboxPath(id) + ":set_timeout", body: r, key: newKey()})
}

// Stop ends a sandbox's processes, and keeps its files.
func (c *Client) Stop(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":stop"})
}

// ForceStop is Stop without asking the guest, which loses what that has not written to its disk yet.
func (c *Client) ForceStop(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":kill"})
}

// Start makes a sandbox run, from its files if it has stopped.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":start"})
}

// Pause stops a sandbox's processors, and keeps it in memory.
func (c *Client) Pause(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":pause"})
}

// Suspend saves a sandbox to disk, and frees its memory.
func (c *Client) Suspend(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":suspend"})
}

// Wake makes a sandbox run again.
func (c *Client) Wake(ctx context.Context, id string, r apiv1.WakeRequest) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":wake", body: r})
}

// Delete removes a sandbox, with its files and processes.
func (c *Client) Delete(ctx context.Context, id string) error {
	return c.change(ctx, request{method: http.MethodDelete, path: sandboxPath(id)})
}

func (c *Client) change(ctx context.Context, r request) error {
	_, err := c.perform(ctx, r)
	return err
}

// perform returns the answer with the operation as it ended, also if that failed.
func (c *Client) perform(ctx context.Context, r request) (apiv1.Accepted, error) {
	r.key, r.wait = newKey(), true
	accepted, err := call[apiv1.Accepted](ctx, c, r)
	if err == nil {
		accepted.Operation, err = c.Outcome(ctx, accepted)
	}
	return accepted, err
}

// Run runs one command in a sandbox of its own. It is never repeated.
func (c *Client) Run(ctx context.Context, r apiv1.RunRequest) (apiv1.RunResult, error) {
	return call[apiv1.RunResult](ctx, c, request{method: http.MethodPost, path: "/run", body: r})
}

func all[Item any](ctx context.Context, c *Client, path string) iter.Seq2[Item, error] {
	return allWhere[Item](ctx, c, path, url.Values{})
}

func allWhere[Item any](ctx context.Context, c *Client, path string, filter url.Values) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for query := maps.Clone(filter); ; {
			page, err := call[apiv1.Page[Item]](ctx, c, request{method: http.MethodGet, path: path, query: query})
			if err != nil {
				yield(*new(Item), err)
				return
			}
			for _, item := range page.Data {
				if !yield(item, nil) {
					return
				}
			}
			if page.NextCursor == nil {
				return
			}
			query.Set("cursor", *page.NextCursor)
		}
	}
}
