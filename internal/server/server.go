// Package server puts hutch's parts together in one process, and listens.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/api"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/backup"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/e2b"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/mcp"
	"github.com/hutch-sandbox/hutch/internal/metrics"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/tracing"
)

const (
	// operationGrace is how long a stopping server works on. The next one finishes the rest.
	operationGrace = 10 * time.Second
	requestGrace   = 2 * time.Second

	headerTimeout  = 10 * time.Second
	keepAliveLimit = 2 * time.Minute
	maxHeaderBytes = 64 << 10
)

// DefaultPreviewListen takes any free port, so that it is in nobody's way.
const DefaultPreviewListen = "127.0.0.1:0"

// Options are the operator's settings.
type Options struct {
	Runtimes catalog.Options
	Control  control.Options
	Network  Network
	Memory   node.Memory
	Egress   egress.Operator
	Tracing  tracing.Options

	// Database is PostgreSQL's URL, which may have a password. Without it the records are in SQLite.
	Database string
	// SecretsKey is a file, in place of the data folder's.
	SecretsKey string
	// AdminTokenFile is too.
	AdminTokenFile string
	Cluster        Cluster

	// OnDemand is for the server that the CLI starts. Its API is on the data folder's socket alone. It gives way to any other
	// server, and exits after Linger with no request and no sandbox in memory.
	OnDemand bool
	Linger   time.Duration

	Log *slog.Logger
}

// Run serves until ctx ends. The sandboxes run on, for the next server to take over.
func Run(ctx context.Context, o Options) error {
	data := o.Runtimes.Data
	runtimes, err := catalog.New(o.Runtimes)
	if err = cmp.Or(err, o.checkCluster(), o.checkFolder()); err != nil {
		return err
	}
	if o.Control.Tracer, err = tracing.New(o.Tracing, o.Log); err != nil {
		return err
	}
	defer o.Control.Tracer.Close()
	o.Control.Metrics = metrics.New()
	o.Control.Metrics.WatchDroppedSpans(o.Control.Tracer.Dropped)
	var endpoints []*endpoint
	defer func() { closeAll(endpoints) }()
	if o.OnDemand {
		o.Network = o.Network.onDemand()
	} else if endpoints, err = o.Network.listen(); err != nil {
		return err
	}
	previews, err := o.Network.listenForPreviews()
	if err != nil {
		return err
	}
	endpoints = append(endpoints, previews)
	if o.Network.MetricsListen != "" {
		scraped, err := o.Network.listenForMetrics()
		if err != nil {
			return err
		}
		endpoints = append(endpoints, scraped)
	}
	if err := checkHost(ctx, o, runtimes); err != nil {
		return err
	}
	unlock, err := claim(ctx, data, o.OnDemand)
	if errors.Is(err, errNotNeeded) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	if err := backup.Tidy(data); err != nil {
		return err
	}
	// Only now, since the server that has given way had the same port.
	var consoleURL string
	if o.Network.ConsoleListen != consoleOff {
		console, err := o.Network.listenForConsole(data)
		if err != nil {
			return err
		}
		endpoints, consoleURL = append(endpoints, console), console.consoleBase.String()
	}
	records, err := o.openStore(ctx)
	if err != nil {
		return err
	}
	defer records.Close()
	o.Control.Audit = audit.Open(records, o.Log)
	defer o.Control.Audit.Close()
	o.Control.Vault = secret.NewVault(cmp.Or(o.SecretsKey, data.SecretsKey()))
	if o.runsSandboxes() {
		o.Control.Warnings = (&quickChecks{options: o.Runtimes, runtimes: runtimes}).warnings
	}
	gateways, err := gateway.NewHost(gateway.Options{Operator: o.Egress, Authority: secret.NewAuthority(data.GatewayAuthority())})
	if err != nil {
		return err
	}
	o.Control.Webhooks = o.webhooksThrough(gateways)
	s := &server{Options: o, consoleURL: consoleURL}
	open := s.openMachine
	if o.Cluster.URL != "" {
		open = s.openReplica
	}
	if err := open(ctx, records, runtimes, gateways); err != nil {
		return err
	}
	rules := s.control
	s.previews = &api.Previews{Control: rules, Log: o.Log, Base: previews.previewBase}
	s.requests, s.endRequests = context.WithCancelCause(context.Background())
	s.observer, s.scrape = front.NewObserver(o.Log, o.Control.Metrics, o.Control.Tracer), o.Control.Metrics.Handler()
	s.e2b = e2b.New(s.requests, rules, o.Log)
	s.mcp = mcp.NewDoor(s.observer.Watch("mcp", &api.Handler{Control: rules, Log: o.Log, Planes: api.Management | api.Streams, Previews: s.previews}), o.Log)
	defer s.stop()
	defer s.mcp.Close() // first, since it has sandboxes to delete
	if !o.OnDemand {
		if err := fsutil.WriteFile(data.ServerURL(), []byte(endpoints[0].address+"\n"), 0o644); err != nil {
			return err
		}
		defer os.Remove(data.ServerURL()) //nolint:errcheck // its reader asks the server whether it is there
	}
	if err := o.installAdminToken(ctx, records, rules); err != nil {
		return err
	} else if s.replica != nil {
		if err := s.serveCluster(ctx, endpoints, runtimes, gateways); err != nil {
			return err
		}
	}
	// Last, since local clients take it as the sign that the server is ready.
	local, err := listenLocally(data)
	if err != nil {
		return err
	}
	defer os.Remove(data.Socket()) //nolint:errcheck // the next server replaces it
	endpoints = append(endpoints, local)
	return s.serve(ctx, endpoints)
}

