// Package cgroup holds a sandbox's processes on the host to their limits, with either version of Linux's control groups.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const root = "/sys/fs/cgroup"

var controllers = []string{"memory", "cpu", "pids"}

// Check returns the host's version of cgroups, or says why hutch cannot make any, and how to change that.
func Check() (version int, err error) {
	parents, err := findParents()
	if Group(parents).unified() {
		return 2, err
	}
	return 1, err
}

// findParents returns the folders in which sandboxes' cgroups are made. In version 1 those are this process's own.
// Version 2 allows no limits below a cgroup that has processes, so there it is the root.
func findParents() ([]string, error) {
	if hasControllers("cgroup.controllers") {
		return []string{root}, errors.Join(checkWritable(root), enableControllers())
	}
	membership, _ := os.ReadFile("/proc/self/cgroup") // without it, the hierarchies' roots serve
	var folders []string
	for _, name := range controllers {
		folder := filepath.Join(root, name)
		if !fsutil.Exists(filepath.Join(folder, "cgroup.procs")) {
			return nil, errs.New(errs.Precondition, "only cgroups can hold a sandbox to its size, and the controller %s is missing: "+
				"run `mount -t cgroup2 none %s`, and take any cgroup_disable off the kernel's command line", name, root)
		}
		for line := range strings.Lines(string(membership)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			// A container sees its own cgroup as the root, under the host's name for it.
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), name) && fsutil.Exists(folder+fields[2]) {
				folder = filepath.Join(folder, fields[2])
			}
		}
		if err := checkWritable(folder); err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

func hasControllers(file string) bool {
	listed := readFields(root, file)
	return !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(listed, name) })
}

func checkWritable(folder string) error {
	if err := unix.Access(folder, unix.W_OK); err != nil {
		return errs.New(errs.Precondition, "cannot make cgroups in %s (%w): run as root, and run a container with --privileged", folder, err)
	}
	return nil
}

func enableControllers() error {
	if hasControllers("cgroup.subtree_control") {
		return nil
	}
	err := set(root, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
	if errors.Is(err, unix.EBUSY) {
		return errs.New(errs.Precondition, "this container's top cgroup has processes, and so can have no limits below it: run "+
			"`mkdir %[1]s/init; xargs -n1 < %[1]s/cgroup.procs > %[1]s/init/cgroup.procs`, or start it with --cgroupns=host", root)
	} else if err != nil && checkWritable(root) == nil {
		return errs.New(errs.Precondition, "cannot turn on the cgroup controllers (%w): stop any realtime process, and try again", err)
	}
	return nil
}

func set(folder, file string, value any) error {
	f, err := os.OpenFile(filepath.Join(folder, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return errors.Join(err, f.Close())
}

// setIfThere is for swap, which a kernel may not account for.
func setIfThere(folder, file string, value any) error {
	if err := set(folder, file, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func readFields(folder, file string) []string {
	text, _ := os.ReadFile(filepath.Join(folder, file)) // a cgroup that is gone has nothing in it
	return strings.Fields(string(text))
}

// figure returns the number that follows a name, or 0.
func figure(fields []string, name string) (number int64) {
	if at := slices.Index(fields, name); at >= 0 && at+1 < len(fields) {
		number, _ = strconv.ParseInt(fields[at+1], 10, 64)
	}
	return number
}

// readNumber returns the number that a file starts with, or 0.
func readNumber(folder, file string) int64 {
	return figure(append([]string{file}, readFields(folder, file)...), file)
}
