package main

import (
	"context"
	"flag"
	"syscall"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/cmd/util"
)

// asUser is a command that starts gVisor's kernel, which is nobody in a user namespace of its own. runsc maps that to the host's
// nobody, for every sandbox alike, and has no setting for it. It does log the new process's attributes, by reference, just before
// it uses them, so this listens there. hutch refuses a sandbox for which that has not worked.
type asUser struct {
	subcommands.Command
	id int
}

func (u asUser) Execute(ctx context.Context, flags *flag.FlagSet, args ...any) subcommands.ExitStatus {
	if u.id == 0 {
		return util.Errorf("only hutch can start a sandbox")
	}
	log.SetTarget(u)
	log.SetLevel(log.Debug)
	return u.Command.Execute(ctx, flags, args...)
}

func (u asUser) Emit(_ int, _ log.Level, _ time.Time, _ string, values ...any) {
	for _, value := range values {
		if attr, ok := value.(*syscall.SysProcAttr); ok && len(attr.UidMappings) == 1 && len(attr.GidMappings) == 1 {
			attr.UidMappings[0].HostID, attr.GidMappings[0].HostID = u.id, u.id
			log.SetLevel(log.Warning)
		}
	}
}
