package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func volumePath(nameOrID string) string { return "/volumes/" + segment(nameOrID) }

// CreateVolume makes an empty one.
func (c *Client) CreateVolume(ctx context.Context, r apiv1.CreateVolumeRequest) (apiv1.Volume, error) {
	return call[apiv1.Volume](ctx, c, request{method: http.MethodPost, path: "/volumes", body: r})
}

// Volume describes one.
func (c *Client) Volume(ctx context.Context, nameOrID string) (apiv1.Volume, error) {
	return call[apiv1.Volume](ctx, c, request{method: http.MethodGet, path: volumePath(nameOrID)})
}

// Volumes yields the project's, by name.
func (c *Client) Volumes(ctx context.Context) iter.Seq2[apiv1.Volume, error] {
	return all[apiv1.Volume](ctx, c, "/volumes")
}

// DeleteVolume deletes one that no sandbox has, with its files.
func (c *Client) DeleteVolume(ctx context.Context, nameOrID string) error {
	_, err := call[apiv1.Volume](ctx, c, request{method: http.MethodDelete, path: volumePath(nameOrID)})
	return err
}

// VolumeFiles gives a volume's files, whose top folder is /. They cannot be watched or tracked.
func (c *Client) VolumeFiles(nameOrID string) Files {
	return Files{client: c, owner: volumePath(nameOrID)}
}
