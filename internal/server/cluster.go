package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/api"
	"github.com/hutch-sandbox/hutch/internal/blob"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/relay"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/steward"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	minNodeTimeout, minCertificateLifetime = 3 * time.Second, 4 * time.Second
	publishPause                           = 10 * time.Second
)

// Blobs says where templates and snapshots are kept, if not in the data folder.
type Blobs struct{ URL, CredentialsFile, KeyFile string }

// Cluster has a server's settings as a replica. With a bucket and no Listen, it is the only one, and its own only node.
type Cluster struct {
	Blobs
	Listen, Address                  string
	NodeTimeout, CertificateLifetime time.Duration
	// CacheMiB is that node's.
	CacheMiB uint32
}

func (o Options) runsSandboxes() bool { return o.Cluster.Listen == "" }

func (o Options) checkCluster() error {
	switch c := o.Cluster; {
	case c.URL == "" && c.CredentialsFile+c.KeyFile != "":
		return errs.New(errs.Invalid, "--blobs-key and --blobs-credentials need --blobs")
	case c.Listen == "" && c.Address != "":
		return errs.Field("--cluster-address", "needs --cluster-listen")
	case c.Listen != "" && (c.URL == "" || o.Database == ""):
		return errs.Field("--cluster-listen", "needs --database and --blobs")
	case c.Listen != "" && o.OnDemand:
		return errs.New(errs.Invalid, "no server runs here, and a cluster's replica is not started on demand: give --url, or start `hutch serve`")
	case c.Listen != "" && !fsutil.Exists(cmp.Or(o.SecretsKey, o.Runtimes.Data.SecretsKey())):
		return errs.Field("--secrets-key", "must be a file that all replicas have: make it with `openssl rand -hex 32`, or take a moved machine's secrets.key")
	case c.URL != "" && c.NodeTimeout < minNodeTimeout:
		return errs.Field("--node-timeout", "must be at least %s", minNodeTimeout)
	case c.URL != "" && c.CertificateLifetime < minCertificateLifetime:
		return errs.Field("--node-certificate-lifetime", "must be at least %s", minCertificateLifetime)
	default:
		return nil
	}
}

func (b Blobs) open(f fleet.Foundation) (_ fleet.Foundation, err error) {
	if f.Bucket, err = blob.Open(b.URL, b.CredentialsFile); err == nil {
		f.BlobsKey, err = depot.ReadKey(b.KeyFile)
	}
	return f, err
}

