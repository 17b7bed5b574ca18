package fleet

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// permitLifetime is S3's most. A node asks for a new one long before.
const permitLifetime = 7 * 24 * time.Hour

// maxInventories are answered at once. They can wait, which beats cannot.
const maxInventories = 2

var errNotItsOwn = errs.New(errs.Forbidden, "that is not for a sandbox of this node's")

// link is a session with a node. Whatever the node asks, it is answered only about what is its own.
type link struct {
	*uplink.Session
	fleet *Fleet
	node  string
	// silence closes the session.
	silence *time.Timer
	// grants counts the orders under way that need each bundle. Fleet.mu guards it.
	grants map[string]int
}

// ServeHTTP is for the cluster listener's requests that are not another replica's.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, isNode := pki.NodeOf(r.TLS)
	var err error = errs.New(errs.Unauthorized, "this address is for a cluster's nodes and replicas")
	if isNode {
		_, err = f.readMember(r.Context(), id)
	}
	switch {
	case r.URL.Path == uplink.JoinPath:
		uplink.Answer(w, r, func(j uplink.Joining) (any, error) { return f.join(r.Context(), j) })
	case err != nil:
		uplink.Refuse(w, err)
	case r.URL.Path == uplink.LinkPath:
		if session, err := uplink.Accept(w, r); err == nil {
			f.serve(&link{Session: session, fleet: f, node: id, grants: map[string]int{}})
		}
	case r.URL.Path == uplink.ReplicasPath:
		uplink.Answer(w, r, func(uplink.None) (any, error) { return f.replicaAddresses(), nil })
	default:
		uplink.Refuse(w, errs.New(errs.NotFound, "there is no such route"))
	}
}

func (f *Fleet) join(ctx context.Context, j uplink.Joining) (uplink.Identity, error) {
	if err := f.checkToken(j.Secret); err != nil {
		return uplink.Identity{}, err
	}
	identity, err := f.Enrol(ctx, "", j, f.CertificateLifetime)
	if err == nil {
		f.Log.Info("a node has joined", "node", identity.ID, "name", identity.Name)
		f.record("node.join", identity.ID, identity.Name)
	}
	return identity, err
}

func (f *Fleet) replicaAddresses() (addresses []string) {
	for _, p := range f.Replica.Peers() {
		addresses = append(addresses, p.Address)
	}
	return addresses
}

func (f *Fleet) serve(l *link) {
	l.silence = time.AfterFunc(f.lease(), l.Close)
	defer l.silence.Stop()
	f.mu.Lock()
	m := f.member(l.node)
	if m.link != nil {
		f.spawn(m.link.Close)
	}
	f.alter(m, func() { m.link, m.report = l, uplink.Report{} })
	f.mu.Unlock()

	h := uplink.Handlers{}
	uplink.Admit.Handle(h, l.admit)
	uplink.Beat.Handle(h, l.confirm)
	uplink.Inventory.Handle(h, l.inventory)
	uplink.Permit.Handle(h, l.permit)
	uplink.Leave.Handle(h, l.leave)
	uplink.Tell.Handle(h, l.hear)
	uplink.Secret.Handle(h, l.secret)
	uplink.List.Handle(h, l.list)
	uplink.Fetch.Handle(h, l.fetch)
	uplink.Renew.Handle(h, func(_ context.Context, publicKey []byte) (string, error) {
		return f.Authority.IssueToNode(l.node, publicKey, f.CertificateLifetime)
	})
	go l.Serve(f.life, h)
	<-l.Done()

	f.mu.Lock()
	defer f.mu.Unlock()
	if m.link == l {
		f.alter(m, func() { m.link = nil })
	}
}

