package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

// abandonedAfter deletes the sandbox of a `hutch run` that was killed outright.
const abandonedAfter = time.Minute

// startGrace is how long an interrupted exec waits to learn the ID of the command that it has to end.
const startGrace = 2 * time.Second

const exitCodesHelp = `The command's output and exit code are passed through. 124 is a timeout, 125 a failure of hutch's own,
126 a program that cannot run, and 127 one that is not found.`

// commandFlags are what run and exec share.
type commandFlags struct {
	user, cwd       string
	timeout         time.Duration
	stdin, terminal bool
	limits          func() apiv1.CommandLimits
}

// withCommand lets hutch's flags come anywhere before a "--". With none, they end at the first argument.
func withCommand(command *cobra.Command, hasDash bool) *commandFlags {
	var f commandFlags
	command.Annotations = map[string]string{passesExitCode: "yes"}
	command.DisableFlagsInUseLine = true
	flags := command.Flags()
	flags.SetInterspersed(hasDash)
	flags.StringVarP(&f.user, "user", "u", "", "NAME or UID, with an optional :GROUP; by default the template's")
	flags.StringVarP(&f.cwd, "cwd", "w", "", "the directory to run in; by default the template's, which in base is the user's home")
	flags.Var(duration{&f.timeout}, "timeout", "end the command after this long, with the exit code 124")
	flags.BoolVarP(&f.stdin, "interactive", "i", false, "pass standard input on")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal; implies -i")
	f.limits = addLimitFlags(flags)
	return &f
}

// request reads the command that follows skip arguments.
func (f *commandFlags) request(command *cobra.Command, args []string, skip int) apiv1.CreateCommandRequest {
	// In `hutch run git log -- file`, the dash is the command's.
	if at := command.ArgsLenAtDash(); at > skip {
		args = slices.Insert(args, at, "--")
	}
	request := apiv1.CreateCommandRequest{
		Command: args[skip:], User: f.user, Cwd: f.cwd, Timeout: apiv1.Duration(f.timeout), Stdin: f.stdin,
		Env: map[string]string{}, Limits: f.limits(),
	}
	if f.terminal {
		addTerminal(&request)
	}
	return request
}

func runCommand(g *globals, hasDash bool) *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command in a new sandbox, and delete that",
		Long:  "Run a command in a new sandbox, and delete that.\n\n" + exitCodesHelp,
		Args:  takes(1, math.MaxInt),
		Example: examples(
			`hutch run --timeout 10s -- python -c 'print(6 * 7)'`,
			`hutch run --copy-in . --copy-out dist -- sh build.sh`,
			`hutch run --allow example.com:443 -- curl -s https://example.com`,
		),
	}
	f, sandboxFlags := withCommand(command, hasDash), addSandboxFlags(command.Flags())
	copies := addCopyFlags(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		request, err := sandboxFlags.request()
		if err != nil {
			return err
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		if request.AutoLifecycle == nil {
			request.IdleTimeout = cmp.Or(request.IdleTimeout, apiv1.Duration(abandonedAfter))
			request.IdleAction = cmp.Or(request.IdleAction, apiv1.IdleDelete)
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
		started, err := api.StartCommand(ctx, sandbox.ID, launch)
		if err != nil {
			return outcome(ctx, apiv1.Exit{}, err)
		}
		ending := passThrough(ctx, started, launch)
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
		Long:  "Run a command in a sandbox, waking that if it is paused or suspended.\n\n" + exitCodesHelp,
		Args:  takes(2, math.MaxInt),
		Example: examples(
			`hutch exec --user root --cwd /etc $id -- cat hostname`,
			`sort names | hutch exec -i $id -- uniq -c`,
			`hutch exec -d $id -- python -m http.server 8000`,
		),
	}
	f, env := withCommand(command, hasDash), pairs{inherit: true}
	command.Flags().VarP(&env, "env", "e", "a variable; a bare KEY passes yours on")
	noNewPrivileges := command.Flags().Bool("no-new-privileges", false, "turn off sudo and other setuid programs")
	detach := command.Flags().BoolP("detach", "d", false, "leave it running, and print its ID for hutch attach")
	redact := addRedactFlag(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		request := f.request(command, args, 1)
		if request.Redact, err = redact(env.values); err != nil {
			return err
		}
		maps.Copy(request.Env, env.values)
		request.NoNewPrivileges, request.Detach = *noNewPrivileges, *detach
		return g.execute(command.Context(), args[0], request)
	}
	return command
}

func (g *globals) execute(ctx context.Context, sandbox string, request apiv1.CreateCommandRequest) error {
	api, err := g.connect(ctx)
	if err != nil {
		return err
	}
	starting, abandon := context.WithCancel(ctx)
	defer abandon()
	ctx, interrupts := listenForSignals(ctx)
	defer interrupts.stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(startGrace, abandon) })
	started, err := waking(ctx, api, sandbox, func() (*client.Command, error) { return api.StartCommand(starting, sandbox, request) })
	if err != nil {
		return outcome(ctx, apiv1.Exit{}, err)
	} else if request.Detach {
		return printLines(started.ID)
	}
	ending := passThrough(ctx, started, request)
	// Nobody is left to read its output, or to end it.
	if ctx.Err() != nil || errors.Is(ending, killedBy(syscall.SIGPIPE)) {
		if err := api.Kill(context.WithoutCancel(ctx), sandbox, started.ID); err != nil && !isNotFound(err) {
			say("the command %s was not ended: %v", started.ID, err)
		}
	}
	return ending
}

func isNotFound(err error) bool {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	return refused && refusal.Code == apiv1.CodeNotFound
}

// waking leaves a stopped sandbox alone: starting that would hide the loss of its processes.
func waking[T any](ctx context.Context, api *client.Client, id string, use func() (T, error)) (T, error) {
	result, err := use()
	if !client.Asleep(err) {
		return result, err
	} else if err := api.Wake(ctx, id, apiv1.WakeRequest{}); err != nil {
		return result, err
	}
	return use()
}
