package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// A node's score is the share of its memory that is free, and these. docs/cluster.md describes them.
const (
	scoreForFiles    = 0.5
	scoreForTemplate = 0.1
	// scoreForStart is for each sandbox that is starting there, over its processors.
	scoreForStart = -0.1
	scoreForFull  = -10
	// scoreByChance keeps replicas from all choosing the same one of equals.
	scoreByChance = 0.01

	// startBytes is what a node counts a sandbox as at first.
	startBytes   = 128 << 20
	minDiskBytes = 256 << 20
	// enoughCandidates ends the search, so that it takes no longer in a larger cluster.
	enoughCandidates = 100
)

// need is what a node must have, and what it had better have.
type need struct {
	node.Demand
	// cpu is "" for any. hasFiles is a node's ID.
	cpu, hasFiles string
}

func (m *member) matches(selector map[string]string) bool {
	for key, value := range selector {
		if has := m.Labels[key]; key == node.NameLabel && m.Name != value || key != node.NameLabel && has != value {
			return false
		}
	}
	return true
}

// unfit says why a node could never take it, or "".
func (n need) unfit(m *member) string {
	switch {
	case !m.matches(n.Selector):
		return "lack the labels"
	case !slices.Contains(m.Runtimes, n.Spec.Runtime):
		return "lack the runtime"
	case n.cpu != "" && n.cpu != m.CPU:
		return "have another processor than its memory was saved on"
	case m.usable() && int64(n.Spec.Size.MemoryMiB)<<20 > m.report.Host.Memory.BudgetBytes:
		return "have too little memory"
	default:
		return ""
	}
}

func (n need) score(m *member, template string) float64 {
	h, size, unreported := m.report.Host, int64(n.Spec.Size.MemoryMiB)<<20, int64(m.startsSinceReport)
	available := h.Memory.AvailableBytes - (unreported+1)*startBytes
	unpromised := h.Memory.PromiseLimitBytes - h.Memory.PromisedBytes - (unreported+1)*size
	score := min(float64(available)/float64(h.Memory.BudgetBytes+1), float64(unpromised)/float64(h.Memory.PromiseLimitBytes+1), 1) +
		scoreForStart*float64(m.starting+h.Waiting)/float64(max(1, h.CPUs)) + scoreByChance*rand.Float64()
	if available < 0 || unpromised < 0 || h.Disk.FreeBytes < minDiskBytes {
		score += scoreForFull
	}
	if m.ID == n.hasFiles {
		score += scoreForFiles
	}
	if _, booted := slices.BinarySearch(m.report.Templates, template); booted {
		score += scoreForTemplate
	}
	return score
}

func hasRoom(score float64) bool { return score > scoreForFull/2 }

// candidates gives all members: one first, and then the others, from one at random on. It needs the lock.
func (f *Fleet) candidates(first string) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		if m := f.members[first]; m != nil && !yield(m) {
			return
		}
		for id, m := range f.members {
			if id != first && !yield(m) {
				return
			}
		}
	}
}

// best returns a node, or else whether it is worth waiting for one, and why there is none. It needs the lock.
func (f *Fleet) best(n need) (chosen *member, soon bool, _ error) {
	var highest float64
	var passing, withRoom int
	reasons, template := map[string]int{}, node.ShortDigest(n.Spec.TemplateDigest)
	for m := range f.candidates(n.hasFiles) {
		switch why := n.unfit(m); {
		case m.removed:
		case why != "":
			reasons[why]++
		case !m.usable() || m.Drain != store.NoDrain:
			passing, soon = passing+1, soon || m.Standing == store.Admitted && m.Drain == store.NoDrain
		default:
			score := n.score(m, template)
			if chosen == nil || score > highest {
				chosen, highest = m, score
			}
			if hasRoom(score) {
				if withRoom++; withRoom == enoughCandidates {
					return chosen, false, nil
				}
			}
		}
	}
	if chosen != nil {
		return chosen, false, nil
	} else if passing > 0 {
		return nil, soon, errs.New(errs.Unavailable, "each node that could run the sandbox is away or draining: try again, or see `hutch node ls`").With("reason", "no_node")
	}
	var summary strings.Builder
	for _, why := range slices.Sorted(maps.Keys(reasons)) {
		fmt.Fprintf(&summary, ", %d %s", reasons[why], why)
	}
	return nil, false, errs.New(errs.Precondition, "no node can run the sandbox%s: ask for something else, or add a node", &summary).With("reason", "no_node")
}

