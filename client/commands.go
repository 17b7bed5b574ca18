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

	session
	lastSeq   uint64
	truncated bool
	// opened is the stream that answered its creation, until that is followed.
	opened *eventStream
}

// Exec runs a command to its end, and copies its output to the writers, which may be nil. An exit code other than 0 is not
// an error. If ctx ends first, the command runs on.
func (c *Client) Exec(ctx context.Context, sandboxID string, r apiv1.CreateCommandRequest, stdout, stderr io.Writer) (apiv1.Exit, error) {
	command, err := c.StartCommand(ctx, sandboxID, r)
	if err != nil {
		return apiv1.Exit{}, err
	}
	return command.Copy(ctx, stdout, stderr)
}

// CreateCommand creates a command. Unless it is detached, that does not start it.
func (c *Client) CreateCommand(ctx context.Context, sandboxID string, r apiv1.CreateCommandRequest) (*Command, error) {
	handle, err := call[apiv1.Command](ctx, c, commandCreation(sandboxID, r))
	if err != nil {
		return nil, err
	}
	return c.newCommand(sandboxID, handle)
}

// StartCommand is CreateCommand for one that is followed at once: the same request starts it and opens its stream, which
// stays open until it has been followed or ctx ends. One that takes input is only created, since Interact starts it.
func (c *Client) StartCommand(ctx context.Context, sandboxID string, r apiv1.CreateCommandRequest) (command *Command, err error) {
	if r.Stdin || r.PTY != nil || r.Detach {
		return c.CreateCommand(ctx, sandboxID, r)
	}
	creation := commandCreation(sandboxID, r)
	creation.accept = acceptEvents
	err = c.repeat(ctx, creation, func(in *http.Response) (err error) {
		if isEventStream(in) {
			command, err = c.commandIn(newEventStream(in), sandboxID)
			return err
		}
		// Streams have an origin of their own.
		var handle apiv1.Command
		if err = c.decodeReply(in, &handle); err == nil {
			command, err = c.newCommand(sandboxID, handle)
		}
		return err
	})
	return command, err
}

func commandCreation(sandboxID string, r apiv1.CreateCommandRequest) request {
	return request{method: http.MethodPost, path: sandboxPath(sandboxID) + "/commands", body: r, key: newKey()}
}

// commandIn reads the first event of a stream that answers a creation.
func (c *Client) commandIn(stream *eventStream, sandboxID string) (command *Command, err error) {
	first, err := stream.next()
	if err == nil && first.Command == nil {
		err = errors.New("the stream does not begin with its command")
	} else if err == nil {
		command, err = c.newCommand(sandboxID, *first.Command)
	}
	if err != nil {
		stream.close()
		return nil, err
	}
	command.opened = stream
	return command, nil
}

func (c *Client) newCommand(sandboxID string, handle apiv1.Command) (*Command, error) {
	command := &Command{ID: handle.ProcessID, session: session{client: c, path: sessionPath(sandboxID, handle.ProcessID)}}
	return command, command.take(handle.Attach)
}

// Command returns one that was created before, to be followed from the oldest output that is kept. Whoever follows it now
// is cut off once it is followed from here.
func (c *Client) Command(ctx context.Context, sandboxID, id string) (*Command, error) {
	command := &Command{ID: id, session: session{client: c, path: sessionPath(sandboxID, id)}}
	return command, command.renew(ctx)
}

// Copy follows the command to its end, and copies its output to the writers, which may be nil.
func (c *Command) Copy(ctx context.Context, stdout, stderr io.Writer) (apiv1.Exit, error) {
	return c.follow(ctx, c.readEvents, copyOutput(stdout, stderr))
}

func copyOutput(stdout, stderr io.Writer) func(apiv1.Event) error {
	writers := map[apiv1.EventType]io.Writer{apiv1.EventStdout: stdout, apiv1.EventStderr: stderr}
	return func(event apiv1.Event) (err error) {
		if w := writers[event.Type]; w != nil {
			_, err = w.Write(event.Data)
		}
		return err
	}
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
