// Command hutch-runsc is the commands of gVisor's runsc that hutch uses, at the version that go.mod pins. hutch starts it;
// nobody runs it by hand.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	_ "unsafe" // for go:linkname

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cli"
	"gvisor.dev/gvisor/runsc/cmd"
	_ "gvisor.dev/gvisor/runsc/version"

	"github.com/hutch-sandbox/hutch/internal/jail"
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
	cell, found := handoff.TakeCell()
	if found {
		if err := jail.LimitProcess(os.Getpid(), cell.OpenFiles, cell.FileBytes); err != nil {
			fmt.Fprintln(os.Stderr, "hutch-runsc:", err)
			os.Exit(1)
		}
	}
	os.Args = handoff.WithSize(os.Args)
	amendSyscalls()
	saveMemory()
	if handoff.StartsKernel(os.Args) {
		suitOneProcessor(os.Args)
		restWhenIdle()
	}
	cli.Run(map[subcommands.Command]string{
		asUser{new(cmd.Run), cell.User}: "", asUser{new(cmd.Restore), cell.User}: "",
		new(cmd.Checkpoint): "", new(cmd.Pause): "", new(cmd.Resume): "", new(cmd.State): "",
		&onCues{Command: new(cmd.Boot)}: "", new(cmd.Gofer): "", new(cmd.Umount): "", // runsc runs these itself
	}, nil)
}