func (s *server) openMachine(ctx context.Context, records *store.Store, runtimes *catalog.Catalog, gateways *gateway.Host) (err error) {
	data := s.Runtimes.Data
	if clustered, err := fleet.Exists(records); err != nil {
		return err
	} else if clustered {
		return errs.New(errs.Precondition, "the templates and snapshots of these records are in a bucket: give its URL as blobs in the configuration file, or in HUTCH_BLOBS")
	}
	if s.node, err = node.Open(ctx, data, runtimes, gateways, s.Memory, s.Log); err != nil {
		return err
	} else if s.control, err = control.Open(ctx, records, s.node, s.Control, s.Log); err != nil {
		s.node.Close()
	}
	return err
}

// checkHost leaves guests' needs to an on-demand server's requests, so that `hutch ls` and `hutch rm` work without them.
func checkHost(ctx context.Context, o Options, runtimes *catalog.Catalog) error {
	if !o.runsSandboxes() {
		return nil
	}
	findings := doctor.Host(o.Runtimes.Data, doctor.ServeBytes)
	if !o.OnDemand {
		findings = slices.Concat(findings, doctor.Installation(o.Runtimes.Data, o.Runtimes.Agent))
		if doctor.Verdict(findings) == nil {
			findings = append(findings, doctor.DefaultRuntime(ctx, runtimes))
		}
	}
	return report(o.Log, findings)
}

func report(log *slog.Logger, findings []doctor.Finding) error {
	for _, finding := range findings {
		if finding.Status == doctor.Warning {
			log.Warn(finding.Summary, "check", finding.Check, "fix", finding.Fix)
		}
	}
	return doctor.Verdict(findings)
}

type server struct {
	Options
	control *control.Control
	// One of these two is nil.
	node    *node.Node
	replica *replica

	consoleURL string
	previews   *api.Previews
	e2b        *e2b.Door
	mcp        *mcp.Door
	observer   *front.Observer
	scrape     http.Handler

	// requests also ends those that have taken their connection over, which an http.Server lets go of.
	requests    context.Context
	endRequests context.CancelCauseFunc
	https       []*http.Server
	activity    activity
}

func (s *server) serve(ctx context.Context, endpoints []*endpoint) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	failed := make(chan error, len(endpoints))
	for _, e := range endpoints {
		handler := s.frontOf(e)
		if e.local {
			handler = withYield(s.withBackup(handler), s.OnDemand, end)
		}
		listening := &http.Server{
			Handler: s.activity.track(handler), TLSConfig: e.tls,
			ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAliveLimit, MaxHeaderBytes: maxHeaderBytes,
			BaseContext: func(net.Listener) context.Context { return s.requests },
			ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		}
		s.https = append(s.https, listening)
		go func() { failed <- e.serve(listening) }()
		s.Log.Info("listening", "for", e.purpose, "address", e.address)
	}
	// An on-demand server has the variable of whichever service ran the CLI.
	if !s.OnDemand {
		reportReady(s.Log)
	}
	evicted := context.Background()
	if s.replica != nil {
		evicted = s.replica.Replica.Life()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	case <-evicted.Done():
		return context.Cause(evicted)
	case <-s.whenUnneeded(ctx):
	}
	s.Log.Info("stopping; sandboxes run on")
	return nil
}

// stop drops the guests' sessions before it ends the streams. An agent then holds its commands' output back for the next
// server, which it does not do for a reader that has left.
func (s *server) stop() {
	draining, stopDraining := context.WithCancel(context.Background())
	context.AfterFunc(draining, func() { s.endRequests(control.ErrClosing) })
	var drained sync.WaitGroup
	drain := func(listening *http.Server) {
		drained.Go(func() {
			if listening.Shutdown(draining) != nil {
				_ = listening.Close()
			}
		})
	}
	for _, listening := range s.https {
		drain(listening)
	}
	grace, cancel := context.WithTimeout(context.Background(), operationGrace)
	defer cancel()
	s.control.Close(grace)
	if r := s.replica; r == nil {
		s.node.Close()
	} else if r.close(); r.https != nil {
		drain(r.https) // only now, since the others evict a replica that refuses connections
	}
	defer time.AfterFunc(requestGrace, stopDraining).Stop()
	drained.Wait()
	s.activity.awaitEnd()
	stopDraining()
}
