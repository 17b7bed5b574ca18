package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// baseImage is the very file that hutch's sandboxes mount.
func baseImage(b *testing.B, data datadir.Dir) string {
	path, err := image.NewStore(data.Templates()).RootImage(bounded(b), baseTemplate(b, data))
	check(b, err)
	return path
}

func baseTemplate(b *testing.B, data datadir.Dir) image.Template {
	template, err := image.NewStore(data.Templates()).Resolve(apiv1.DefaultTemplate)
	check(b, err)
	return template
}

// diskFolder is on the same file system as hutch's own files, which the temporary ones may not be.
func diskFolder(b *testing.B, data datadir.Dir) string {
	dir, err := os.MkdirTemp(string(data), "bare-")
	check(b, err)
	b.Cleanup(func() { check(b, os.RemoveAll(dir)) })
	return dir
}

// runMetered runs a program to its end, and counts its output.
func runMetered(command *exec.Cmd) (out bench.Meter, _ error) {
	var stderr strings.Builder
	command.Stdout, command.Stderr = &out, &stderr
	if err := command.Run(); err != nil {
		return out, fmt.Errorf("%s: %w: %s", command, err, &stderr)
	}
	return out, nil
}

// untilOutput takes from a moment to a program's first byte, and returns once that has ended.
func untilOutput(began time.Time, command *exec.Cmd) (time.Duration, error) {
	out, err := runMetered(command)
	if err == nil && out.Bytes == 0 {
		err = fmt.Errorf("%s printed nothing", command)
	}
	return out.First.Sub(began), err
}

// writeBundle starts from what the runtime's own `spec` command writes. With the template's environment, echo does the same work on both sides.
func writeBundle(b *testing.B, data datadir.Dir, program, dir string, argv []string, change func(*specs.Spec)) {
	_, err := runMetered(exec.Command(program, "spec", "--bundle", dir))
	check(b, err)
	var spec specs.Spec
	check(b, fsutil.ReadJSON(filepath.Join(dir, "config.json"), &spec))
	spec.Process.Args, spec.Process.Terminal = argv, false
	for name, value := range baseTemplate(b, data).Config.Env {
		spec.Process.Env = append(spec.Process.Env, name+"="+value)
	}
	change(&spec)
	check(b, fsutil.WriteJSON(filepath.Join(dir, "config.json"), spec))
}

// bareRunc has the image unpacked, as a read-only root. Its container has the usual namespaces and cgroups, and no network.
type bareRunc struct{ bundle, state string }

func newBareRunc(b *testing.B, data datadir.Dir) bareRunc {
	r := bareRunc{diskFolder(b, data), b.TempDir()}
	_, err := runMetered(exec.Command("fsck.erofs", "--extract="+filepath.Join(r.bundle, "rootfs"), baseImage(b, data)))
	check(b, err)
	writeBundle(b, data, "runc", r.bundle, bench.Echo, func(*specs.Spec) {})
	_, err = runMetered(exec.Command("sync", "--file-system", r.bundle)) // or hutch's commits would wait for those files
	check(b, err)
	return r
}

func (r bareRunc) run(b *testing.B) (toOutput, toExit time.Duration) {
	began := time.Now()
	toOutput, err := untilOutput(began, exec.Command("runc", "--root", r.state, "run", "--bundle", r.bundle, fmt.Sprint("bench-", os.Getpid())))
	check(b, err)
	return toOutput, time.Since(began)
}

// bareRunsc is gVisor's own program, at its leanest: the image is its root, under a writable layer in memory, so that it needs
// no gofer; it has no network and no cgroup; and nothing that it saves is synced.
type bareRunsc struct {
	ctx                    context.Context
	program, bundle, state string
	// first is the sandbox that booted, which checkpoints are taken of.
	first string

	count atomic.Int64
	mu    sync.Mutex
	live  []string
}

var idleForever = []string{"sleep", "infinity"}