// choose waits a little for a node that is away, as all are when a replica has just started.
func (f *Fleet) choose(ctx context.Context, n need) (id string, err error) {
	patience, cancel := context.WithTimeout(ctx, 2*f.reportInterval())
	defer cancel()
	_ = f.until(patience, func() bool { // err says why
		var m *member
		var soon bool
		if m, soon, err = f.best(n); m != nil {
			id = m.ID
			m.startsSinceReport++
		}
		return !soon
	})
	return id, err
}

// plan is where a machine is to start, and from what.
type plan struct {
	need
	// pinned is a node that alone has the files.
	pinned string
	// revival is what a lost sandbox is to be brought back from, if anything.
	revival *store.Bundle
	// filesLost says that its node answers, and has nothing left of it.
	filesLost bool
}

func (f *Fleet) planFor(ctx context.Context, d node.Demand) (p plan, err error) {
	w := f.locate(d.SandboxID)
	if p.Demand = d; w.onlyThere() && !w.lost {
		if p.filesLost, err = f.onlySavedIsLeft(ctx, w.Placement, d); err != nil || !p.filesLost {
			p.pinned = w.NodeID
			return p, err
		}
	}
	var source store.Bundle
	switch {
	case d.From.SnapshotID != "":
		var origin store.Placement
		if origin, err = f.store.Placement(ctx, d.From.SnapshotID); err != nil && !errors.Is(err, errs.NotFound) {
			return p, err
		} else if p.hasFiles = origin.NodeID; origin.Holds == store.HoldsNewer {
			p.pinned = origin.NodeID
			return p, nil
		}
		source, err = f.bundle(ctx, depot.Snapshot, d.From.SnapshotID)
	case d.From.SandboxID != "" && w.onlyThere():
		source, err = f.lastSaved(ctx, w.Placement)
		p.revival = &source
	case d.From.SandboxID != "":
		if source, err = f.bundle(ctx, depot.Sandbox, d.SandboxID); w.Holds == store.HoldsSame {
			p.hasFiles = w.NodeID
		}
	}
	if !d.From.DiscardMemory {
		p.cpu = source.MemoryCPU
	}
	return p, err
}

// onlySavedIsLeft is true of a sandbox whose files have ended with a restart of its node's host, if the bucket has earlier ones. Of a writer
// the volumes are left too, which to bring it back would undo.
func (f *Fleet) onlySavedIsLeft(ctx context.Context, p store.Placement, d node.Demand) (bool, error) {
	if d.From.SandboxID == "" || len(written(d.Spec)) > 0 {
		return false, nil
	}
	status, err := f.Status(ctx, p.ID)
	if err != nil || !hasLostFiles(status) {
		return false, err
	} else if _, err = f.lastSaved(ctx, p); errors.Is(err, errs.Conflict) {
		return false, nil
	}
	return err == nil, err
}

// lastSaved is the later of a sandbox's last rest and its newest snapshot.
func (f *Fleet) lastSaved(ctx context.Context, p store.Placement) (last store.Bundle, _ error) {
	snapshots, err := f.store.Snapshots(ctx, p.ProjectID, store.SnapshotFilter{SandboxID: p.ID}, 1)
	names := []string{depot.Sandbox.Bundle(p.ID)}
	for _, s := range snapshots {
		names = append(names, depot.Snapshot.Bundle(s.ID))
	}
	for _, name := range names {
		if b, readErr := f.store.Bundle(ctx, name); readErr != nil && !errors.Is(readErr, errs.NotFound) {
			return last, readErr
		} else if b.UpdatedAt.After(last.UpdatedAt) {
			last = b
		}
	}
	if err == nil && last.Name == "" && p.NodeID == "" {
		err = errs.New(errs.Precondition, "the sandbox's files have ended with its machine, and the bucket has none: delete it").
			With("reason", string(runtime.CauseFilesLost))
	} else if err == nil && last.Name == "" {
		err = errs.New(errs.Conflict, "the sandbox's node was lost, and it has no snapshot and was never suspended: wait for the node, or delete it").
			With("reason", apiv1.ReasonNodeLost)
	}
	return last, err
}

