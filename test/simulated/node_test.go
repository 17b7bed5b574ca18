package simulated

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	gib = 1 << 30
	// As a real node's.
	redialPause, askTimeout, inventoryLeases = 500 * time.Millisecond, 20 * time.Second, 2
)

var (
	gVisor      = runtime.Kind{Name: "gvisor", Isolation: runtime.IsolationAppKernel}
	firecracker = runtime.Kind{Name: "firecracker", Isolation: runtime.IsolationVM}
)

// traits are how a node differs from the usual. Only the name is required.
type traits struct {
	store.NodeDescription
	// handlers may change those of each session.
	handlers func(*fakeNode, uplink.Handlers, *uplink.Session)
}

// fakeNode keeps a session with each replica, and reports and takes inventories as often as a real node.
type fakeNode struct {
	traits
	uplink.Admission
	id     string
	config *tls.Config
	// memoryFile stands for all that a sandbox has saved.
	memoryFile string

	life    context.Context
	working sync.WaitGroup
	// asked counts the questions for a status, and inventories those that were answered.
	asked, inventories atomic.Int64

	mu       sync.Mutex
	sessions map[string]*uplink.Session // by address, and nil until it has reported
	machines map[string]node.Status
	orders   map[uplink.Call[uplink.Order, uplink.Result]]int
	slant    func(*uplink.Report)
	// confirmedAt is as for a real node, which would have paused its sandboxes if longestDoubt had passed the lease.
	confirmedAt  time.Time
	longestDoubt time.Duration
}

func named(name string) traits { return traits{NodeDescription: store.NodeDescription{Name: name}} }

// addNode returns once the newest replica may place sandboxes there.
func (c *cluster) addNode(traits traits) *fakeNode {
	t, address := c.t, c.newest().address
	t.Helper()
	if traits.CPU = cmp.Or(traits.CPU, "usual"); traits.Runtimes == nil {
		traits.Runtimes = []runtime.Kind{gVisor}
	}
	n := &fakeNode{
		traits: traits, memoryFile: filepath.Join(c.dir, "memory"), life: t.Context(), slant: func(*uplink.Report) {},
		sessions: map[string]*uplink.Session{}, machines: map[string]node.Status{}, orders: map[uplink.Call[uplink.Order, uplink.Result]]int{},
	}
	t.Cleanup(n.working.Wait)
	key, private, err := pki.NewKey()
	check(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	check(t, err)
	var identity uplink.Identity
	joining := uplink.Joining{Secret: c.joinToken.Secret, Name: n.Name, PublicKey: public}
	check(t, uplink.Post(n.life, address, pki.JoiningTLS(c.joinToken.Pin), uplink.JoinPath, joining, &identity))
	certificate, err := tls.X509KeyPair([]byte(identity.Certificate), []byte(private))
	check(t, err)
	n.id, n.config = identity.ID, pki.NodeTLS(identity.Authority, certificate)

	session, err := n.dial(address)
	check(t, err)
	n.confirmedAt = time.Now()
	n.Admission, err = uplink.Admit.Do(n.life, session, n.NodeDescription)
	check(t, err)
	n.sessions[address] = session
	next, err := n.report(session)
	check(t, err)
	n.working.Go(func() {
		// Real nodes do not all start within a moment.
		n.sleep(rand.N(next))
		n.keepReporting(address, session)
	})
	n.working.Go(n.keepTakingInventory)
	return n
}

func (n *fakeNode) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-n.life.Done():
	}
	return n.life.Err() == nil
}

func (n *fakeNode) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *fakeNode) dial(address string) (*uplink.Session, error) {
	session, err := uplink.Dial(n.life, address, n.config)
	if err == nil {
		n.working.Go(func() { session.Serve(n.life, n.handlersFor(session)) })
	}
	return session, err
}

func (n *fakeNode) sessionWith(r *replica) (session *uplink.Session) {
	n.locked(func() { session = n.sessions[r.address] })
	return session
}

// keepReporting takes a nil session if there is none yet. It gives up on a replica that has died.
func (n *fakeNode) keepReporting(address string, session *uplink.Session) {
	for pause := time.Duration(0); n.sleep(pause); {
		var err error
		if session == nil {
			session, err = n.dial(address)
		}
		if errors.Is(err, syscall.ECONNREFUSED) {
			return
		} else if err == nil {
			if pause, err = n.report(session); err != nil {
				session.Close()
			}
		}
		if err != nil {
			session, pause = nil, redialPause
		}
		n.locked(func() { n.sessions[address] = session })
	}
}

