package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/build"
)

func buildCommands(g *globals) []*cobra.Command {
	command := &cobra.Command{
		Use: "build NAME DIR", Short: "Build a template from a Dockerfile, and print its digest", Args: takes(2, 2),
		Example: examples(`hutch template build myapp:v1 ./app --build-arg VERSION=1.2`),
	}
	flags := command.Flags()
	request, network, redact := addBuildFlags(flags), addNetworkFlags(flags), addRedactFlag(flags)
	file := flags.StringP("file", "f", "", "the Dockerfile; by default the one in DIR")
	quiet := flags.BoolP("quiet", "q", false, "do not show the steps")
	asJSON := flags.Bool("json", false, "print the name and the digest, as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		folder, err := build.OpenFolder(args[1], *file)
		if err != nil {
			return err
		}
		asked := request(args[0])
		if asked.NetworkPolicy, err = network.policy(); err != nil {
			return err
		} else if asked.Redact, err = redact(asked.Args); err != nil {
			return err
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		log := &buildLog{out: stderrLog()}
		if *quiet {
			log.out = io.Discard
		}
		result, err := buildFolder(ctx, api, asked, folder, log.show)
		if log.endLine(); err != nil {
			return err
		} else if *asJSON {
			return printJSON(result)
		}
		return printLines(result.Digest)
	}
	return []*cobra.Command{command}
}

func addBuildFlags(flags *pflag.FlagSet) (request func(name string) apiv1.BuildRequest) {
	var r apiv1.BuildRequest
	args := pairs{inherit: true}
	flags.Var(&args, "build-arg", "a value for an ARG; a bare KEY passes yours on")
	flags.StringVar(&r.Target, "target", "", "the stage to build; by default the last")
	flags.BoolVar(&r.NoCache, "no-cache", false, "run every step again")
	flags.Var(duration{(*time.Duration)(&r.Timeout)}, "timeout", "how long all of the steps may take; by default 1h")
	start := flags.String("start", "", "a command to run at boot and keep running: a line for /bin/sh, or a JSON array")
	ready := flags.String("ready", "", "a command that succeeds once the template is ready; by default the HEALTHCHECK")
	flags.Var(duration{(*time.Duration)(&r.ReadyTimeout)}, "ready-timeout", "how long --ready may take to succeed; by default 1m")
	flags.StringVar(&r.Runtime, "runtime", "", "for RUN: auto, firecracker, qemu or gvisor; by default the server's")
	flags.StringVar(&r.RequireIsolation, "require-isolation", "", "vm or application-kernel: refuse any weaker runtime")
	asSettings(flags, "runtime", "require-isolation")
	sizes := map[string]**int{"vcpu": &r.Resources.VCPU, "memory": &r.Resources.MemoryMiB, "disk": &r.Resources.DiskMiB}
	*sizes["vcpu"] = flags.Int("vcpu", 0, "processors for RUN")
	*sizes["memory"] = flags.Int("memory", 0, "memory for RUN, in `MiB`")
	*sizes["disk"] = flags.Int("disk", 0, "room for a stage's changes, in `MiB`")
	return func(name string) apiv1.BuildRequest {
		for flag, size := range sizes {
			if !flags.Changed(flag) {
				*size = nil
			}
		}
		r.Name, r.Dockerfile, r.Args = name, build.PackedDockerfile, args.values
		r.Start, r.Ready = commandLine(*start), commandLine(*ready)
		return r
	}
}

// buildFolder packs the context while it is being sent.
func buildFolder(
	ctx context.Context, api *client.Client, request apiv1.BuildRequest, folder *build.Folder, show func(apiv1.BuildEvent) error,
) (apiv1.BuildResult, error) {
	tar, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := folder.Pack(w)
		packed <- err
		w.CloseWithError(err)
	}()
	result, err := api.Build(ctx, request, tar, show)
	tar.CloseWithError(io.ErrClosedPipe)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return result, fmt.Errorf("read the context: %w", packErr)
	}
	return result, err
}

// buildLog starts each of its own lines at the margin, whatever a step printed last.
type buildLog struct {
	out     io.Writer
	midLine bool
}

func (l *buildLog) show(event apiv1.BuildEvent) (err error) {
	if len(event.Data) > 0 {
		l.midLine = event.Data[len(event.Data)-1] != '\n'
		_, err = l.out.Write(event.Data)
		return err
	}
	l.endLine()
	switch event.Type {
	case apiv1.BuildStep:
		_, err = fmt.Fprintf(l.out, "[%d/%d] %s\n", event.Step, event.Steps, printable(event.Text))
	case apiv1.BuildCached:
		_, err = fmt.Fprintln(l.out, "  cached")
	case apiv1.BuildEgress:
		for _, line := range describeEgress(*cmp.Or(event.Egress, &apiv1.EgressReport{})) {
			_, err = fmt.Fprintln(l.out, " ", printable(line))
		}
	case apiv1.BuildNote:
		_, err = fmt.Fprintln(l.out, "  note:", printable(event.Text))
	}
	return err
}

func (l *buildLog) endLine() {
	if l.midLine {
		fmt.Fprintln(l.out)
	}
	l.midLine = false
}
