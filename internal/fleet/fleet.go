// Package fleet is a replica's view of its cluster's nodes. To control it looks like one node.Node, whose sandboxes are anywhere.
//
// A sandbox's placement says which node has it, and whether that node or the bucket has the truth. It is stored before a node is
// told anything, so each call may be repeated, also by the project's next steward. A call waits for a node that is away, until that
// is lost.
//
// Fleet.mu guards all members and spots, and is never held across a call to the store or to a node.
package fleet

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/steward"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The usual values of Options. docs/cluster.md lists them.
const (
	DefaultNodeTimeout         = 30 * time.Second
	DefaultCertificateLifetime = 7 * 24 * time.Hour
)

// Options are what a fleet is made of.
type Options struct {
	*Cluster
	Replica  *steward.Replica
	Runtimes *catalog.Catalog
	Gateways *gateway.Host
	Audit    *audit.Log
	// NodeTimeout is how long a node may be silent before it is lost.
	NodeTimeout, CertificateLifetime time.Duration
	Log                              *slog.Logger
}

// ReplicaTimeout is how long a replica may be silent, in a cluster whose nodes may be for that long.
func ReplicaTimeout(nodeTimeout time.Duration) time.Duration { return nodeTimeout / 3 }

func (o Options) lease() time.Duration          { return o.NodeTimeout / 2 }
func (o Options) reportInterval() time.Duration { return o.NodeTimeout / 10 }
func (o Options) reviewInterval() time.Duration { return o.NodeTimeout / 30 }

// Fleet is safe for concurrent use. The caller serializes the calls that change one sandbox.
type Fleet struct {
	Options

	life    context.Context
	end     context.CancelFunc
	working sync.WaitGroup
	news    chan string
	// inventories has the turns that are taken.
	inventories chan struct{}

	secret  func(ctx context.Context, sandbox, name string) (string, error)
	observe func(sandbox string, d egress.Decision)
	// connecting is locked by a sandbox's ID, to open a session with its agent.
	connecting keyed.Mutex

	mu      sync.Mutex
	members map[string]*member // by the node's ID
	spots   map[string]*spot   // by the sandbox's ID, for this replica's projects
	// changed is closed when a node comes or goes.
	changed chan struct{}
	// listeningSince is when this replica last began to be able to confirm nodes. Silence counts from then.
	listeningSince time.Time
}

// Open reads the nodes' records. Start comes next.
func Open(ctx context.Context, o Options) (*Fleet, error) {
	f := &Fleet{
		Options: o, news: make(chan string), members: map[string]*member{}, spots: map[string]*spot{},
		changed: make(chan struct{}), inventories: make(chan struct{}, maxInventories), listeningSince: time.Now(),
	}
	f.life, f.end = context.WithCancel(context.Background())
	return f, f.readMembers(ctx)
}

// Start begins the chores. It comes after ServeGateways.
func (f *Fleet) Start() {
	f.working.Go(f.keepReviewing)
	f.working.Go(func() { f.Depot.Sweep(f.life, f.NodeTimeout, f.Log) })
	f.working.Go(f.keepCollecting)
}

// Close hangs up on the nodes, whose sandboxes run on.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.end()
	f.mu.Unlock()
	f.working.Wait()
}

// record is for what happens to a node with no call of the API's.
func (f *Fleet) record(action, id, name string) {
	f.Audit.Add(apiv1.AuditRecord{
		Chain: apiv1.ServerChain, Actor: audit.Hutch, Action: action, Outcome: apiv1.AuditOK, Details: map[string]string{"node": id, "name": name},
	})
}

// spawn needs the lock.
func (f *Fleet) spawn(work func()) {
	if f.life.Err() == nil {
		f.working.Go(work)
	}
}

func (f *Fleet) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Endings delivers the ID of each sandbox that may have changed by itself, or that may have to move.
func (f *Fleet) Endings() <-chan string { return f.news }

// announce needs the lock.
func (f *Fleet) announce(ids []string) {
	if len(ids) == 0 {
		return
	}
	f.spawn(func() {
		for _, id := range ids {
			select {
			case f.news <- id:
			case <-f.life.Done():
				return
			}
		}
	})
}

// ServeGateways is as for a node.Node.
func (f *Fleet) ServeGateways(secret func(ctx context.Context, sandbox, name string) (string, error), observe func(string, egress.Decision)) {
	f.secret, f.observe = secret, observe
}