func (l *link) admit(ctx context.Context, d store.NodeDescription) (uplink.Admission, error) {
	f := l.fleet
	if err := errors.Join(node.CheckLabels("--node-label", d.Labels), node.CheckLabels("--node-name", map[string]string{node.NameLabel: d.Name})); err != nil {
		return uplink.Admission{}, err
	}
	record, wasLost, err := f.store.AdmitNode(ctx, l.node, d)
	if err != nil {
		return uplink.Admission{}, err
	}
	f.Log.Info("a node was admitted", "node", l.node, "name", d.Name, "epoch", record.Epoch, "was_lost", wasLost)
	if wasLost {
		f.record("node.return", l.node, d.Name)
	}
	admission := uplink.Admission{Epoch: record.Epoch, Lease: f.lease(), WasLost: wasLost, GatewayAuthority: f.gatewayAuthority}
	if f.Replica.Alone {
		admission.Lease = 0
	}
	return admission, nil
}

func (l *link) confirm(ctx context.Context, report uplink.Report) (uplink.Confirmation, error) {
	f := l.fleet
	l.silence.Reset(f.lease())
	c := uplink.Confirmation{Next: f.reportInterval(), Replicas: f.replicaAddresses()}
	f.mu.Lock()
	m := f.member(l.node)
	isNews := report.Epoch > m.Epoch
	f.mu.Unlock()
	if isNews {
		_, _ = f.readMember(ctx, l.node) // if that fails, it cannot tell
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	c.Age, c.Admitted = time.Since(m.knownAt), report.Epoch == m.Epoch && m.Standing == store.Admitted && report.Epoch != 0
	c.Dismissed = !c.Admitted && (report.Epoch <= m.Epoch || m.removed)
	if c.Admitted {
		m.heardAt = time.Now()
	}
	if m.link == l {
		f.alter(m, func() { m.report, m.startsSinceReport = bounded(report), 0 })
	}
	return c, nil
}

func (l *link) inventory(ctx context.Context, q uplink.InventoryQuestion) (uplink.Holdings, error) {
	select {
	case l.fleet.inventories <- struct{}{}:
		defer func() { <-l.fleet.inventories }()
	case <-ctx.Done():
		return uplink.Holdings{}, context.Cause(ctx)
	}
	records := l.fleet.store
	h := uplink.Holdings{Sandboxes: map[string]uplink.Holding{}, Snapshots: map[string]bool{}}
	read := records.SandboxesOn
	if q.Brief {
		read = records.SandboxIDsOn
	}
	sandboxes, err := read(ctx, l.node)
	for _, s := range sandboxes {
		holding := uplink.Holding{
			Record: node.Record{Runtime: s.Runtime, Size: s.Size, Policy: s.Policy()}, TemplateDigest: s.TemplateDigest, Lost: s.State == store.Failed,
			Saved: s.Holds == store.HoldsSame,
		}
		for _, v := range s.Volumes {
			holding.Volumes = append(holding.Volumes, v.ID)
		}
		h.Sandboxes[s.ID] = holding
	}
	// In this order, since a snapshot has a bundle before it ceases to be only there.
	only, onlyErr := records.SnapshotsOnlyOn(ctx, l.node)
	for _, id := range only {
		h.Snapshots[id] = true
	}
	for _, id := range q.Snapshots {
		if _, bundleErr := records.Bundle(ctx, depot.Snapshot.Bundle(id)); bundleErr == nil {
			h.Snapshots[id] = slices.Contains(only, id)
		} else if !errors.Is(bundleErr, errs.NotFound) {
			return h, bundleErr
		}
	}
	return h, errors.Join(err, onlyErr)
}

// permit reads the record once the object is there, so that whoever finds the node lost deletes that afterwards.
func (l *link) permit(ctx context.Context, q uplink.PermitQuestion) (string, error) {
	f, key := l.fleet, permitKey(l.node)
	url, err := f.bucket.Link(ctx, key, permitLifetime)
	if err != nil || url == "" {
		return "", err
	} else if !q.Anew {
		if has, err := f.bucket.Has(ctx, key); !has {
			return "", err
		}
		return url, nil
	} else if err := f.bucket.Put(ctx, key, strings.NewReader("The node may run its sandboxes.\n")); err != nil {
		return "", err
	}
	if record, err := f.readMember(ctx, l.node); err != nil || record.Epoch != q.Epoch || record.Standing != store.Admitted {
		return "", errors.Join(err, uplink.ErrNotAdmitted)
	}
	return url, nil
}

func (l *link) leave(ctx context.Context, _ uplink.None) (int, error) {
	if err := l.fleet.setDrain(ctx, l.node, store.DrainByItself); err != nil {
		return 0, err
	}
	return l.fleet.store.CountOn(ctx, l.node)
}

func (l *link) hear(_ context.Context, news uplink.News) (uplink.None, error) {
	f := l.fleet
	f.mu.Lock()
	own := f.member(l.node).spots
	ended := slices.DeleteFunc(news.Ended, func(id string) bool { return own[id] == nil })
	decisions := slices.DeleteFunc(news.Decisions, func(d uplink.Decision) bool { return own[d.Sandbox] == nil })
	for _, id := range ended {
		own[id].status = nil
		own[id].endings++
	}
	surplus := slices.DeleteFunc(news.Surplus, func(id string) bool { return own[id] == nil || own[id].Holds != store.HoldsSame })
	for _, id := range surplus {
		own[id].surplus = true
	}
	f.announce(append(ended, surplus...))
	f.mu.Unlock()
	for _, d := range decisions {
		f.observe(d.Sandbox, d.Decision)
	}
	return uplink.None{}, nil
}

func (l *link) secret(ctx context.Context, q uplink.SecretQuestion) (string, error) {
	f := l.fleet
	placement, err := f.store.Placement(ctx, q.Sandbox)
	sandbox, sandboxErr := f.store.Sandbox(ctx, q.Sandbox)
	if err = errors.Join(err, sandboxErr); err != nil && !errors.Is(err, errs.NotFound) {
		return "", err
	} else if err != nil || placement.NodeID != l.node || !sandbox.Policy().Uses(q.Name) {
		return "", errNotItsOwn
	}
	return f.secret(ctx, q.Sandbox, q.Name)
}

// grant lets the node read some bundles, until revoke.
func (l *link) grant(bundles []string) (revoke func()) {
	count := func(sign int) {
		l.fleet.mu.Lock()
		defer l.fleet.mu.Unlock()
		for _, name := range bundles {
			if l.grants[name] += sign; l.grants[name] == 0 {
				delete(l.grants, name)
			}
		}
	}
	count(+1)
	return func() { count(-1) }
}

func (l *link) granted(ctx context.Context, name string) (store.Bundle, error) {
	f := l.fleet
	f.mu.Lock()
	granted := l.grants[name] > 0
	f.mu.Unlock()
	if !granted {
		return store.Bundle{}, errNotItsOwn
	}
	bundle, err := f.store.Bundle(ctx, name)
	// A build's steps have no name, and so have not been sent.
	if digest, isLayer := strings.CutPrefix(name, depot.Layer.Bundle("")); isLayer && errors.Is(err, errs.NotFound) {
		if err = f.templates.PublishLayer(ctx, digest); err == nil {
			return f.store.Bundle(ctx, name)
		}
	}
	return bundle, err
}

func (l *link) list(ctx context.Context, name string) (uplink.Listing, error) {
	bundle, err := l.granted(store.Patient(ctx), name)
	if err != nil {
		return uplink.Listing{}, err
	}
	programs, err := l.fleet.store.Documents(clusterFolder).List(programsFolder)
	return uplink.Listing{Contents: bundle.Contents, Programs: programs}, err
}

func (l *link) fetch(ctx context.Context, wanted uplink.Wanted, to io.Writer) error {
	ctx = store.Patient(ctx)
	bundle, err := l.granted(ctx, wanted.Bundle)
	at := slices.IndexFunc(bundle.Files, func(f parcel.File) bool { return f.Name == wanted.Name })
	if err != nil {
		return err
	} else if at < 0 {
		return errNotItsOwn
	}
	return l.fleet.Depot.Fetch(ctx, to, bundle.Files[at])
}
