package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/member"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
	"github.com/hutch-sandbox/hutch/internal/version"
)

// NodeOptions are the operator's settings for a cluster's node.
type NodeOptions struct {
	member.Invitation
	Labels   map[string]string
	Runtimes catalog.Options
	Memory   node.Memory
	Egress   egress.Operator

	TemplateCacheMiB, CacheMiB uint32
	HealthListen               string
	// DrainOnStop is how long a node that is told to stop waits for its sandboxes to move.
	DrainOnStop time.Duration
	Log         *slog.Logger
}

func hostName() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "node")
}

func (o *NodeOptions) check() error {
	o.Name = cmp.Or(o.Name, hostName())
	if len(o.Seeds) == 0 {
		return errs.New(errs.Invalid, "say which cluster: give --join the HOST:PORT of a replica's --cluster-listen, or see `hutch node --help`")
	} else if _, given := o.Labels[node.NameLabel]; given {
		return errs.Field("--node-label", "%s is the node's name: give that as --node-name", node.NameLabel)
	}
	for _, address := range o.Seeds {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || strings.Contains(address, "/") {
			return errs.Field("--join", "%.100q is not HOST:PORT", address)
		}
	}
	return cmp.Or(node.CheckLabels("--node-label", o.Labels), node.CheckLabels("--node-name", map[string]string{node.NameLabel: o.Name}))
}

// RunNode runs a cluster's sandboxes until ctx ends. Unless they are drained, they run on for the next process to take over.
func RunNode(ctx context.Context, o NodeOptions) error {
	data := o.Runtimes.Data
	runtimes, err := catalog.New(o.Runtimes)
	if err = cmp.Or(o.check(), err); err != nil {
		return err
	} else if err := report(o.Log, doctor.Host(data, doctor.ServeBytes)); err != nil {
		return err
	}
	var running atomic.Pointer[host]
	if o.HealthListen != "" {
		listener, err := net.Listen("tcp", o.HealthListen)
		if err != nil {
			return errs.Field("--health-listen", "%v", err)
		}
		health := &http.Server{Handler: healthOf(&running), ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAliveLimit}
		defer health.Close()
		go health.Serve(listener) //nolint:errcheck // it ends when it is closed
	}
	unlock, err := claim(ctx, data, false)
	if err != nil {
		return err
	}
	defer unlock()
	gateways, err := gateway.NewHost(gateway.Options{Operator: o.Egress, Authority: secret.NewAuthority(data.GatewayAuthority())})
	if err == nil {
		_, err = runtimes.Choose(ctx, "") // before it joins, so that the cluster gets no node that is of no use
	}
	if err == nil {
		err = member.Join(ctx, data, o.Invitation, o.Log)
	}
	var h *host
	if err == nil {
		h, err = startHost(ctx, o, runtimes, gateways)
	}
	if err != nil && ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	running.Store(h)
	// No later process would take its machines over.
	if err = h.run(ctx, o); errors.Is(err, uplink.ErrRemoved) {
		err = errors.Join(err, node.StopAll(context.WithoutCancel(ctx), data, runtimes))
	}
	return err
}

func (h *host) run(ctx context.Context, o NodeOptions) error {
	defer h.close()
	if h.member.AwaitReady(ctx) == nil {
		reportReady(o.Log)
	}
	select {
	case <-h.member.Life().Done():
		return context.Cause(h.member.Life())
	case <-ctx.Done():
		return h.stop(o)
	}
}

func healthOf(running *atomic.Pointer[host]) http.Handler {
	mux := http.NewServeMux()
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if h := running.Load(); h == nil || !h.member.Ready() {
			http.Error(w, "the node is not admitted to its cluster", http.StatusServiceUnavailable)
		} else {
			ok(w, r)
		}
	})
	return mux
}

// host is a node, and its membership.
type host struct {
	node   *node.Node
	member *member.Member
}

func startHost(ctx context.Context, o NodeOptions, runtimes *catalog.Catalog, gateways *gateway.Host) (*host, error) {
	working, err := runtimes.Working(ctx)
	if err != nil {
		return nil, err
	}
	h := &host{}
	if h.node, err = node.Open(ctx, o.Runtimes.Data, runtimes, gateways, o.Memory, o.Log); err != nil {
		return nil, err
	}
	h.node.SetCacheBudget(int64(cmp.Or(o.TemplateCacheMiB, node.DefaultCacheMiB)) << 20)
	if h.member, err = member.Start(member.Options{
		Data: o.Runtimes.Data, Node: h.node, Seeds: o.Seeds, CacheBytes: int64(o.CacheMiB) << 20, Log: o.Log,
		Description: store.NodeDescription{Name: cmp.Or(o.Name, hostName()), Labels: o.Labels, Version: version.String(), CPU: microvm.HostCPU(), Runtimes: working},
	}); err != nil {
		h.node.Close()
		return nil, err
	}
	return h, nil
}

func (h *host) stop(o NodeOptions) error {
	if o.DrainOnStop == 0 {
		o.Log.Info("stopping; sandboxes run on")
		return nil
	}
	o.Log.Info("stopping, once the sandboxes have moved")
	ctx, cancel := context.WithTimeout(h.member.Life(), o.DrainOnStop)
	defer cancel()
	return h.member.Drain(ctx)
}

func (h *host) close() {
	h.member.Close()
	h.node.Close()
}

// enrolLocally makes a data folder a node's without a token, for a process that has the cluster's database.
func enrolLocally(ctx context.Context, cluster *fleet.Cluster, data datadir.Dir, lifetime time.Duration) (id string, _ error) {
	return member.Enrol(data, func(id string, publicKey []byte) (uplink.Identity, error) {
		return cluster.Enrol(ctx, id, uplink.Joining{Name: hostName(), PublicKey: publicKey}, lifetime)
	})
}
