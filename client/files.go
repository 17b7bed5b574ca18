package client

import (
	"context"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Files are a sandbox's files, as one account sees them, or a volume's.
type Files struct {
	client *Client
	owner  string // its path in the API
	access apiv1.FileAccess
}

// Files returns a sandbox's files. The zero access is that of a command which names no user and no directory.
func (c *Client) Files(sandboxID string, access apiv1.FileAccess) Files {
	return Files{c, sandboxPath(sandboxID), access}
}

func (f Files) path(verb string) string { return f.owner + "/files:" + verb }

// repeatable is a request that changes nothing when it is repeated with its key.
func (f Files) repeatable(verb string, body any) request {
	return request{method: http.MethodPost, path: f.path(verb), body: body, key: newKey()}
}

// Stat describes a file, and a symbolic link rather than its target.
func (f Files) Stat(ctx context.Context, path string) (apiv1.FileInfo, error) {
	reply, err := call[apiv1.StatFileResponse](ctx, f.client, f.repeatable("stat", apiv1.FileRequest{Path: path, FileAccess: f.access}))
	return reply.Entry, err
}

// List describes what is in a directory, down to depth.
func (f Files) List(ctx context.Context, path string, depth int) (apiv1.ListFilesResponse, error) {
	return call[apiv1.ListFilesResponse](ctx, f.client, f.repeatable("list", apiv1.ListFilesRequest{Path: path, Depth: depth, FileAccess: f.access}))
}

// Write makes writes of up to 16 MiB together, in order, and makes missing directories. It stops at the first that fails.
func (f Files) Write(ctx context.Context, writes ...apiv1.FileWrite) error {
	writes = append([]apiv1.FileWrite{}, writes...)
	for i := range writes {
		if writes[i].Data == nil {
			writes[i].Data = []byte{} // the server takes null as a slip
		}
	}
	_, err := call[apiv1.WriteFilesResponse](ctx, f.client,
		f.repeatable("write_batch", apiv1.WriteFilesRequest{Entries: writes, Parents: true, FileAccess: f.access}))
	return err
}

// MakeDirectory makes a directory and those above it, unless it exists.
func (f Files) MakeDirectory(ctx context.Context, path string) error {
	_, err := call[apiv1.OK](ctx, f.client, f.repeatable("mkdir", apiv1.MakeDirectoryRequest{Path: path, FileAccess: f.access}))
	return err
}

// Remove removes a file or an empty directory, or with recursive a whole tree.
func (f Files) Remove(ctx context.Context, path string, recursive bool) error {
	body := apiv1.RemoveFileRequest{Path: path, Recursive: recursive, FileAccess: f.access}
	_, err := call[apiv1.OK](ctx, f.client, request{method: http.MethodPost, path: f.path("remove"), body: body})
	return err
}

// Rename moves a file or a directory, in place of what is there.
func (f Files) Rename(ctx context.Context, oldPath, newPath string) error {
	_, err := call[apiv1.OK](ctx, f.client, f.repeatable("rename", apiv1.RenameFileRequest{OldPath: oldPath, NewPath: newPath, FileAccess: f.access}))
	return err
}

// Track has the sandbox remember which files change. The request's FileAccess is ignored.
func (f Files) Track(ctx context.Context, r apiv1.TrackChangesRequest) (apiv1.ChangeTracking, error) {
	r.FileAccess = f.access
	return call[apiv1.ChangeTracking](ctx, f.client, f.repeatable("changes_enable", r))
}

// Untrack ends what Track began.
func (f Files) Untrack(ctx context.Context) error {
	_, err := call[apiv1.ChangeTracking](ctx, f.client, f.repeatable("changes_disable", f.access))
	return err
}

// Modified lists the files that have changed since Track. The request's FileAccess is ignored.
func (f Files) Modified(ctx context.Context, r apiv1.ModifiedFilesRequest) (apiv1.ModifiedFiles, error) {
	r.FileAccess = f.access
	return call[apiv1.ModifiedFiles](ctx, f.client, f.repeatable("modified", r))
}
