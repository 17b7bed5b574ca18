package microvm

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// installation is the parts that new machines are made of, and where they are.
type installation struct {
	runtime.Parts
	kernel    *kernel.Kernel
	vmmFolder string
}

// Inspect implements runtime.Runtime.
func (r *Runtime) Inspect() (runtime.Parts, error) {
	found, err := r.inspect()
	return found.Parts, err
}

func (r *Runtime) inspect() (installation, error) {
	files, err := r.driver.Locate()
	if err != nil {
		return installation{}, err
	}
	if err := jail.Check(r.users); err != nil {
		return installation{}, err
	}
	if err := CheckTun(); err != nil {
		return installation{}, err
	}
	guestKernel, err := r.kernels.Current()
	if err != nil {
		return installation{}, err
	}
	agentDigest, err := r.digests.Of(r.agentPath)
	if err != nil {
		return installation{}, cmp.Or(CheckAgent(r.agentPath), err)
	}
	vmm, err := r.keeper.Keep(files)
	if err != nil {
		return installation{}, err
	}
	if _, err := jail.Libraries(filepath.Join(vmm.Folder, r.Kind().Name)); err != nil {
		return installation{}, errs.New(errs.Precondition, "%s cannot run in a jail (%w): name the program itself, not a script", files[0], err)
	}
	return installation{kernel: guestKernel, vmmFolder: vmm.Folder, Parts: runtime.Parts{
		Runtime:         r.Kind(),
		RuntimeVersion:  vmm.Version,
		RuntimeDigest:   "sha256:" + vmm.Digest,
		KernelRelease:   guestKernel.Release,
		KernelDigest:    guestKernel.Digest,
		AgentDigest:     "sha256:" + agentDigest,
		ArgumentsDigest: runtime.DigestArguments(append(r.driver.FixedArguments(), kernelArgs...)...),
		CPU:             HostCPU(),
	}}, nil
}

// CheckProcessor refuses memory that was saved on another kind of host.
func CheckProcessor(manifest runtime.Manifest) error {
	if manifest.Parts.CPU != HostCPU() {
		return errs.New(errs.Precondition, "it was saved on another processor (%s; this is %s)", manifest.Parts.CPU, HostCPU())
	}
	return nil
}

// HostCPU names the processor, and what a guest can come to depend on: its features.
var HostCPU = sync.OnceValue(func() string {
	info := readCPUInfo()
	features := strings.Fields(info["flags"])
	slices.Sort(features)
	return fmt.Sprintf("%s, features %.6x", info["model name"], sha256.Sum256([]byte(strings.Join(features, " "))))
})

// readCPUInfo returns the first processor's entry in /proc/cpuinfo.
func readCPUInfo() map[string]string {
	info := map[string]string{}
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return info
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan() && lines.Text() != ""; {
		key, value, _ := strings.Cut(lines.Text(), ":")
		info[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return info
}
