// Command hutch-runsc is gVisor's runsc, at the version that go.mod pins. hutch starts it; nobody runs it by hand.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/runsc/cli/maincli"
	_ "gvisor.dev/gvisor/runsc/version"

	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor/handoff"
)

// version is how runsc knows a checkpoint for its own. Setting it here, not by -X, makes any `go build` right.
//
//go:linkname version gvisor.dev/gvisor/runsc/version.version
var version string

func main() {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "gvisor.dev/gvisor" {
				version = module.Version
			}
		}
	}
	if cell, found := handoff.TakeCell(); found {
		if err := jail.LimitProcess(os.Getpid(), cell.OpenFiles, cell.FileBytes); err != nil {
			fmt.Fprintln(os.Stderr, "hutch-runsc:", err)
			os.Exit(1)
		}
		runKernelAs(cell.User)
	}
	os.Args = handoff.WithSize(os.Args)
	amendSyscalls()
	maincli.Main()
}