// newBareRunsc boots a sandbox. The end of the benchmark deletes all that are left.
func newBareRunsc(b *testing.B, data datadir.Dir, argv []string) *bareRunsc {
	program, err := exec.LookPath("runsc")
	check(b, err)
	r := &bareRunsc{ctx: b.Context(), program: program, bundle: diskFolder(b, data), state: b.TempDir()}
	check(b, os.Mkdir(filepath.Join(r.bundle, "rootfs"), 0o755))
	writeBundle(b, data, program, r.bundle, argv, func(spec *specs.Spec) {
		spec.Root.Readonly = false
		spec.Annotations = map[string]string{
			"dev.gvisor.spec.rootfs.source":  baseImage(b, data),
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.overlay": "memory",
		}
	})
	b.Cleanup(func() {
		r.ctx = context.Background()
		check(b, r.delete(r.live...))
	})
	r.first, err = r.start("run")
	check(b, err)
	_, err = r.echo(time.Now(), r.first)
	check(b, err)
	return r
}

func (r *bareRunsc) command(args ...string) *exec.Cmd {
	flags := []string{"--root", r.state, "--network=none", "--ignore-cgroups"}
	return exec.CommandContext(r.ctx, r.program, append(flags, args...)...)
}

func (r *bareRunsc) exec(id string, argv ...string) *exec.Cmd {
	return r.command(append([]string{"exec", id}, argv...)...)
}

// start gives runsc no pipe, which the sandbox would hold open.
func (r *bareRunsc) start(args ...string) (id string, _ error) {
	id = fmt.Sprintf("bare-%d-%06d", os.Getpid(), r.count.Add(1)) // of one length, since runsc matches by prefix
	r.mu.Lock()
	r.live = append(r.live, id)
	r.mu.Unlock()
	log := filepath.Join(r.state, id+".log")
	if err := r.command(slices.Concat([]string{"--log", log}, args, []string{"--detach", "--bundle", r.bundle, id})...).Run(); err != nil {
		why, _ := os.ReadFile(log)
		return id, fmt.Errorf("runsc %s: %w: %s", args[0], err, why)
	}
	return id, nil
}

func (r *bareRunsc) echo(began time.Time, id string) (time.Duration, error) {
	return untilOutput(began, r.exec(id, bench.Echo...))
}

func (r *bareRunsc) image() string { return filepath.Join(r.bundle, "checkpoint") }

// checkpoint needs the last one to have been discarded.
func (r *bareRunsc) checkpoint(b *testing.B) {
	_, err := runMetered(r.command("checkpoint", "--leave-running", "--compression=none", "--image-path", r.image(), r.first))
	check(b, err)
}

// restore starts n sandboxes at once from the checkpoint, and takes until the last has printed.
func (r *bareRunsc) restore(b *testing.B, n int) (ids []string, took time.Duration) {
	ids, times, began := make([]string, n), make([]time.Duration, n), time.Now()
	check(b, bench.AtOnce(n, func(i int) (err error) {
		if ids[i], err = r.start("restore", "--image-path", r.image()); err == nil {
			times[i], err = r.echo(began, ids[i])
		}
		return err
	}))
	return ids, slices.Max(times)
}

func (r *bareRunsc) delete(ids ...string) error {
	ids = slices.Clone(ids)
	r.live = slices.DeleteFunc(r.live, func(id string) bool { return slices.Contains(ids, id) })
	return bench.AtOnce(len(ids), func(i int) error {
		_, err := runMetered(r.command("delete", "--force", ids[i]))
		return err
	})
}

// pipeIn writes a file in the first sandbox.
func (r *bareRunsc) pipeIn(b *testing.B, content io.Reader) time.Duration {
	command, began := r.exec(r.first, "sh", "-c", "cat >/upload"), time.Now()
	command.Stdin = content
	_, err := runMetered(command)
	took := time.Since(began)
	_, removeErr := runMetered(r.exec(r.first, "rm", "/upload"))
	check(b, errors.Join(err, removeErr))
	return took
}
