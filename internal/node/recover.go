package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

const (
	adoptTimeout = 10 * time.Second
	// spareVMMAge keeps a copy that another program, such as `hutch doctor`, may have just made for itself.
	spareVMMAge = 24 * time.Hour
)

// Record is what the node has to be told again of a sandbox.
type Record struct {
	Runtime runtime.Kind  `json:"runtime,omitzero"`
	Size    runtime.Size  `json:"size,omitzero"`
	Policy  egress.Policy `json:"policy,omitzero"`
}

// Recover takes over the recorded sandboxes that live. It stops any other, and sets its files aside rather than delete
// them, since the database may be what is wrong.
func (n *Node) Recover(ctx context.Context, recorded map[string]Record) error {
	entries, err := os.ReadDir(n.data.Sandboxes())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		id := entry.Name()
		if record, known := recorded[id]; known {
			n.network(id).SetPolicy(record.Policy)
			err = n.adopt(ctx, id, record)
		} else {
			err = n.setAside(ctx, id)
		}
		if err != nil {
			n.log.Error("cannot take over a sandbox", "sandbox", id, "error", err)
		}
	}
	return ctx.Err()
}

func (n *Node) adopt(ctx context.Context, id string, record Record) error {
	rt, err := n.runtimes.Of(record.Runtime)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	machine, err := rt.Adopt(ctx, n.dir(id))
	if machine == nil {
		return err
	}
	// A machine that does not say counts as paused, which a wake puts right either way.
	paused, err := machine.Paused(ctx)
	r, networkErr := n.admit(id, machine, record.Size, paused || err != nil)
	return errors.Join(err, networkErr, n.endBackupPause(ctx, id, r))
}

// StopAll ends every machine of a data folder that no node has open, and keeps their files.
func StopAll(ctx context.Context, data datadir.Dir, runtimes *catalog.Catalog) error {
	entries, err := os.ReadDir(data.Sandboxes())
	for _, entry := range entries {
		dir := filepath.Join(data.Sandboxes(), entry.Name())
		err = errors.Join(err, runtime.Stop(ctx, runtimes.Sweeper(dir), dir))
	}
	return err
}

func (n *Node) setAside(ctx context.Context, id string) error {
	if err := runtime.Stop(ctx, n.runtimes.Sweeper(n.dir(id)), n.dir(id)); err != nil {
		return err
	}
	return n.moveAside(n.dir(id), "a sandbox is not in the database: it was stopped and its files were moved")
}

// RecoverSnapshots sets aside those that are not recorded.
func (n *Node) RecoverSnapshots(recorded func(id string) bool) error {
	ids, err := n.snapshots.sweep()
	for _, id := range ids {
		if !recorded(id) {
			err = errors.Join(err, n.moveAside(n.snapshots.path(id), "a snapshot is not in the database: its files were moved"))
		}
	}
	return err
}

func (n *Node) moveAside(dir, warning string) error {
	aside := filepath.Join(n.data.Unclaimed(), filepath.Base(dir))
	if err := errors.Join(os.MkdirAll(n.data.Unclaimed(), 0o700), os.Rename(dir, aside)); err != nil {
		return err
	}
	n.log.Warn(warning, "to", aside)
	return nil
}

// sweepCaches removes abandoned probes and spares, half-made boot snapshots, and old copies of runtimes. Machines keep their own links to those.
func (n *Node) sweepCaches(ctx context.Context) error {
	n.runtimes.SweepProbes(ctx)
	boots, err := os.ReadDir(n.data.BootSnapshots())
	for _, entry := range boots {
		if dir := filepath.Join(n.data.BootSnapshots(), entry.Name()); strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
			err = errors.Join(err, runtime.Destroy(ctx, n.runtimes.Sweeper(dir), dir))
		}
	}
	spares, _ := os.ReadDir(n.data.Spares()) // Open has made it
	for _, entry := range spares {
		dir := filepath.Join(n.data.Spares(), entry.Name())
		err = errors.Join(err, runtime.Destroy(ctx, n.runtimes.Sweeper(dir), dir))
	}
	copies, _ := os.ReadDir(n.data.Runtimes()) // missing until a runtime is used
	for _, entry := range copies {
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > spareVMMAge {
			err = errors.Join(err, os.RemoveAll(filepath.Join(n.data.Runtimes(), entry.Name())))
		}
	}
	return err
}
