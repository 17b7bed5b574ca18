package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func snapshotPath(id string) string { return "/snapshots/" + segment(id) }

// CreateSnapshot saves a sandbox's memory, processes and files. The sandbox runs on.
func (c *Client) CreateSnapshot(ctx context.Context, id string, r apiv1.CreateSnapshotRequest) (apiv1.Snapshot, error) {
	accepted, err := c.perform(ctx, request{method: http.MethodPost, path: sandboxPath(id) + "/snapshots", body: r})
	if err != nil {
		return apiv1.Snapshot{}, err
	}
	return call[apiv1.Snapshot](ctx, c, request{method: http.MethodGet, path: snapshotPath(accepted.SnapshotID), expected: true})
}

// Snapshot describes one.
func (c *Client) Snapshot(ctx context.Context, id string) (apiv1.Snapshot, error) {
	return call[apiv1.Snapshot](ctx, c, request{method: http.MethodGet, path: snapshotPath(id)})
}

// Snapshots yields the project's, newest first.
func (c *Client) Snapshots(ctx context.Context) iter.Seq2[apiv1.Snapshot, error] {
	return all[apiv1.Snapshot](ctx, c, "/snapshots")
}

// SnapshotsOf yields those that were taken of one sandbox, which may be gone.
func (c *Client) SnapshotsOf(ctx context.Context, id string) iter.Seq2[apiv1.Snapshot, error] {
	return all[apiv1.Snapshot](ctx, c, sandboxPath(id)+"/snapshots")
}

// DeleteSnapshot harms no sandbox that was created from it.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := call[apiv1.Snapshot](ctx, c, request{method: http.MethodDelete, path: snapshotPath(id)})
	return err
}

// CompressSnapshot makes one smaller on disk, until it is next used.
func (c *Client) CompressSnapshot(ctx context.Context, id string) (apiv1.Snapshot, error) {
	return call[apiv1.Snapshot](ctx, c, request{method: http.MethodPost, path: snapshotPath(id) + ":compress"})
}

// SaveTemplate makes a template of a snapshot's files.
func (c *Client) SaveTemplate(ctx context.Context, id string, r apiv1.SaveTemplateRequest) (apiv1.Template, error) {
	return call[apiv1.Template](ctx, c, request{method: http.MethodPost, path: snapshotPath(id) + ":save_template", body: r})
}

// Rollback takes a sandbox back to a snapshot. All that it has done since is lost.
func (c *Client) Rollback(ctx context.Context, id string, r apiv1.RollbackRequest) error {
	return c.change(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":rollback", body: r})
}

// Fork returns the IDs of a sandbox's new copies, once they run. With an error, it returns those that do.
func (c *Client) Fork(ctx context.Context, id string, r apiv1.ForkRequest) ([]string, error) {
	accepted, err := c.perform(ctx, request{method: http.MethodPost, path: sandboxPath(id) + ":fork", body: r})
	var running []string
	if op := accepted.Operation; op != nil && op.Result != nil {
		for _, result := range op.Result.Results {
			if result.State == apiv1.OperationSucceeded {
				running = append(running, result.SandboxID)
			}
		}
	}
	return running, err
}
