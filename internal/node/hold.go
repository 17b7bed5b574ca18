package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// heldFile is in the folder of a machine that Hold has paused.
const heldFile = runtime.RunFolder + "/held"

// CutOff ends all of a sandbox's traffic, until Release. Unlike the calls that change a sandbox, it may be made at any time.
func (n *Node) CutOff(id string) {
	if w := n.existingNetwork(id); w != nil {
		w.SetPolicy(egress.Policy{})
	}
}

// Hold keeps a sandbox from running, until Release. Its guest has no say, and is ended if it cannot be paused.
func (n *Node) Hold(ctx context.Context, id string) error {
	n.CutOff(id)
	r := n.resident(id)
	if r == nil || r.paused.Load() {
		return nil
	}
	// Without the file it only stays paused for longer.
	marked := os.WriteFile(filepath.Join(n.dir(id), heldFile), nil, 0o600)
	err := r.pause(ctx, false)
	if err != nil && ctx.Err() == nil {
		r.machine.Kill()
	}
	return errors.Join(marked, err)
}

// Release gives a sandbox its policy back. With runOn, it also undoes the pause of a Hold. Without, it leaves the sandbox paused.
func (n *Node) Release(ctx context.Context, id string, policy egress.Policy, runOn bool) (err error) {
	marker := filepath.Join(n.dir(id), heldFile)
	if !runOn {
		err = n.Hold(ctx, id)
	}
	n.network(id).SetPolicy(policy)
	if r := n.resident(id); r != nil && runOn && fsutil.Exists(marker) {
		err = r.resume(ctx, connectTimeout)
	}
	if ctx.Err() != nil {
		return err
	}
	return errors.Join(err, os.RemoveAll(marker))
}