// AwaitRoom chooses a node, and waits in that one's queue.
func (f *Fleet) AwaitRoom(ctx context.Context, d node.Demand) (*node.Room, error) {
	p, err := f.planFor(ctx, d)
	to := store.Placement{ProjectID: d.Project, NodeID: p.pinned}
	if err == nil && p.pinned == "" {
		to.NodeID, err = f.choose(ctx, p.need)
	}
	if err != nil {
		return nil, err
	}
	// The room outlasts the request.
	held, letGo := context.WithCancelCause(f.life)
	defer context.AfterFunc(ctx, func() { letGo(context.Cause(ctx)) })()
	f.countStart(to.NodeID, +1)
	started := sync.OnceFunc(func() {
		letGo(nil)
		f.countStart(to.NodeID, -1)
	})
	if err := f.onNode(held, to, func(l *link, warrant uplink.Warrant) error {
		ticket, err := uplink.AwaitRoom.Open(held, l.Session, uplink.Order{Warrant: warrant, Spec: d.Spec, From: d.From})
		if err == nil {
			_, err = io.ReadFull(ticket, make([]byte, 1))
		}
		return err
	}); err != nil {
		started()
		return nil, err
	}
	return &node.Room{Started: started, Take: func(ctx context.Context, id string) error {
		to.ID = id
		return f.take(ctx, to, p)
	}}, nil
}

func (f *Fleet) countStart(id string, change int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[id]; m != nil {
		m.starting += change
	}
}

// take gives a sandbox to a node.
func (f *Fleet) take(ctx context.Context, to store.Placement, p plan) error {
	w := f.locate(to.ID)
	switch {
	case w.onlyThere() && w.lost:
		if err := f.seize(ctx, w.Placement, p.revival); err != nil {
			return err
		}
	case p.filesLost:
		if err := f.revive(ctx, w.ID, p.revival); err != nil {
			return err
		} else if err := f.unplace(ctx, w); err != nil {
			return err
		}
	case w.NodeID == to.NodeID:
		return nil
	case w.onlyThere():
		return store.ErrNodeReturned
	}
	// A new sandbox has nothing to fetch but its volumes, which saves a write.
	if to.Holds = store.HoldsNothing; p.From.SandboxID == "" && len(p.Spec.Volumes.All()) == 0 {
		to.Holds = store.HoldsNewer
	}
	err := f.place(ctx, to)
	if err == nil && w.Holds == store.HoldsSame {
		f.clear(w, uplink.Order{Sandbox: to.ID})
	}
	return err
}

// seize takes a sandbox from a lost node, once that cannot be running it. The bucket then has the truth, which it first gets from a bundle.
func (f *Fleet) seize(ctx context.Context, from store.Placement, source *store.Bundle) error {
	patience, cancel := context.WithTimeoutCause(ctx, 2*f.NodeTimeout,
		errs.New(errs.Unavailable, "the sandbox's lost node cannot be fenced while the bucket is down: try again").With("reason", "blobs_unavailable"))
	defer cancel()
	if err := f.until(patience, func() bool { m := f.members[from.NodeID]; return m == nil || m.Standing != store.Lost }); err != nil {
		return err
	} else if !f.locate(from.ID).lost {
		return store.ErrNodeReturned // before the bundle replaces what the sandbox last saved
	} else if err := f.revive(ctx, from.ID, source); err != nil {
		return err
	}
	nowhere := store.Placement{ID: from.ID, ProjectID: from.ProjectID, Holds: store.HoldsNothing}
	err := f.store.Seize(ctx, from.NodeID, nowhere)
	if err == nil {
		f.notePlacement(nowhere)
	}
	return err
}

// revive makes a bundle, if there is one, the sandbox's own.
func (f *Fleet) revive(ctx context.Context, id string, source *store.Bundle) error {
	if name := depot.Sandbox.Bundle(id); source != nil && source.Name != name {
		return f.Depot.Copy(ctx, name, *source)
	}
	return nil
}

// clearTimeout is short, since a node that is not told finds out by itself.
const clearTimeout = 5 * time.Second

// clear has a node remove files that are no longer placed there.
func (f *Fleet) clear(w whereabouts, o uplink.Order) {
	if w.usable {
		ctx, cancel := context.WithTimeout(f.life, clearTimeout)
		defer cancel()
		_, _ = f.order(ctx, w.Placement, uplink.Remove, o)
	}
}
