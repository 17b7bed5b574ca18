package control

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The limits of a run. docs/api.md lists them.
const (
	defaultRunTimeout    = 5 * time.Minute
	maxRunFiles          = 1024
	maxRunOutputBytes    = 16 << 20 // of stdout, and of stderr
	maxRunCollectedBytes = 16 << 20
	// runOverhead bounds all of a run but its command, whose timeout the guest keeps and may not heed.
	runOverhead = 2 * time.Minute

	defaultFileMode = 0o644
	maxFileMode     = 0o777
)

// RunRequest asks for one command in a sandbox of its own.
type RunRequest struct {
	Sandbox SandboxRequest
	Command CommandRequest
	Files   []File
	Stdin   []byte
	// Collect names the files to read afterwards.
	Collect []string
}

// File is a guest's file. A relative path starts at the command's directory.
type File struct {
	Path    string
	Content []byte
	Mode    *int
}

// Collected is a file that was read, or why it was not.
type Collected struct {
	Path    string
	Content []byte
	Failure *errs.Error
}

// RunResult is all that is left of a run.
type RunResult struct {
	Sandbox        store.Sandbox
	Exit           wire.Exit
	Egress         egress.Report
	Stdout, Stderr []byte
	Truncated      bool
	Files          []Collected
}

func (r RunRequest) check() error {
	checks := []error{
		r.Sandbox.check(), r.Command.check(),
		checkRange("files", new(len(r.Files)), 0, maxRunFiles), checkRange("collect", new(len(r.Collect)), 0, maxRunFiles),
	}
	for i, file := range r.Files {
		field := fmt.Sprintf("files[%d]", i)
		checks = append(checks, checkPath(field+".path", file.Path), checkRange(field+".mode", file.Mode, 0, maxFileMode))
	}
	for i, path := range r.Collect {
		checks = append(checks, checkPath(fmt.Sprintf("collect[%d]", i), path))
	}
	return firstError(checks...)
}

func checkPath(field, path string) error {
	if path == "" {
		return errs.Field(field, "is required")
	}
	return checkText(field, path, maxPathBytes)
}

// Run creates a sandbox, runs a command in it and deletes it, however the run ends. A key makes sure that the command
// runs once at most: the result is not kept, so a repeat is refused.
func (c *Control) Run(ctx context.Context, key string, request RunRequest) (RunResult, error) {
	who, err := permit(ctx, apiv1.ScopeRun)
	if err := firstError(err, request.check()); err != nil {
		return RunResult{}, err
	} else if err := who.mayCreate(); err != nil {
		return RunResult{}, err
	}
	// The one command's values then hold for the files too, and for the list of processes.
	request.Sandbox.Redact, request.Command.Redact = slices.Concat(request.Sandbox.Redact, request.Command.Redact), nil
	opID, repeat, err := c.once(ctx, who.keyScope("run"), key, request, func(claim *store.Key) (string, error) {
		return c.create(ctx, who, request.Sandbox, true, claim)
	})
	if err != nil {
		return RunResult{}, err
	} else if repeat {
		return RunResult{}, errs.New(errs.Conflict, "a run with this Idempotency-Key has begun before, and results are not kept").
			With("reason", "already_run")
	}
	create, err := c.store.Operation(committed(ctx), opID)
	if err != nil {
		return RunResult{}, err
	}
	defer c.discard(ctx, create.SandboxID)
	defer c.use(create.SandboxID)()
	if err := c.complete(ctx, create); err != nil {
		return RunResult{}, err
	}
	request.Command.Timeout = cmp.Or(request.Command.Timeout, defaultRunTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, request.Command.Timeout+runOverhead,
		errs.New(errs.Guest, "the sandbox did not finish the run within %s of its timeout", runOverhead))
	defer cancel()
	result, err := c.runIn(ctx, who, create.SandboxID, request)
	return result, c.masksIn(create.SandboxID).failure(err)
}

