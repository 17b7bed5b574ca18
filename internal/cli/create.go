package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// sandboxFlags are what create and run share.
type sandboxFlags struct {
	flags                    *pflag.FlagSet
	template, runtime, name  string
	snapshot                 string
	discardMemory, noPool    bool
	vcpu, memoryMiB, diskMiB int
	rates                    apiv1.Rates
	env, metadata            pairs
	nodeSelector             pairs
	noNewPrivileges          bool
	lifetime, idleTimeout    time.Duration
	idleAction, isolation    string
	volumes                  []string
	network                  *networkFlags
	redact                   func(map[string]string) ([]string, error)
}

func addSandboxFlags(flags *pflag.FlagSet) *sandboxFlags {
	f := &sandboxFlags{flags: flags, env: pairs{inherit: true}, network: addNetworkFlags(flags), redact: addRedactFlag(flags)}
	flags.StringVar(&f.template, "template", apiv1.DefaultTemplate, "the template")
	flags.StringVar(&f.snapshot, "snapshot", "", "start from the snapshot with this `ID`, in place of a template")
	flags.BoolVar(&f.discardMemory, "discard-memory", false, "with --snapshot: boot from its files alone")
	flags.BoolVar(&f.noPool, "no-pool", false, "take no sandbox from a warm pool, and start none")
	flags.StringVar(&f.runtime, "runtime", "", "auto, firecracker, qemu or gvisor; by default the server's")
	flags.StringVar(&f.name, "name", "", "a name to know it by")
	flags.IntVar(&f.vcpu, "vcpu", 0, "processors; by default 1, or what the template says")
	flags.IntVar(&f.memoryMiB, "memory", 0, "memory, in `MiB`; by default 1024, or what the template says")
	flags.IntVar(&f.diskMiB, "disk", 0, "room for changes to its files, in `MiB`; by default 10240, or what the template says")
	flags.Int64Var(&f.rates.MilliCPU, "milli-cpu", 0, "the thousandths of a core that it may use")
	flags.Int64Var(&f.rates.DiskBytesPerSecond, "disk-rate", 0, "the `bytes` that a VM may read and write in a second")
	flags.Int64Var(&f.rates.DiskOpsPerSecond, "disk-ops", 0, "how often a VM may read or write in a second")
	flags.StringArrayVar(&f.volumes, "volume", nil, "mount a volume, as `NAME:PATH[:ro]`")
	flags.VarP(&f.env, "env", "e", "a variable for its commands; a bare KEY passes yours on")
	flags.Var(&f.metadata, "metadata", "a label, by which ls can find it")
	flags.BoolVar(&f.noNewPrivileges, "no-new-privileges", false, "turn off sudo and other setuid programs")
	flags.Var(duration{&f.lifetime}, "lifetime", "delete it this long after its creation")
	flags.Var(duration{&f.idleTimeout}, "idle-timeout", "suspend or delete it once it has been unused for this long; 0 is never")
	flags.StringVar(&f.idleAction, "idle-action", "", "what --idle-timeout does: suspend or delete; by default suspend, but delete for run")
	flags.StringVar(&f.isolation, "require-isolation", "", "vm or application-kernel: refuse any weaker runtime")
	flags.Var(&f.nodeSelector, "node-selector", "in a cluster, a label that its node must have")
	asSettings(flags, "runtime", "require-isolation")
	return f
}

func (f *sandboxFlags) request() (_ apiv1.CreateSandboxRequest, err error) {
	request := apiv1.CreateSandboxRequest{
		Template: f.template, Runtime: f.runtime, RequireIsolation: f.isolation, Name: f.name, Env: f.env.values, Metadata: asMetadata(f.metadata.values),
		Resources: &apiv1.Resources{
			VCPU: given(f.flags, "vcpu", &f.vcpu), MemoryMiB: given(f.flags, "memory", &f.memoryMiB), DiskMiB: given(f.flags, "disk", &f.diskMiB),
			Rates: f.rates,
		},
		Snapshot: f.snapshot, DiscardMemory: f.discardMemory, NoPool: f.noPool, NodeSelector: f.nodeSelector.values,
		NoNewPrivileges: f.noNewPrivileges, Lifetime: apiv1.Duration(f.lifetime),
		IdleTimeout: apiv1.Duration(f.idleTimeout), IdleAction: apiv1.IdleAction(f.idleAction),
	}
	if f.snapshot == "" && f.flags.Changed("snapshot") {
		return request, errors.New("--snapshot: is empty")
	} else if f.snapshot != "" && !f.flags.Changed("template") {
		request.Template = ""
	}
	if f.flags.Changed("idle-timeout") && f.idleTimeout == 0 {
		request.AutoLifecycle = &apiv1.AutoLifecycle{}
	}
	if request.Volumes, err = parseMounts(f.volumes); err != nil {
		return request, err
	}
	if request.Redact, err = f.redact(f.env.values); err == nil {
		request.NetworkPolicy, err = f.network.policy()
	}
	return request, err
}

// asMetadata is nil for no labels.
func asMetadata(labels map[string]string) map[string]any {
	if labels == nil {
		return nil
	}
	metadata := map[string]any{}
	for key, value := range labels {
		metadata[key] = value
	}
	return metadata
}

func createCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "create", Short: "Create a sandbox, and print its ID", Args: takes(0, 0),
		Example: examples(
			`id=$(hutch create)`,
			`hutch create --name grader --memory 2048 --lifetime 2h --no-new-privileges`,
		),
	}
	f := addSandboxFlags(command.Flags())
	asJSON := command.Flags().Bool("json", false, "print all about it, as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := f.request()
		if err != nil {
			return err
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		sandbox, err := create(ctx, api, request)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(sandbox)
		}
		return printLines(sandbox.ID)
	}
	return command
}

// create leaves no sandbox behind if ctx ends, since nobody has been told its ID.
func create(ctx context.Context, api *client.Client, request apiv1.CreateSandboxRequest) (apiv1.Sandbox, error) {
	accepted, err := api.BeginCreate(context.WithoutCancel(ctx), request)
	if err != nil {
		return apiv1.Sandbox{}, err
	}
	if accepted.Operation == nil {
		hint("starting the sandbox; the first of each template and size has to boot")
	}
	var sandbox apiv1.Sandbox
	if err = api.Wait(ctx, accepted); err == nil {
		sandbox, err = api.Sandbox(ctx, accepted.SandboxID)
	}
	if ctx.Err() != nil {
		discard(ctx, api, accepted.SandboxID)
		return sandbox, context.Cause(ctx)
	}
	if sandbox.Isolation == string(runtime.IsolationEmulatedVM) {
		hint("this sandbox is emulated, which is not a security boundary; `hutch doctor` says why")
	}
	return sandbox, err
}

// discard deletes a sandbox, even after ctx has ended.
func discard(ctx context.Context, api *client.Client, id string) {
	if err := api.Delete(context.WithoutCancel(ctx), id); err != nil && !isNotFound(err) {
		say("cannot delete the sandbox %s: %v", id, err)
	}
}