func (n *fakeNode) currentReport() uplink.Report {
	n.mu.Lock()
	defer n.mu.Unlock()
	held := int64(len(n.machines))
	report := uplink.Report{Epoch: n.Epoch, Ready: true, Templates: []string{"0123456789abcdef"}, Host: apiv1.Host{
		CPUs: 64, Disk: apiv1.HostDisk{TotalBytes: 2000 * gib, FreeBytes: 1000 * gib},
		Pools: []apiv1.HostPool{{Template: template, Runtime: gVisor.Name, Ready: 1, Wanted: 1}},
		Memory: apiv1.HostMemory{
			TotalBytes: 520 * gib, BudgetBytes: 512 * gib, CommittedBytes: held * gib / 4, AvailableBytes: 512*gib - held*gib/4,
			PromisedBytes: held * gib, PromiseLimitBytes: 2048 * gib,
		},
	}}
	n.slant(&report)
	return report
}

func (n *fakeNode) report(session *uplink.Session) (next time.Duration, _ error) {
	sentAt := time.Now()
	c, err := uplink.Beat.Do(n.life, session, n.currentReport())
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.longestDoubt = max(n.longestDoubt, time.Since(n.confirmedAt)); c.Admitted && sentAt.Add(-c.Age).After(n.confirmedAt) {
		n.confirmedAt = sentAt.Add(-c.Age)
	}
	for _, address := range c.Replicas {
		if _, known := n.sessions[address]; !known {
			n.sessions[address] = nil
			n.working.Go(func() { n.keepReporting(address, nil) })
		}
	}
	return c.Next, err
}

func (n *fakeNode) keepTakingInventory() {
	interval := inventoryLeases * n.Lease
	for wait := rand.N(interval); n.sleep(wait); wait = interval {
		var session *uplink.Session
		n.locked(func() {
			for _, s := range n.sessions {
				session = cmp.Or(session, s)
			}
		})
		if session != nil {
			ctx, cancel := context.WithTimeout(n.life, askTimeout)
			if _, err := uplink.Inventory.Do(ctx, session, uplink.InventoryQuestion{Brief: true}); err == nil {
				n.inventories.Add(1)
			}
			cancel()
		}
	}
}

func (n *fakeNode) handlersFor(session *uplink.Session) uplink.Handlers {
	h := uplink.Handlers{}
	for call, state := range map[uplink.Call[uplink.Order, uplink.Result]]node.State{
		uplink.Create: node.Running, uplink.Wake: node.Running, uplink.Pause: node.Paused, uplink.Suspend: node.Suspended, uplink.Stop: node.Stopped,
	} {
		n.obey(h, call, func(id string) { n.machines[id] = node.Status{State: state} })
	}
	for _, call := range []uplink.Call[uplink.Order, uplink.Result]{uplink.Snapshot, uplink.FormatVolume, uplink.ReceiveVolumes} {
		n.obey(h, call, func(string) {})
	}
	n.obey(h, uplink.Delete, func(id string) { delete(n.machines, id) })
	n.obey(h, uplink.Remove, func(id string) { delete(n.machines, id) })
	n.obey(h, uplink.Status, func(string) { n.asked.Add(1) })
	uplink.AwaitRoom.Handle(h, func(ctx context.Context, _ uplink.Order, w io.Writer) error {
		_, err := w.Write([]byte{1})
		<-ctx.Done()
		return err
	})
	uplink.Survey.Handle(h, n.survey)
	uplink.Send.Handle(h, func(ctx context.Context, _ uplink.Order, w io.Writer) error { return parcel.Pack(ctx, w, n.memoryFile) })
	uplink.Receive.Handle(h, func(ctx context.Context, o uplink.Order) (uplink.Result, error) {
		return uplink.Result{Status: node.Status{State: node.Suspended}}, download(ctx, session, depot.Sandbox.Bundle(o.Sandbox))
	})
	uplink.Observe.Handle(h, func(context.Context, uplink.Order) (uplink.Traffic, error) { return uplink.Traffic{}, nil })
	if n.handlers != nil {
		n.handlers(n, h, session)
	}
	return h
}

func (n *fakeNode) survey(ctx context.Context, _ uplink.Order) (store.Contents, error) {
	f, err := new(parcel.Surveyor).Describe(ctx, n.memoryFile, "memory")
	return store.Contents{Files: []parcel.File{f}, MemoryCPU: n.CPU}, err
}

// obey calls change under the lock.
func (n *fakeNode) obey(h uplink.Handlers, call uplink.Call[uplink.Order, uplink.Result], change func(sandbox string)) {
	call.Handle(h, func(_ context.Context, o uplink.Order) (uplink.Result, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.orders[call]++
		change(o.Sandbox)
		return uplink.Result{Status: cmp.Or(n.machines[o.Sandbox], node.Status{State: node.Stopped})}, nil
	})
}

func download(ctx context.Context, session *uplink.Session, bundle string) error {
	listing, err := uplink.List.Do(ctx, session, bundle)
	if err != nil {
		return err
	}
	f := listing.Files[0]
	return uplink.Fetch.Read(ctx, session, uplink.Wanted{Bundle: bundle, Name: f.Name}, func(r io.Reader) error { return parcel.Copy(io.Discard, r, f.Content) })
}