// listen returns the listener, and the address that others reach it at.
func (c Cluster) listen() (net.Listener, string, error) {
	listener, err := net.Listen("tcp", cmp.Or(c.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, "", errs.Field("--cluster-listen", "%v", err)
	}
	address := cmp.Or(c.Address, listener.Addr().String())
	if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || net.ParseIP(host).IsUnspecified() {
		_ = listener.Close() // nobody has used it
		return nil, "", errs.Field("--cluster-address", "must be the HOST:PORT at which nodes and other replicas reach this one")
	}
	return listener, address, nil
}

// replica is what a server with a bucket has in place of a node.
type replica struct {
	*fleet.Fleet
	relay    *relay.Relay
	listener net.Listener
	https    *http.Server
	// own is nil unless it runs sandboxes too.
	own *host

	stopChores context.CancelFunc
	chores     sync.WaitGroup
}

func (s *server) openReplica(ctx context.Context, records *store.Store, runtimes *catalog.Catalog, gateways *gateway.Host) (err error) {
	foundation, err := s.Cluster.open(fleet.Foundation{Store: records, Vault: s.Control.Vault, Data: s.Runtimes.Data})
	if err != nil {
		return err
	}
	founded, err := fleet.Exists(records)
	cluster, openErr := fleet.OpenCluster(ctx, foundation)
	if err = cmp.Or(err, openErr); err != nil {
		return err
	}
	listener, address, err := s.Cluster.listen()
	if err != nil {
		return err
	}
	r, o := &replica{listener: listener}, fleet.Options{
		Cluster: cluster, Runtimes: runtimes, Gateways: gateways, Audit: s.Control.Audit, Log: s.Log,
		NodeTimeout: s.Cluster.NodeTimeout, CertificateLifetime: s.Cluster.CertificateLifetime,
	}
	o.Replica, err = steward.Enlist(ctx, records, steward.Options{Address: address, Timeout: fleet.ReplicaTimeout(o.NodeTimeout), Alone: s.runsSandboxes(), Log: s.Log})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	if runsc := filepath.Join(filepath.Dir(s.Runtimes.Agent), gvisor.Program); fsutil.Exists(runsc) {
		err = cluster.Vouch(ctx, runsc)
	}
	if err == nil {
		r.Fleet, err = fleet.Open(ctx, o)
	}
	if err != nil {
		o.Replica.Close()
		return errors.Join(err, listener.Close())
	}
	r.relay, s.replica = relay.New(o.Replica, cluster.Authority.ReplicaTLS()), r
	r.publishFolder(ctx, !founded)
	s.control = control.OpenReplica(records, r.Fleet, s.Control, s.Log)
	return nil
}

// publishFolder sends the templates of `hutch setup`, or for a new cluster all that the folder has. It goes on trying if the bucket is down.
func (r *replica) publishFolder(ctx context.Context, all bool) {
	publish := func(ctx context.Context) bool {
		err := r.PublishFolder(ctx, func(owner, name string) bool { return all || owner == "" && control.IsSharedTemplate(name) })
		if err != nil && ctx.Err() == nil {
			r.Log.Warn("cannot send the data folder's templates to the bucket, and will try again", "error", err)
		}
		return err == nil
	}
	published := publish(ctx)
	ctx, r.stopChores = context.WithCancel(context.Background())
	r.chores.Go(func() {
		for !published {
			select {
			case <-ctx.Done():
				return
			case <-time.After(publishPause):
				published = publish(ctx)
			}
		}
	})
}

// serveCluster answers nodes and other replicas, and returns once the server's own node, if it has one, takes sandboxes.
func (s *server) serveCluster(ctx context.Context, endpoints []*endpoint, runtimes *catalog.Catalog, gateways *gateway.Host) (err error) {
	r := s.replica
	passedOn := s.activity.track(relay.Receive(func(door relay.Door) http.Handler { return s.frontOf(standIn(door, endpoints)) }))
	r.https = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if pki.IsReplica(request.TLS) {
				passedOn.ServeHTTP(w, request)
			} else {
				r.ServeHTTP(w, request)
			}
		}),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAliveLimit, MaxHeaderBytes: 2 * maxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return s.requests },
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug), // a probe of the port is no news
	}
	go r.https.Serve(tls.NewListener(r.listener, r.Authority.ReplicaTLS())) //nolint:errcheck // it ends when it is closed
	s.Log.Info("listening", "for", "nodes and replicas", "address", r.Replica.Address)
	if !s.runsSandboxes() {
		return nil
	}
	o := NodeOptions{Runtimes: s.Runtimes, Memory: s.Memory, TemplateCacheMiB: s.Control.Templates.CacheMiB, CacheMiB: s.Cluster.CacheMiB, Log: s.Log}
	o.Seeds = []string{r.Replica.Address}
	if own, err := enrolLocally(ctx, r.Cluster, o.Runtimes.Data, s.Cluster.CertificateLifetime); err != nil {
		return err
	} else if err := r.LoseAllBut(ctx, own); err != nil {
		return err
	} else if r.own, err = startHost(ctx, o, runtimes, gateways); err != nil {
		return err
	}
	return r.own.member.AwaitReady(ctx)
}

// The names of doors between replicas, besides those that count requests.
const doorLocal, doorStreams = "local", "streams"

func (e *endpoint) relayDoor() relay.Door {
	switch {
	case e.consoleBase != nil:
		return relay.Door{Name: doorConsole, Base: e.consoleBase.String()}
	case e.previewBase != nil:
		return relay.Door{Name: doorPreview, Base: e.previewBase.String()}
	case e.local:
		return relay.Door{Name: doorLocal}
	case e.planes == api.Streams:
		return relay.Door{Name: doorStreams}
	default:
		return relay.Door{Name: doorAPI}
	}
}

// standIn is the endpoint for a request that came in at another replica.
func standIn(door relay.Door, own []*endpoint) *endpoint {
	e := &endpoint{planes: api.Management | api.Streams}
	base, _ := url.Parse(door.Base) // another replica made it
	switch door.Name {
	case doorConsole:
		e.door, e.consoleBase = doorConsole, base
	case doorPreview:
		e.door, e.previewBase = doorPreview, base
	case doorStreams:
		e.planes = api.Streams
	case doorAPI:
		return own[0]
	}
	return e
}

// close comes once control has, and leaves the projects to the other replicas.
func (r *replica) close() {
	r.stopChores()
	r.chores.Wait()
	if r.own != nil {
		r.own.close()
	}
	r.Close()
	r.Replica.Close()
}
