package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

// abandonedAfter deletes the sandbox of a `hutch run` that was killed outright.
const abandonedAfter = time.Minute

// commandFlags are what run and exec share.
type commandFlags struct {
	user, cwd string
	timeout   time.Duration
}

// withCommand lets hutch's flags come anywhere before a "--". With none, they end at the first argument.
func withCommand(command *cobra.Command, hasDash bool) *commandFlags {
	var f commandFlags
	command.Annotations = map[string]string{passesExitCode: "yes"}
	command.DisableFlagsInUseLine = true
	flags := command.Flags()
	flags.SetInterspersed(hasDash)
	flags.StringVarP(&f.user, "user", "u", "", "NAME or UID, with an optional :GROUP; by default the template's")
	flags.StringVarP(&f.cwd, "cwd", "w", "", "the directory; by default the user's home")
	flags.Var(duration{&f.timeout}, "timeout", "end the command after this long, with the exit code 124")
	return &f
}

// request reads the command that follows skip arguments.
func (f *commandFlags) request(command *cobra.Command, args []string, skip int) apiv1.CreateCommandRequest {
	// In `hutch run git log -- file`, the dash is the command's.
	if at := command.ArgsLenAtDash(); at > skip {
		args = slices.Insert(args, at, "--")
	}
	return apiv1.CreateCommandRequest{Command: args[skip:], User: f.user, Cwd: f.cwd, Timeout: apiv1.Duration(f.timeout)}
}

func runCommand(g *globals, hasDash bool) *cobra.Command {
	command := &cobra.Command{
		Use:     "run [flags] -- COMMAND [ARGUMENT...]",
		Short:   "Run a command in a new sandbox, and delete that",
		Example: `  hutch run --timeout 10s -- python -c 'print(6 * 7)'`,
		Args:    takes(1, math.MaxInt),
	}
	f, sandboxFlags := withCommand(command, hasDash), addSandboxFlags(command.Flags())
	copies := addCopyFlags(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		request := sandboxFlags.request()
		if request.IdleTimeout == 0 && request.IdleAction == "" && request.AutoLifecycle == nil {
			request.IdleTimeout, request.IdleAction = apiv1.Duration(abandonedAfter), apiv1.IdleDelete
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		sandbox, err := create(ctx, api, request)
		if err != nil {
			return err
		}
		defer discard(ctx, api, sandbox.ID)
		launch := f.request(command, args, 0)
		if err := copies.copyIn(ctx, api, sandbox.ID, launch); err != nil {
			return outcome(ctx, apiv1.Exit{}, err)
		}
		started, err := api.CreateCommand(ctx, sandbox.ID, launch)
		if err != nil {
			return outcome(ctx, apiv1.Exit{}, err)
		}
		ending := passThrough(ctx, started)
		if exit, exited := errors.AsType[exitError](ending); exited && ctx.Err() == nil {
			// The command's own failure is likely why there is nothing to copy, and says more.
			if err := copies.copyOut(ctx, api, sandbox.ID, launch); err != nil && exit.code == 0 {
				return outcome(ctx, apiv1.Exit{}, err)
			} else if err != nil {
				say("%v", err)
			}
		}
		return ending
	}
	return command
}

func execCommand(g *globals, hasDash bool) *cobra.Command {
	command := &cobra.Command{
		Use:   "exec [flags] ID -- COMMAND [ARGUMENT...]",
		Short: "Run a command in a sandbox, waking that if it is paused or suspended",
		Args:  takes(2, math.MaxInt),
	}
	f, env := withCommand(command, hasDash), pairs{inherit: true}
	command.Flags().VarP(&env, "env", "e", "a variable; a bare KEY passes yours on")
	noNewPrivileges := command.Flags().Bool("no-new-privileges", false, "turn off sudo and other setuid programs")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		request := f.request(command, args, 1)
		request.Env, request.NoNewPrivileges = env.values, *noNewPrivileges
		started, err := createWaking(command.Context(), api, args[0], request)
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		err = passThrough(ctx, started)
		// Nobody is left to read its output, or to end it.
		if ctx.Err() != nil || errors.Is(err, killedBy(syscall.SIGPIPE)) {
			_ = api.Kill(context.WithoutCancel(ctx), args[0], started.ID) // it may have ended, or never started
		}
		return err
	}
	return command
}

// createWaking leaves a stopped sandbox alone: starting that would hide the loss of its processes.
func createWaking(ctx context.Context, api *client.Client, id string, request apiv1.CreateCommandRequest) (*client.Command, error) {
	command, err := api.CreateCommand(ctx, id, request)
	refusal, refused := errors.AsType[*apiv1.Error](err)
	if !refused || !slices.Contains([]apiv1.SandboxState{apiv1.StatePaused, apiv1.StateSuspended}, apiv1.SandboxState(refusal.Detail("state"))) {
		return command, err
	}
	if err := api.Wake(ctx, id, apiv1.WakeRequest{}); err != nil {
		return nil, err
	}
	return api.CreateCommand(ctx, id, request)
}

// passThrough makes a command's bytes and exit code this program's. It heeds ctx even while stdout is blocked.
func passThrough(ctx context.Context, command *client.Command) error {
	done := make(chan error, 1)
	go func() {
		exit, err := command.Copy(ctx, os.Stdout, os.Stderr)
		done <- outcome(ctx, exit, err)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func outcome(ctx context.Context, exit apiv1.Exit, err error) error {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case refused && refusal.Detail("reason") == apiv1.ReasonProgramNotFound:
		return exitError{err, exitNotFound}
	case refused && refusal.Detail("reason") == apiv1.ReasonProgramNotExecutable:
		return exitError{err, exitNotExecutable}
	case errors.Is(err, syscall.EPIPE) && errors.As(err, new(*os.PathError)):
		return killedBy(syscall.SIGPIPE)
	case err != nil:
		return err
	case exit.OutputTruncated:
		return fmt.Errorf("the command ended with the exit code %d, but some of its output was lost", exit.ExitCode)
	case exit.Status == apiv1.ExitTimedOut:
		return exitError{errors.New("the command timed out"), exit.ExitCode}
	default:
		return exitError{code: exit.ExitCode}
	}
}
