// Package control holds hutch's rules: who may do what, within which limits, and until when.
//
// The store is the truth. A request only records an operation; one worker for each sandbox then performs its operations
// in order, and is alone in writing its state. So whatever a dead server left unfinished, the next one finishes.
//
// A front door passes each request's token to Enter, and the context that it gets to every other method. Each of those checks
// for itself that the caller may make the call, and refuses a context that Enter did not give.
//
// Control.mu guards every entry, and is never held across a call to the store or the node.
package control

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/metrics"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/tracing"
	"github.com/hutch-sandbox/hutch/internal/webhook"
)

const (
	// Retention is how long operations, commands and idempotency keys are kept at least.
	Retention = 24 * time.Hour
	// DefaultIdleTimeout is the usual value of Options.IdleTimeout.
	DefaultIdleTimeout = 6 * time.Hour

	pruneInterval = time.Hour
	loadBatch     = 500
)

// Options are the operator's settings.
type Options struct {
	// IdleTimeout suspends a sandbox that names none. Zero means never.
	IdleTimeout time.Duration
	Templates   TemplateOptions
	Webhooks    WebhookOptions
	Vault       *secret.Vault
	Audit       *audit.Log
	Metrics     *metrics.Metrics
	Tracer      *tracing.Tracer
	// AuditRetention is how long records are kept. Zero means for ever.
	AuditRetention time.Duration
	// RequestsPerSecond is for the admin token, for each session, and for each project whose quota has none. Zero is the default.
	RequestsPerSecond uint32
	// Warnings, if set, checks the host and the runtimes in use.
	Warnings func(inUse []runtime.Kind) []apiv1.HostWarning
}

// Control is safe for concurrent use.
type Control struct {
	store   *store.Store
	node    Hosts
	options Options
	log     *slog.Logger
	// One of these two is node, and the other nil.
	local *node.Node
	fleet *fleet.Fleet

	// lifetime ends the workers' calls. They outlive the requests that caused them, and any outage of the database.
	lifetime context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	chores   sync.WaitGroup
	// serving ends as Close begins, and with it every wait for memory.
	serving     context.Context
	stopServing context.CancelCauseFunc

	looks          chan struct{} // the turns that are taken
	starting       keyed.Mutex
	templates      templateState
	snapshots      snapshotState
	volumes        volumeState
	builds         buildState
	backup         atomic.Pointer[backupRun]
	deliveries     *webhook.Dispatcher
	visits         visitSet
	changes        changeLogs
	console        consoleUse
	rates, guesses rateLimits
	history        history
	startedAt      time.Time

	mu      sync.Mutex
	closing bool
	entries map[string]*entry
	census  census
	// sandboxUsage is by project, and follows the census.
	sandboxUsage map[string]ProjectUsage
	holders      map[string][]*holder // by session
}

// Open takes over the recorded sandboxes of one machine, and resumes their operations.
func Open(ctx context.Context, records *store.Store, host *node.Node, options Options, log *slog.Logger) (*Control, error) {
	c := newControl(records, host, options, log)
	c.local, c.builds.records = host, document.Folder(host.BuildFolder())
	host.SetCacheBudget(int64(cmp.Or(options.Templates.CacheMiB, node.DefaultCacheMiB)) << 20)
	if err := c.adopt(ctx, store.AllProjects); err != nil {
		c.end()
		return nil, err
	}
	c.startChores()
	return c, nil
}

// OpenReplica is Open for a cluster, which does so for each project when that falls to this replica.
func OpenReplica(records *store.Store, nodes *fleet.Fleet, options Options, log *slog.Logger) *Control {
	c := newControl(records, nodes, options, log)
	c.fleet, c.builds.records = nodes, records.Documents(fleet.BuildsFolder)
	c.startChores()
	nodes.Start()
	nodes.Replica.Start(c.adopt)
	return c
}

func newControl(records *store.Store, hosts Hosts, options Options, log *slog.Logger) *Control {
	c := &Control{
		store: records, node: hosts, options: options, log: log,
		entries: map[string]*entry{}, holders: map[string][]*holder{}, looks: make(chan struct{}, maxLooks),
		snapshots: snapshotState{shares: map[string]snapshotShare{}, due: make(chan struct{}, 1)},
		volumes:   volumeState{shares: map[string]store.Volume{}},
		templates: templateState{imports: make(chan struct{}, maxImports), overdue: make(chan struct{}, 1)},
		startedAt: store.Now(), history: history{began: levelsOf(apiv1.Host{})},
	}
	c.deliveries = webhook.NewDispatcher(records, options.Webhooks.Server, c.attemptDelivery, log)
	c.lifetime, c.end = context.WithCancel(context.Background())
	c.lifetime = store.Patient(c.lifetime)
	c.serving, c.stopServing = context.WithCancelCause(context.Background())
	c.builds.jobs.openedAt = c.startedAt
	hosts.ServeGateways(c.secretValue, c.recordDecision)
	return c
}

func (c *Control) startChores() {
	c.options.Metrics.WatchHost(c.survey)
	for _, chore := range []func(){c.keepHistory, c.doChores, c.collectInTime, c.collectSnapshotsInTime, func() { c.deliveries.Run(c.lifetime) }} {
		c.chores.Go(chore)
	}
}

func (c *Control) doChores() {
	prune := time.NewTimer(0)
	defer prune.Stop()
	for {
		select {
		case <-c.lifetime.Done():
			return
		case id := <-c.node.Endings():
			c.kickInTurn(id)
		case <-prune.C:
			// One replica does it for all, and goes on hearing of endings meanwhile.
			if prune.Reset(pruneInterval); c.actsFor(store.DefaultProject) {
				c.startChore(c.prune)
			}
		}
	}
}

func (c *Control) prune() {
	if err := c.store.Prune(c.lifetime, time.Now().Add(-Retention)); err != nil && c.lifetime.Err() == nil {
		c.log.Error("cannot prune old records", "error", err)
	}
	if keep := c.options.AuditRetention; keep > 0 {
		if err := c.options.Audit.Prune(c.lifetime, time.Now().Add(-keep)); err != nil && c.lifetime.Err() == nil {
			c.log.Error("cannot prune the audit record", "error", err)
		}
	}
}

// Close lets the operations under way end, for as long as ctx allows. The rest stay recorded for the next server.
func (c *Control) Close(ctx context.Context) {
	c.mu.Lock()
	c.closing = true
	for _, e := range c.entries {
		e.disarm()
		e.notify()
	}
	c.mu.Unlock()
	c.stopServing(ErrClosing)
	c.store.StopWaiting()
	defer context.AfterFunc(ctx, c.end)()
	c.workers.Wait()
	c.end()
	c.chores.Wait()
}

// Quiet reports whether nothing needs a server: no build runs, nobody is at the console, no sandbox is in memory or being changed,
// and every event has been sent once. Those come last, since a change adds its events before it ends.
func (c *Control) Quiet() bool {
	return !c.builds.jobs.busy() && !c.console.recent() && c.sandboxesRest() && !c.owesFirstAttempt()
}

func (c *Control) sandboxesRest() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.busy || e.state == store.Running || e.state == store.Paused {
			return false
		}
	}
	return true
}
