package node

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

const (
	warmUpTimeout = 30 * time.Second
	// settleTime lets the guest's kernel finish the work that it puts off, which every sandbox would otherwise begin with.
	settleTime = 500 * time.Millisecond
)

// warmUp reads the usual programs into memory that all of a template's sandboxes then share. Any of them may be missing.
var warmUp = []string{"/bin/sh", "-c", "env echo; bash -c :; python3 -B -c ''"}

// bootCache holds one suspended machine for each template, size, set of volumes' blanks, and set of parts. Sandboxes are clones of these, and do
// not depend on them afterwards.
type bootCache struct {
	dir       string
	templates *image.Store
	gateways  *gateway.Host
	log       *slog.Logger

	// lifetime ends the builds, which outlive the request that began them because others may be waiting.
	lifetime context.Context
	end      context.CancelFunc
	flights  singleflight.Group
	building sync.WaitGroup

	// inUse is read-locked during a clone, and locked to remove a snapshot.
	inUse sync.RWMutex

	budgetBytes atomic.Int64
	evicting    sync.Mutex
}

func newBootCache(dir string, templates *image.Store, gateways *gateway.Host, log *slog.Logger) *bootCache {
	c := &bootCache{dir: dir, templates: templates, gateways: gateways, log: log}
	c.budgetBytes.Store(DefaultCacheMiB << 20)
	c.lifetime, c.end = context.WithCancel(context.Background())
	return c
}

func (c *bootCache) close() {
	c.end()
	c.building.Wait()
}

// path is <what the user asked for>-<today's parts>. The first half starts with what parseSnapshotName reads.
func (c *bootCache) path(rt runtime.Runtime, spec Spec) (string, error) {
	parts, err := rt.Inspect()
	spec.Limits = runtime.Limits{} // which are no part of a snapshot
	spec.Volumes = spec.Volumes.Blanks(spec.Runtime)
	return filepath.Join(c.dir, fmt.Sprintf("%s.%d.%d.%.6x-%s", ShortDigest(spec.TemplateDigest), spec.Size.VCPU, spec.Size.MemoryMiB,
		sha256.Sum256(fmt.Append(nil, spec)), parts.Fingerprint())), err
}

// clone makes dir a running machine. fresh is false only if that was tried from a snapshot that was there before.
func (c *bootCache) clone(ctx context.Context, rt runtime.Runtime, spec Spec, dir string) (_ runtime.Machine, fresh bool, _ error) {
	source, err := c.path(rt, spec)
	if err == nil {
		err = errors.Join(os.Mkdir(dir, 0o700), runtime.WriteVolumes(dir, spec.Volumes))
	}
	for ; err == nil; fresh = true {
		if machine, found, err := c.cloneIfThere(ctx, rt, source, dir, spec.Limits); found {
			return machine, fresh, err
		}
		err = c.await(ctx, rt, spec, source)
		timing.End(ctx, "boot")
	}
	return nil, true, err
}

func (c *bootCache) cloneIfThere(ctx context.Context, rt runtime.Runtime, source, dir string, limits runtime.Limits) (_ runtime.Machine, found bool, _ error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if now := time.Now(); errors.Is(os.Chtimes(source, now, now), os.ErrNotExist) {
		return nil, false, nil
	}
	machine, err := rt.Clone(ctx, dir, source, limits)
	return machine, true, err
}

func (c *bootCache) await(ctx context.Context, rt runtime.Runtime, spec Spec, path string) error {
	c.building.Add(1)
	flight := c.flights.DoChan(path, func() (any, error) {
		if fsutil.Exists(path) {
			return nil, nil
		}
		// A boot that fails may have made a root image, too.
		defer func() {
			if err := c.evict(filepath.Base(path)); err != nil {
				c.log.Warn("cannot remove old boot snapshots", "error", err)
			}
		}()
		return nil, c.build(c.lifetime, rt, spec, path)
	})
	outcome := make(chan error, 1)
	go func() {
		defer c.building.Done()
		outcome <- (<-flight).Err
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *bootCache) build(ctx context.Context, rt runtime.Runtime, spec Spec, path string) error {
	start := time.Now()
	template, err := c.templates.Get(spec.TemplateDigest)
	if err != nil {
		return err
	}
	staging, err := os.MkdirTemp(c.dir, fsutil.TempPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the next start sweeps it
	err = c.templates.UseRootImage(ctx, template, func(rootImage string) error { return rt.Format(ctx, staging, spec.Size, rootImage) })
	if err = errors.Join(err, runtime.WriteVolumes(staging, spec.Volumes.Blanks(spec.Runtime))); err != nil {
		return err
	}
	if err := c.bootAndSuspend(ctx, rt, staging, template.Config); err != nil {
		return fmt.Errorf("boot the template: %w", err)
	}
	if err := fsutil.Rename(staging, path); err != nil {
		return err
	}
	c.log.Info("booted a template", "template", spec.TemplateDigest, "runtime", spec.Runtime.String(),
		"vcpu", spec.Size.VCPU, "memory_mib", spec.Size.MemoryMiB, "took", time.Since(start).Round(time.Millisecond))
	return nil
}

// bootAndSuspend denies the guest all egress, since sandboxes under any policy will share what it learns.
func (c *bootCache) bootAndSuspend(ctx context.Context, rt runtime.Runtime, dir string, config image.Config) error {
	machine, err := rt.Boot(ctx, dir)
	if err != nil {
		return err
	}
	defer machine.Kill()
	r, err := newResident(machine, newNetwork(c.gateways, "", dir), "template", false)
	if err != nil {
		return err
	}
	defer r.unplug()
	defer r.disconnect()
	if err := r.resume(ctx, bootTimeout); err != nil {
		return err
	}
	if err := startTemplate(ctx, r.agent.Load(), config); err != nil {
		return err
	}
	runQuietly(ctx, r.agent.Load(), config, "warm-up", warmUp)
	settle(ctx, r)
	if err := r.pause(ctx, false); err != nil {
		return err
	}
	return machine.Suspend(ctx)
}

// runQuietly is for a command that only warms a guest up.
func runQuietly(ctx context.Context, agent *guest.Client, config image.Config, id string, argv []string) {
	ctx, cancel := context.WithTimeout(ctx, 2*warmUpTimeout)
	defer cancel()
	command := starter{agent, config}.command(id, argv, warmUpTimeout)
	if agent.Start(ctx, command) == nil {
		_, _ = agent.Drain(ctx, command.ID, func(guest.Event) {}) // a cold template works too
	}
}

// settle freezes the guest as a graceful pause does, but leaves it time for what follows from that. Nobody else has the resident.
func settle(ctx context.Context, r *resident) {
	freezing, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	if agent := r.freeze(freezing); agent != nil {
		agent.Dismiss(freezing)
	}
	_ = sleep(ctx, settleTime) // the pause then fails too
}

func (c *bootCache) discard(rt runtime.Runtime, spec Spec) error {
	path, err := c.path(rt, spec)
	if err != nil {
		return err
	}
	return c.remove(path)
}

// remove renames first, so that a crash leaves no part of a snapshot under its name.
func (c *bootCache) remove(path string) error {
	bin, err := os.MkdirTemp(c.dir, fsutil.TempPrefix)
	if err != nil {
		return err
	}
	c.inUse.Lock()
	err = os.Rename(path, filepath.Join(bin, "snapshot"))
	c.inUse.Unlock()
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(bin))
}