// discard leaves the delete to the worker, which also retries a write that fails.
func (c *Control) discard(ctx context.Context, id string) {
	c.withEntry(id, func(e *entry) {
		e.orphaned = true
		c.startWorker(e)
	})
	for {
		if changed, _, err := c.watch(id); err != nil || changed == nil || await(ctx, changed) != nil {
			return
		}
	}
}

func (c *Control) runIn(ctx context.Context, who *caller, id string, request RunRequest) (result RunResult, err error) {
	if result.Sandbox, err = c.usable(ctx, who, id); err != nil {
		return result, err
	}
	launch, values, err := c.launchFor(result.Sandbox, request.Command)
	if err != nil {
		return result, err
	}
	launch.Stdin = len(request.Stdin) > 0
	for _, file := range request.Files {
		target := wire.File{Path: file.Path, Dir: launch.Dir, User: launch.User, Mode: uint32(*cmp.Or(file.Mode, new(defaultFileMode)))}
		if err = c.persist(ctx, id, keepWaiting, func(agent *guest.Client) error {
			return agent.WriteFile(ctx, target, bytes.NewReader(file.Content))
		}); err != nil {
			break
		}
	}
	at := site{Place: Place{Sandbox: id, User: launch.User, Dir: launch.Dir}}
	if c.recordFiles(ctx, at, "file.write", request.Files, err); err != nil {
		return result, err
	}
	if err := c.execute(ctx, launch, maskOf(values), request.Stdin, &result); err != nil {
		return result, err
	}
	result.Files, err = c.collect(ctx, id, launch, request.Collect)
	var read []File
	for _, file := range result.Files {
		if file.Failure == nil {
			read = append(read, File{Path: file.Path, Content: file.Content})
		}
	}
	c.recordFiles(ctx, at, "file.read", read, nil)
	return result, err
}

func (c *Control) execute(ctx context.Context, launch wire.Command, hide *mask.Mask, stdin []byte, result *RunResult) error {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	stream := c.newStream(ctx, result.Sandbox.ID, launch.ID, 0)
	defer stream.Close()
	stream.redact(hide, false)
	by := &starter{follows: true}
	defer by.close()
	if err := c.start(ctx, stream.sandbox, launch, hide, by); err != nil {
		return err
	}
	if err := stream.begin(by, keepWaiting); err != nil {
		return err
	}
	if launch.Stdin {
		feeding.Go(func() { stream.feed(stdin) })
	}
	for {
		event, err := stream.Next()
		switch {
		case err != nil:
			return err
		case event.Kind == EventStdout:
			result.keep(&result.Stdout, event.Data)
		case event.Kind == EventStderr:
			result.keep(&result.Stderr, event.Data)
		case event.Kind == EventExit:
			result.Exit, result.Egress, result.Truncated = event.Exit, event.Egress, result.Truncated || event.Truncated
			return nil
		}
	}
}

func (r *RunResult) keep(output *[]byte, data []byte) {
	room := maxRunOutputBytes - len(*output)
	*output = append(*output, data[:min(room, len(data))]...)
	r.Truncated = r.Truncated || len(data) > room
}

// collect reports a file that cannot be read beside the others, since the command's result is worth having without it.
func (c *Control) collect(ctx context.Context, id string, launch wire.Command, paths []string) ([]Collected, error) {
	files, room := make([]Collected, len(paths)), int64(maxRunCollectedBytes)
	for i, path := range paths {
		var content bytes.Buffer
		err := c.persist(ctx, id, keepWaiting, func(agent *guest.Client) error {
			content.Reset()
			return agent.ReadFile(ctx, wire.File{Path: path, Dir: launch.Dir, User: launch.User}, &content, room)
		})
		if files[i].Path = path; err == nil {
			files[i].Content, room = content.Bytes(), room-int64(content.Len())
		} else if files[i].Failure = errs.From(c.masksIn(id).failure(err)); ctx.Err() != nil || errors.Is(err, errs.Unavailable) {
			return nil, err
		}
	}
	return files, nil
}
