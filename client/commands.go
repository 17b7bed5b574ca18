package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Command is a command that has been created. It starts when it is first followed. It is not safe for concurrent use,
// but Client.Signal and Client.Kill may be given its ID at any time.
type Command struct {
	// ID names it as a process too.
	ID string

	client *Client
	// create is repeated for a new token.
	create      request
	attach      apiv1.Attach
	lastEventID string
	truncated   bool
}

// Exec runs a command to its end, and copies its output to the writers, which may be nil. An exit code other than 0 is not
// an error. If ctx ends first, the command runs on.
func (c *Client) Exec(ctx context.Context, sandboxID string, r apiv1.CreateCommandRequest, stdout, stderr io.Writer) (apiv1.Exit, error) {
	command, err := c.CreateCommand(ctx, sandboxID, r)
	if err != nil {
		return apiv1.Exit{}, err
	}
	return command.Copy(ctx, stdout, stderr)
}

// CreateCommand creates a command without starting it.
func (c *Client) CreateCommand(ctx context.Context, sandboxID string, r apiv1.CreateCommandRequest) (*Command, error) {
	command := &Command{client: c, create: request{method: http.MethodPost, path: sandboxPath(sandboxID) + "/commands", body: r, key: newKey()}}
	if err := command.getToken(ctx); err != nil {
		return nil, err
	}
	return command, nil
}

func (c *Command) getToken(ctx context.Context) error {
	handle, err := call[apiv1.Command](ctx, c.client, c.create)
	if err != nil {
		return err
	} else if handle.Attach == nil {
		return errors.New("the server gave no way to follow the command")
	}
	c.ID, c.attach, c.create.expected = handle.ProcessID, *handle.Attach, true
	return nil
}

// Copy follows the command to its end, and copies its output to the writers, which may be nil.
func (c *Command) Copy(ctx context.Context, stdout, stderr io.Writer) (apiv1.Exit, error) {
	writers := map[apiv1.EventType]io.Writer{apiv1.EventStdout: stdout, apiv1.EventStderr: stderr}
	return c.Follow(ctx, func(event apiv1.Event) (err error) {
		if w := writers[event.Type]; w != nil {
			_, err = w.Write(event.Data)
		}
		return err
	})
}

func processPath(sandboxID, id string) string {
	return sandboxPath(sandboxID) + "/processes/" + segment(id)
}

// Processes yields a sandbox's running commands. An error is the last thing that it yields.
func (c *Client) Processes(ctx context.Context, sandboxID string) iter.Seq2[apiv1.Process, error] {
	return all[apiv1.Process](ctx, c, sandboxPath(sandboxID)+"/processes")
}

// Process describes a command that runs, or has ended lately.
func (c *Client) Process(ctx context.Context, sandboxID, id string) (apiv1.Process, error) {
	return call[apiv1.Process](ctx, c, request{method: http.MethodGet, path: processPath(sandboxID, id)})
}

// Signal sends a command a signal.
func (c *Client) Signal(ctx context.Context, sandboxID, id string, r apiv1.ProcessSignalRequest) error {
	_, err := call[apiv1.OK](ctx, c, request{method: http.MethodPost, path: processPath(sandboxID, id) + ":signal", body: r})
	return err
}

// Kill ends a command and all that it started.
func (c *Client) Kill(ctx context.Context, sandboxID, id string) error {
	_, err := call[apiv1.OK](ctx, c, request{method: http.MethodPost, path: processPath(sandboxID, id) + ":kill"})
	return err
}
