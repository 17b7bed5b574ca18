package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
	"github.com/hutch-sandbox/hutch/internal/setup"
)

func setupCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "setup",
		Short: "Get the guest kernel, and build the template base",
		Long:  "Get the guest kernel, and build the template base, from this host's own package sources. It is safe to repeat.",
		Args:  takes(0, 0),
		Example: examples(
			`sudo hutch setup`,
			`sudo hutch setup code-interpreter`,
		),
	}
	o, flags := setup.Options{Progress: stderrLog()}, command.Flags()
	flags.StringVar(&o.Kernel, "kernel", "", "use this bzImage or vmlinux")
	flags.StringVar(&o.Modules, "modules", "", "the lib/modules/RELEASE folder of --kernel")
	flags.StringVar(&o.RootFS, "rootfs", "", "make base from this tar")
	flags.StringVar(&o.FromRecord, "from-record", "", "use the package versions in this setup.json")
	flags.BoolVar(&o.Rebuild, "rebuild", false, "make the kernel and base again, with today's packages")
	asJSON := flags.Bool("json", false, "print the record of what was built")
	asSettings(flags, "kernel", "modules", "rootfs")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if o.Data, err = datadir.At(g.data); err != nil {
			return err
		}
		if err := checkBeforeSetup(o); err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		record, err := setup.Run(ctx, o)
		if err != nil || !*asJSON {
			return cmp.Or(context.Cause(ctx), err)
		}
		return printJSON(record)
	}
	command.AddCommand(setupFirecrackerCommand(g), setupInterpreterCommand(g))
	return command
}

// checkBeforeSetup stops only for what setup itself needs, so that it can run where sandboxes cannot, as in an image's build.
func checkBeforeSetup(o setup.Options) error {
	var neededBytes uint64 = doctor.SetupBytes
	if _, err := setup.ReadRecord(o.Data.SetupRecord()); err == nil && !o.Rebuild && o.FromRecord == "" {
		neededBytes = doctor.ServeBytes
	}
	var needed []doctor.Finding
	for _, finding := range doctor.Host(o.Data, neededBytes) {
		if finding.StopsSetup() {
			needed = append(needed, finding)
		} else if finding.Status != doctor.OK {
			say("warning: %s", finding)
		}
	}
	return doctor.Verdict(needed)
}

func setupInterpreterCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   apiv1.InterpreterTemplate,
		Short: "Build the template " + apiv1.InterpreterTemplate + ", with Python, Node and bash kernels",
		Long: "Do what `hutch setup` does, and build the template " + apiv1.InterpreterTemplate +
			" from this host's own package sources. It is safe to repeat, and after an upgrade that renews hutch's own files in it.",
		Args: takes(0, 0),
	}
	rebuild := command.Flags().Bool("rebuild", false, "make it again, with today's packages")
	with := command.Flags().StringSlice("with", nil, "have these `LANGUAGES` too: r, java, or \"\" for neither (default: as the last time)")
	asJSON := command.Flags().Bool("json", false, "print the record of what was built")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		o := setup.Options{Progress: stderrLog()}
		if o.Data, err = datadir.At(g.data); err != nil {
			return err
		} else if _, err := interpreter.PackagesFor(*with); err != nil {
			return err
		} else if err := checkBeforeSetup(o); err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		if _, err := setup.Run(ctx, o); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		o.Rebuild = *rebuild
		record, err := setup.Interpreter(ctx, o, *with)
		if err != nil || !*asJSON {
			return cmp.Or(context.Cause(ctx), err)
		}
		return printJSON(record)
	}
	return command
}

func setupFirecrackerCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "firecracker",
		Short: "Install Firecracker " + setup.FirecrackerVersion + " from its makers, and print its path",
		Args:  takes(0, 0),
	}
	o := setup.FirecrackerOptions{Progress: stderrLog()}
	command.Flags().StringVar(&o.Mirror, "mirror", "", "download from this address in place of the makers' .../releases/download")
	command.Flags().StringVar(&o.SHA256, "sha256", "", "expect this checksum of the archive in place of the pinned one")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if o.Data, err = datadir.At(g.data); err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		path, err := setup.InstallFirecracker(ctx, o)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return printLines(path)
	}
	return command
}
