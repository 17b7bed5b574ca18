package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
)

var limitsMet = map[apiv1.ExitReason]string{
	apiv1.ExitReasonTimedOut:     "the command timed out",
	apiv1.ExitReasonOutOfMemory:  "the command ran out of memory",
	apiv1.ExitReasonCPUTimeLimit: "the command used up its CPU time",
	apiv1.ExitReasonProcessLimit: "the command met the limit on processes",
	apiv1.ExitReasonOutputLimit:  "the command printed more than its limit",
	apiv1.ExitReasonDiskFull:     "the command failed, and the sandbox's disk is full",
}

// addLimitFlags returns what reads them.
func addLimitFlags(flags *pflag.FlagSet) func() apiv1.CommandLimits {
	number := func(name, usage string) func() *int {
		value := flags.Int(name, 0, usage)
		return func() *int { return given(flags, name, value) }
	}
	memory := number("max-memory", "end the command if it needs more than this many `MiB`")
	processes := number("max-processes", "end the command if it has more than this many processes and threads at once")
	output := number("max-output", "end the command if it prints more than this many `bytes`")
	var cpuTime time.Duration
	flags.Var(duration{&cpuTime}, "max-cpu-time", "end the command if it uses more processor time than this")
	return func() apiv1.CommandLimits {
		return apiv1.CommandLimits{MemoryMiB: memory(), CPUTime: apiv1.Duration(cpuTime), Processes: processes(), OutputBytes: output()}
	}
}
