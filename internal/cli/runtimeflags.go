package cli

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

// addRuntimeFlags adds what serve and doctor share. The result is to be called once the flags are parsed.
func addRuntimeFlags(g *globals, flags *pflag.FlagSet) func() (catalog.Options, error) {
	o := catalog.Options{ProbeTimeout: catalog.DefaultProbeTimeout, JailUsers: jail.DefaultUsers, Log: slog.New(slog.NewTextHandler(stderrLog(), nil))}
	flags.StringVar(&o.Default, "runtime", catalog.Auto, "for requests that name none: auto, firecracker, qemu or gvisor")
	flags.StringToStringVar(&o.Aliases, "runtime-alias", nil, "serve requests for one runtime with another, as in fc=qemu")
	flags.StringVar(&o.QEMU, "qemu", "", "the QEMU program")
	flags.StringVar(&o.QEMUAccel, "qemu-accel", catalog.Auto, "auto, kvm, or tcg to emulate")
	flags.Var(duration{&o.ProbeTimeout}, "probe-timeout", "how long a probe guest may take to boot, unless it is emulated")
	flags.StringVar(&o.RequireIsolation, "require-isolation", "", "vm or application-kernel: refuse any weaker runtime")
	flags.Var(&o.JailUsers, "jail-users", "IDs that no user or group of the host has: each sandbox runs as one")
	asSettings(flags, "jail-users", "require-isolation", "runtime", "runtime-alias", "qemu", "qemu-accel", "probe-timeout")
	return func() (catalog.Options, error) {
		self, err := os.Executable()
		if err == nil {
			o.Agent, o.Firecracker = filepath.Join(filepath.Dir(self), "hutch-agent"), g.firecracker
			o.Data, err = datadir.At(g.data)
		}
		return o, err
	}
}
