package main

import (
	"context"
	"flag"
	"time"

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// These are lines of gVisor's log. TestNamesInGVisor and TestLoadingPages hold them to it.
const (
	cuePlatform   = "Platform: %s"
	cueMemoryFile = "Loading metadata for main MemoryFile: %p"
	// cueFirstRead is a line for debugging, from the one goroutine that asks for reads.
	cueFirstRead = "Async page loading started"
)

// onCues is the command that runs gVisor's kernel. That has no hooks in its start, but it logs each step, in the step's own
// goroutine, to a log that nobody reads. Without a cue, a start is only slower.
type onCues struct {
	subcommands.Command
	memory *pgalloc.MemoryFile
}

func (c *onCues) Execute(ctx context.Context, flags *flag.FlagSet, args ...any) subcommands.ExitStatus {
	log.SetTarget(c)
	return c.Command.Execute(ctx, flags, args...)
}

func (c *onCues) Emit(_ int, _ log.Level, _ time.Time, format string, values ...any) {
	switch format {
	case cuePlatform:
		keepProcessors()
	case cueMemoryFile:
		c.memory, _ = values[0].(*pgalloc.MemoryFile)
		log.SetLevel(log.Debug)
	case cueFirstRead:
		log.SetLevel(log.Info)
		takeOverReads(c.memory)
	}
}
