// Package handoff is what hutch tells hutch-runsc beyond runsc's own flags. A suspended sandbox keeps the hutch-runsc that
// it booted with, so none of this can change within a runtime.Format.
package handoff

import (
	"fmt"
	"os"
	"slices"
	"strconv"
)

const (
	envCell    = "HUTCH_CELL"
	cellFormat = "%d %d %d"
	idFormat   = "sandbox-%d-%d"
)

// Cell is what a hutch-runsc that starts a sandbox has to enforce of its jail.Cell.
type Cell struct {
	User                 int
	OpenFiles, FileBytes uint64
}

// Variable is the entry in hutch-runsc's environment.
func (c Cell) Variable() string {
	return fmt.Sprintf(envCell+"="+cellFormat, c.User, c.OpenFiles, c.FileBytes)
}

// TakeCell reads that entry, if there is one, and keeps it from this process's children.
func TakeCell() (c Cell, found bool) {
	_, err := fmt.Sscanf(os.Getenv(envCell), cellFormat, &c.User, &c.OpenFiles, &c.FileBytes)
	return c, err == nil && os.Unsetenv(envCell) == nil
}

// ContainerID names a sandbox to runsc, and carries its size: runsc gives its kernel no environment.
func ContainerID(vcpu, memoryMiB int) string { return fmt.Sprintf(idFormat, vcpu, memoryMiB) }

// StartsKernel reports whether args are those that runsc starts gVisor's kernel with.
func StartsKernel(args []string) bool { return args[0] == "runsc-sandbox" }

// WithSize makes gVisor's kernel show the guest its own size, if args are those that start one. runsc would show the
// cgroup's memory, which includes gVisor's own, and never fewer than two processors.
func WithSize(args []string) []string {
	var vcpu, memoryMiB int
	last := len(args) - 1
	if _, err := fmt.Sscanf(args[last], idFormat, &vcpu, &memoryMiB); err != nil || !StartsKernel(args) {
		return args
	}
	return slices.Insert(slices.Clone(args), last, "--cpu-num="+strconv.Itoa(vcpu), "--total-memory="+strconv.Itoa(memoryMiB<<20))
}
