package qemu

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

var (
	firmwareFiles = []string{"bios-microvm.bin", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"}
	// moduleFolders are relative to the program's. Some builds keep the emulator itself in a module.
	moduleFolders = []string{"../lib/x86_64-linux-gnu/qemu", "../lib64/qemu", "../lib/qemu"}
)

// Locate implements microvm.Driver.
func (d *Driver) Locate() ([]string, error) {
	name := cmp.Or(d.Program, "qemu-system-x86_64")
	program, err := exec.LookPath(name)
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return nil, errs.New(errs.Precondition, "%s is not installed: install the package qemu-system-x86, or give --qemu", name)
	}
	if !d.Emulated {
		if err := microvm.CheckKVM(); err != nil {
			return nil, err
		}
	}
	files := []string{program}
	for _, name := range firmwareFiles {
		files = appendFirst(files, d.firmwareFolders(program), name)
	}
	var folders []string
	for _, folder := range moduleFolders {
		folders = append(folders, filepath.Join(filepath.Dir(program), folder))
	}
	return appendFirst(files, folders, "accel-tcg-x86_64.so"), nil
}

// appendFirst leaves it to QEMU to complain of a file that is nowhere, since not every release needs them all.
func appendFirst(files, folders []string, name string) []string {
	for _, folder := range folders {
		if path := filepath.Join(folder, name); fsutil.Exists(path) {
			return append(files, path)
		}
	}
	return files
}

func (d *Driver) firmwareFolders(program string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.firmware[program] == nil {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, "-L", "help")
		cmd.WaitDelay = time.Second
		output, _ := cmd.Output() // a program that does not run is reported when its version is asked for
		d.firmware = map[string][]string{program: strings.Split(strings.TrimSpace(string(output)), "\n")}
	}
	return d.firmware[program]
}
