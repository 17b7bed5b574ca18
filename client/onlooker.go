package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// SandboxChanges waits a while for those after a cursor. For "" it answers at once, with a reset.
func (c *Client) SandboxChanges(ctx context.Context, after string) (apiv1.SandboxChanges, error) {
	return call[apiv1.SandboxChanges](ctx, c, request{method: http.MethodGet, path: "/sandbox-changes", query: url.Values{"after": {after}}, wait: true})
}

// RecentCommands lists a running sandbox's latest, newest first. That does not count as using it.
func (c *Client) RecentCommands(ctx context.Context, sandboxID string) ([]apiv1.RecentCommand, error) {
	recent, err := call[apiv1.RecentCommands](ctx, c, request{method: http.MethodGet, path: sandboxPath(sandboxID) + "/commands"})
	return recent.Data, err
}

// CommandOutput reads the end of what one of those has printed, and leaves its stream alone.
func (c *Client) CommandOutput(ctx context.Context, sandboxID, id string) (apiv1.CommandOutput, error) {
	return call[apiv1.CommandOutput](ctx, c, request{method: http.MethodGet, path: sandboxPath(sandboxID) + "/commands/" + segment(id) + "/output"})
}

// Builds yields the records of builds, newest first.
func (c *Client) Builds(ctx context.Context) iter.Seq2[apiv1.Build, error] {
	return all[apiv1.Build](ctx, c, "/builds")
}

// BuildLog describes a build, with some of the lines that follow offset.
func (c *Client) BuildLog(ctx context.Context, id string, offset int) (apiv1.BuildLog, error) {
	return call[apiv1.BuildLog](ctx, c, request{method: http.MethodGet, path: "/builds/" + segment(id), query: url.Values{"offset": {strconv.Itoa(offset)}}})
}

// ConsoleLink returns a link that signs one browser in to the web console, as the client's token.
func (c *Client) ConsoleLink(ctx context.Context) (apiv1.ConsoleLink, error) {
	return call[apiv1.ConsoleLink](ctx, c, request{method: http.MethodPost, path: "/console-links"})
}