// AdmitPolicy goes by the replica's settings. Each node enforces its own.
func (f *Fleet) AdmitPolicy(policy egress.Policy, field string) error {
	return f.Gateways.Operator.Admit(policy, field)
}

// Templates are the cluster's.
func (f *Fleet) Templates() *image.Store { return f.templates }

// BuildFolder is this replica's own.
func (f *Fleet) BuildFolder() string { return f.data.Builds() }

// BootSnapshots lists none: each node has its own.
func (*Fleet) BootSnapshots() func(string) []node.BootSnapshot {
	return func(string) []node.BootSnapshot { return nil }
}

// TrimCache is left to the nodes.
func (*Fleet) TrimCache(map[string]bool) error { return nil }

// ChooseRuntime takes the best that any selected node has, so that the choice does not depend on which are busy or away. If only
// others have one that will do, it is left to placement to say what each node lacks.
func (f *Fleet) ChooseRuntime(_ context.Context, name, isolation string, selector map[string]string) (runtime.Kind, error) {
	if len(selector) > 0 {
		if kind, err := f.Runtimes.ChooseAmong(f.runtimesOn(selector), name, isolation); err == nil {
			return kind, nil
		}
	}
	working := f.runtimesOn(nil)
	if len(working) == 0 {
		return runtime.Kind{}, errs.New(errs.Unavailable, "the cluster has no node: start `hutch node`").With("reason", "no_node")
	}
	return f.Runtimes.ChooseAmong(working, name, isolation)
}

func (f *Fleet) runtimesOn(selector map[string]string) (kinds []runtime.Kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		for _, kind := range m.Runtimes {
			if m.Standing == store.Admitted && !slices.Contains(kinds, kind) && m.matches(selector) {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds
}

// DefaultRuntime is not known without a node.
func (f *Fleet) DefaultRuntime() (_ runtime.Kind, known bool) {
	kind, err := f.ChooseRuntime(f.life, "", "", nil)
	return kind, err == nil
}

// Capacity adds up the last reports of the nodes that are connected.
func (f *Fleet) Capacity() apiv1.Host {
	all := apiv1.Host{Pools: []apiv1.HostPool{}, Nodes: map[string]int{}}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		if !m.removed {
			all.Nodes[string(stateOf(m.NodeState, m.usable()))]++
		}
		if !m.usable() {
			continue
		}
		h, sum := m.report.Host, &all.Memory
		all.CPUs, all.Waiting, all.Pools = all.CPUs+h.CPUs, all.Waiting+h.Waiting, append(all.Pools, h.Pools...)
		all.Disk.TotalBytes, all.Disk.FreeBytes = all.Disk.TotalBytes+h.Disk.TotalBytes, all.Disk.FreeBytes+h.Disk.FreeBytes
		sum.TotalBytes, sum.BudgetBytes, sum.PoolsBytes = sum.TotalBytes+h.Memory.TotalBytes, sum.BudgetBytes+h.Memory.BudgetBytes, sum.PoolsBytes+h.Memory.PoolsBytes
		sum.CommittedBytes, sum.AvailableBytes = sum.CommittedBytes+h.Memory.CommittedBytes, sum.AvailableBytes+h.Memory.AvailableBytes
		sum.PromisedBytes, sum.PromiseLimitBytes = sum.PromisedBytes+h.Memory.PromisedBytes, min(sum.PromiseLimitBytes+h.Memory.PromiseLimitBytes, noPromiseLimit)
	}
	return all
}

const (
	collectionInterval = time.Hour
	// collectionGrace is far longer than from resolving or sending a template until a record names it.
	collectionGrace = 3 * time.Hour
)

func (f *Fleet) keepCollecting() {
	for f.sleep(f.life, collectionInterval) == nil {
		if f.Replica.Term(store.DefaultProject) == 0 {
			continue // one replica is enough
		}
		inUse, err := f.templatesInUse(f.life)
		if err == nil {
			err = f.templates.CollectInCluster(f.life, inUse, time.Now().Add(-collectionGrace))
		}
		if err != nil && f.life.Err() == nil {
			f.Log.Warn("cannot collect the cluster's unused templates", "error", err)
		}
	}
}
