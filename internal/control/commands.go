package control

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// streamTokenLifetime is for opening a stream. One that is open goes on.
const streamTokenLifetime = 5 * time.Minute

// CommandRequest asks for a command. Only Argv is required.
type CommandRequest struct {
	Argv            []string
	Dir             string
	Env             map[string]string
	User            string
	Timeout         time.Duration
	NoNewPrivileges bool
}

func (r CommandRequest) check() error {
	return firstError(
		checkArgv(r.Argv),
		checkText("cwd", r.Dir, maxPathBytes),
		checkText("user", r.User, maxUserBytes),
		checkEnv(r.Env),
		checkDuration("timeout", r.Timeout),
	)
}

func (r CommandRequest) launchIn(sandbox store.Sandbox) wire.Command {
	return wire.Command{
		ID: processID.new(), Argv: r.Argv, Timeout: r.Timeout,
		Dir: cmp.Or(r.Dir, sandbox.WorkDir), User: cmp.Or(r.User, sandbox.User), Env: overlay(sandbox.Env, r.Env),
		NoNewPrivileges: r.NoNewPrivileges || sandbox.NoNewPrivileges,
	}
}

// CreateCommand records a command, which starts when its stream is first opened, and returns the stream's token. A repeat
// of the request with the same key gets a new token in place of the old.
func (c *Control) CreateCommand(
	ctx context.Context, key, sandbox string, request CommandRequest,
) (command store.Command, token string, err error) {
	if err := firstError(sandboxID.check("sandbox_id", sandbox), request.check()); err != nil {
		return command, "", err
	}
	defer c.use(sandbox)()
	token, now := newToken(streamPrefix), store.Now()
	command = store.Command{
		SandboxID: sandbox, State: store.CommandPending,
		TokenHash: hash(token), TokenExpiresAt: now.Add(streamTokenLifetime), CreatedAt: now, UpdatedAt: now,
	}
	id, repeat, err := c.once(ctx, "command", key, []any{sandbox, request}, func(claim *store.Key) (string, error) {
		record, err := c.admitCommand(ctx, sandbox)
		if err != nil {
			return "", err
		}
		launch := request.launchIn(record)
		command.ID, command.Progress.Launch = launch.ID, &launch
		return command.ID, c.store.AddCommand(ctx, command, claim)
	})
	if err != nil || !repeat {
		return command, token, err
	}
	if err := c.store.SetCommandToken(ctx, id, command.TokenHash, command.TokenExpiresAt); err != nil {
		return command, "", err
	}
	if command, err = c.store.Command(ctx, id); err == nil && command.State == store.CommandRevoked {
		err = errs.New(errs.Conflict, "the command's sandbox was deleted").With("reason", "session_ended")
	}
	return command, token, err
}

// admitCommand takes a sandbox that runs, or may by the time of the first attach.
func (c *Control) admitCommand(ctx context.Context, id string) (store.Sandbox, error) {
	// In this order: a wake that ends in between shows in the record.
	_, pending, err := c.store.NextOperation(ctx, id)
	if err != nil {
		return store.Sandbox{}, err
	}
	sandbox, err := c.store.Sandbox(ctx, id)
	if err == nil && (sandbox.State == store.Deleting || outOfReach(sandbox) && !pending) {
		err = notRunning(id, sandbox.Condition)
	}
	return sandbox, err
}

// AuthorizeStream returns the command whose stream the token opens.
func (c *Control) AuthorizeStream(ctx context.Context, id, token string) (store.Command, error) {
	if !strings.HasPrefix(token, streamPrefix) {
		return store.Command{}, errs.New(errs.Unauthorized, "a stream needs its own token: send the command's attach.token as the bearer")
	}
	if err := processID.check("session_id", id); err != nil {
		return store.Command{}, err
	}
	command, err := c.store.Command(ctx, id)
	switch {
	case err != nil:
		return store.Command{}, err
	case command.TokenHash != hash(token):
		return store.Command{}, errs.New(errs.Unauthorized, "the token is not this command's, or a newer one has replaced it")
	case time.Now().After(command.TokenExpiresAt):
		return store.Command{}, errs.New(errs.Unauthorized,
			"the token has expired: repeat the request that created the command, with its Idempotency-Key, for a new one").
			With("reason", "token_expired")
	}
	return command, nil
}

// startOnce records a start before it makes it, so that no crash or race runs a command twice.
func (c *Control) startOnce(ctx context.Context, id string) (store.Command, error) {
	unlock, err := c.starting.lock(ctx, id)
	if err != nil {
		return store.Command{}, err
	}
	defer unlock()
	command, err := c.store.Command(ctx, id)
	if err != nil || command.State != store.CommandPending {
		return command, err
	}
	if _, err := c.reach(ctx, command.SandboxID, wakeOrRefuse); err != nil {
		return command, err
	}
	if err := c.store.AdvanceCommand(ctx, id, store.CommandPending, store.CommandOpen, store.Progress{}); err != nil {
		return command, err
	}
	// A client that hangs up now must still find the command started when it comes back.
	err = c.start(context.WithoutCancel(ctx), command.SandboxID, *command.Progress.Launch)
	switch {
	case err == nil:
		command.State = store.CommandOpen
	case errors.Is(err, errs.Exhausted):
		err = errors.Join(err, c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandPending, command.Progress))
	case !errors.Is(err, errs.Unavailable) && !errors.Is(err, errs.Guest):
		refusal := store.Progress{Failure: errs.From(err)}
		err = errors.Join(err, c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandFailed, refusal))
	}
	return command, err
}

// start may tell the agent twice, which starts the command once.
func (c *Control) start(ctx context.Context, sandbox string, launch wire.Command) error {
	return c.persist(ctx, sandbox, keepWaiting, func(agent *guest.Client) error { return agent.Start(ctx, launch) })
}
