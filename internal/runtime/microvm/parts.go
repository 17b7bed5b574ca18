package microvm

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const versionTimeout = 5 * time.Second

var versionPattern = regexp.MustCompile(`\d+\.\d+[\w.-]*`)

// installation is the parts that new machines are made of, and where they are.
type installation struct {
	runtime.Parts
	kernel    *kernel.Kernel
	vmmFolder string
}

// keptVMM is a copy of a VMM's files, which no upgrade of the host touches.
type keptVMM struct{ digest, folder, version string }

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
	vmm, err := r.keepVMM(files)
	if err != nil {
		return installation{}, err
	}
	return installation{kernel: guestKernel, vmmFolder: vmm.folder, Parts: runtime.Parts{
		Runtime:        r.Kind(),
		RuntimeVersion: vmm.version,
		RuntimeDigest:  "sha256:" + vmm.digest,
		KernelRelease:  guestKernel.Release,
		KernelDigest:   guestKernel.Digest,
		AgentDigest:    "sha256:" + agentDigest,
		CPU:            hostCPU(),
	}}, nil
}

func (r *Runtime) keepVMM(files []string) (keptVMM, error) {
	hash := sha256.New()
	for _, file := range files {
		digest, err := r.digests.Of(file)
		if err != nil {
			return keptVMM{}, errs.New(errs.Precondition, "cannot read %s's files (%w): install it again", r.Kind().Name, err)
		}
		fmt.Fprintln(hash, digest)
	}
	vmm := keptVMM{digest: fmt.Sprintf("%x", hash.Sum(nil))}
	vmm.folder = filepath.Join(r.keptVMMs, r.Kind().Name+"-"+vmm.digest[:32])

	r.mu.Lock()
	defer r.mu.Unlock()
	if fsutil.Exists(vmm.folder) && r.kept.digest == vmm.digest {
		return r.kept, nil
	}
	var err error
	if vmm.version, err = askVersion(files[0]); err != nil {
		return keptVMM{}, errs.New(errs.Precondition, "%s does not run (%w): install it again", files[0], err)
	}
	if !fsutil.Exists(vmm.folder) {
		if err := r.copyVMM(files, vmm.folder); err != nil {
			return keptVMM{}, fmt.Errorf("keep a copy of %s: %w", r.Kind().Name, err)
		}
	}
	r.kept = vmm
	return vmm, nil
}

func (r *Runtime) copyVMM(files []string, folder string) error {
	if err := os.MkdirAll(r.keptVMMs, 0o700); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(r.keptVMMs, ".tmp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the node sweeps old folders
	program := filepath.Join(staging, r.Kind().Name)
	for i, file := range files {
		target := filepath.Join(staging, filepath.Base(file))
		if i == 0 {
			target = program
		}
		// A child that is forked meanwhile would hold the copy open for writing, and Linux would refuse to run it.
		syscall.ForkLock.RLock()
		err := fsutil.Clone(file, target)
		syscall.ForkLock.RUnlock()
		if err := errors.Join(err, fsutil.Sync(target)); err != nil {
			return err
		}
	}
	if _, err := askVersion(program); err != nil {
		// It finds its libraries relative to its own path, or the data folder is mounted noexec.
		if err := errors.Join(os.Remove(program), os.Symlink(files[0], program)); err != nil {
			return err
		}
	}
	if err := fsutil.Sync(staging); err != nil {
		return err
	}
	if err := fsutil.Rename(staging, folder); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func askVersion(program string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--version")
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if version := versionPattern.Find(output); err == nil && version != nil {
		return string(version), nil
	}
	return "", fmt.Errorf("--version gave %w", errors.Join(err, fmt.Errorf("%q", printable(string(output)))))
}

// hostCPU names the processor, and what a guest can come to depend on: its features.
var hostCPU = sync.OnceValue(func() string {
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
