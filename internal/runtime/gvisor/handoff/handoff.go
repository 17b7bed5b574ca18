// Package handoff is what hutch tells hutch-runsc beyond runsc's own flags. A suspended sandbox keeps the hutch-runsc that
// it booted with, so none of this can change within a runtime.Format.
package handoff

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// EnvCgroups lists folders, one a line.
const EnvCgroups = "HUTCH_CGROUPS"

const idFormat = "sandbox-%d-%d"

// JoinCgroups moves this process into those of EnvCgroups, so that all that it starts is born there.
func JoinCgroups() error {
	for folder := range strings.Lines(os.Getenv(EnvCgroups)) {
		if err := os.WriteFile(strings.TrimSuffix(folder, "\n")+"/cgroup.procs", []byte("0"), 0); err != nil {
			return err
		}
	}
	return os.Unsetenv(EnvCgroups)
}

// ContainerID names a sandbox to runsc, and carries its size: runsc gives its kernel no environment.
func ContainerID(vcpu, memoryMiB int) string { return fmt.Sprintf(idFormat, vcpu, memoryMiB) }

// WithSize makes gVisor's kernel show the guest its own size, if args are those that start one. runsc would show the
// cgroup's memory, which includes gVisor's own, and never fewer than two processors.
func WithSize(args []string) []string {
	var vcpu, memoryMiB int
	last := len(args) - 1
	if _, err := fmt.Sscanf(args[last], idFormat, &vcpu, &memoryMiB); err != nil || args[0] != "runsc-sandbox" {
		return args
	}
	return slices.Insert(slices.Clone(args), last, "--cpu-num="+strconv.Itoa(vcpu), "--total-memory="+strconv.Itoa(memoryMiB<<20))
}
