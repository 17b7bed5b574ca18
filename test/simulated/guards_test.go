package simulated

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// inOneCluster runs cases one after another. Each adds nodes of its own, and selects those.
func inOneCluster(t *testing.T, cases map[string]func(*testing.T, *cluster)) {
	t.Parallel()
	c := newCluster(t, testpg.Start(t), "--node-timeout", "10m")
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			own := *c
			own.t = t
			run(t, &own)
		})
	}
}

func on(n *fakeNode) apiv1.CreateSandboxRequest {
	return apiv1.CreateSandboxRequest{NodeSelector: map[string]string{node.NameLabel: n.Name}}
}

func wantForbidden(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, errs.Forbidden) {
		t.Errorf("%s: got %v, want a refusal", what, err)
	}
}

func TestNodeActsOnlyForItsOwn(t *testing.T) {
	inOneCluster(t, map[string]func(*testing.T, *cluster){
		"secrets": testSecrets, "bundles": testBundles, "news": testNews, "digests": testDigests,
		"routes": testRoutes, "removal": testRemoval, "nonsense": testNonsense,
	})
}

func testSecrets(t *testing.T, c *cluster) {
	owner, other := c.addNode(named("keeper")), c.addNode(named("curious"))
	for _, name := range []string{"named", "unnamed"} {
		_, err := c.SetSecret(t.Context(), name, apiv1.SetSecretRequest{Value: "value of " + name})
		check(t, err)
	}
	request := on(owner)
	request.NetworkPolicy = &apiv1.NetworkPolicy{
		Egress: apiv1.Egress{DefaultAction: apiv1.EgressDeny, Allow: []apiv1.Destination{{Domain: "api.test"}}},
		CredentialRules: []apiv1.CredentialRule{{
			Destination: apiv1.CredentialDestination{ExactHost: "api.test"}, Headers: []apiv1.HeaderBinding{{HeaderName: "X-Key", Secret: "named"}},
		}},
	}
	id := c.create(request).ID
	ask := func(n *fakeNode, sandbox, name string) (string, error) {
		return uplink.Secret.Do(t.Context(), n.sessionWith(c.newest()), uplink.SecretQuestion{Sandbox: sandbox, Name: name})
	}
	if value, err := ask(owner, id, "named"); value != "value of named" {
		t.Fatalf("the sandbox's own node got %q, %v", value, err)
	}
	_, err := ask(owner, id, "unnamed")
	wantForbidden(t, "one that the policy does not name", err)
	_, err = ask(other, id, "named")
	wantForbidden(t, "by another node's sandbox", err)
	_, err = ask(other, c.create(on(other)).ID, "named")
	wantForbidden(t, "by a sandbox with no policy", err)
	check(t, c.Delete(t.Context(), id))
	_, err = ask(owner, id, "named")
	wantForbidden(t, "by a deleted sandbox", err)
}

func testBundles(t *testing.T, c *cluster) {
	ordered, goOn := make(chan struct{}), make(chan struct{})
	from, request := c.addNode(inGroup(t, "sender")), forGroup(t)
	moved, bystander := c.create(request).ID, c.create(request).ID
	check(t, errors.Join(c.Suspend(t.Context(), moved), c.Suspend(t.Context(), bystander)))
	slow := inGroup(t, "receiver")
	slow.handlers = func(_ *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Receive.Handle(h, func(ctx context.Context, _ uplink.Order) (uplink.Result, error) {
			close(ordered)
			select {
			case <-goOn:
			case <-ctx.Done():
			}
			return uplink.Result{Status: node.Status{State: node.Suspended}}, nil
		})
	}
	to := c.addNode(slow)
	c.slant(from, full)
	refused := func(what string, n *fakeNode, sandbox, file string) {
		t.Helper()
		session, bundle := n.sessionWith(c.newest()), depot.Sandbox.Bundle(sandbox)
		wantForbidden(t, what, uplink.Fetch.Read(t.Context(), session, uplink.Wanted{Bundle: bundle, Name: file}, func(r io.Reader) error {
			_, err := r.Read(make([]byte, 1))
			return err
		}))
		if file == "memory" {
			_, err := uplink.List.Do(t.Context(), session, bundle)
			wantForbidden(t, what, err)
		}
	}
	refused("before the order", to, moved, "memory")
	woken := make(chan error, 1)
	go func() { woken <- c.Wake(t.Context(), moved, apiv1.WakeRequest{}) }()
	select {
	case <-ordered:
	case err := <-woken:
		t.Fatalf("the wake ended with no order to receive: %v", err)
	}
	check(t, download(t.Context(), to.sessionWith(c.newest()), depot.Sandbox.Bundle(moved)))
	refused("another bundle than the order's", to, bystander, "memory")
	refused("a file that the bundle lacks", to, moved, "../memory")
	refused("by another node's order", from, moved, "memory")
	close(goOn)
	check(t, <-woken)
	refused("after the order", to, moved, "memory")
}

func testNews(t *testing.T, c *cluster) {
	owner, other := c.addNode(named("witness")), c.addNode(named("gossip"))
	slandered, ended := c.create(on(owner)).ID, c.create(on(owner)).ID
	// So a replica that believed the other node would find that the sandbox has ended.
	owner.locked(func() { clear(owner.machines) })
	tell := func(n *fakeNode, id string) {
		decision := egress.Decision{Outcome: egress.Denied, Protocol: egress.DNS, Name: n.Name + ".test"}
		_, err := uplink.Tell.Do(t.Context(), n.sessionWith(c.newest()), uplink.News{Ended: []string{id}, Decisions: []uplink.Decision{{Sandbox: id, Decision: decision}}})
		check(t, err)
	}
	tell(other, slandered)
	tell(owner, ended)
	var hosts []string
	eventually(t, "the owner's news has arrived", func() bool {
		hosts = nil
		for record, err := range c.Audit(t.Context(), client.AuditFilter{Action: "network"}) {
			check(t, err)
			hosts = append(hosts, record.Details["host"])
		}
		return len(hosts) > 0 && c.sandbox(ended).State == apiv1.StateStopped
	})
	if state := c.sandbox(slandered).State; state != apiv1.StateRunning || !slices.Equal(hosts, []string{"witness.test"}) {
		t.Errorf("after another node's news the sandbox is %s, and the audit record has %v", state, hosts)
	}
}

func testDigests(t *testing.T, c *cluster) {
	forger := named("forger")
	forger.handlers = func(n *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Survey.Handle(h, func(ctx context.Context, _ uplink.Order) (store.Contents, error) {
			f, err := new(parcel.Surveyor).Describe(ctx, n.memoryFile, "memory")
			f.Digest = strings.Repeat("0", len(f.Digest))
			return store.Contents{Files: []parcel.File{f}, MemoryCPU: n.CPU}, err
		})
	}
	id := c.create(on(c.addNode(forger))).ID
	objects := func() []string {
		names, err := filepath.Glob(filepath.Join(c.dir, "bucket/objects/*"))
		check(t, err)
		return names
	}
	before := objects()
	// The second would succeed if the first had left the digest on record.
	for range 2 {
		if err := c.Suspend(t.Context(), id); err == nil || c.sandbox(id).State != apiv1.StateRunning {
			t.Fatalf("the suspend gave %v, and left the sandbox %s", err, c.sandbox(id).State)
		}
	}
	if after := objects(); len(before) == 0 || slices.ContainsFunc(after, func(name string) bool { return !slices.Contains(before, name) }) {
		t.Errorf("the bucket had %v, and has %v", before, after)
	}
}

func testRoutes(t *testing.T, c *cluster) {
	transport := &http.Transport{TLSClientConfig: c.addNode(named("caller")).config}
	defer transport.CloseIdleConnections()
	for _, envelope := range []string{"", `{"door":{"name":"api"},"client":"127.0.0.1:1"}`, `{"door":{"name":"local"}}`} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+c.newest().address+"/v1/host", nil)
		check(t, err)
		request.Header = http.Header{"Hutch-Relay": {envelope}, "Authorization": {"Bearer " + c.adminToken}}
		response, err := transport.RoundTrip(request)
		check(t, err)
		if check(t, response.Body.Close()); response.StatusCode != http.StatusForbidden {
			t.Errorf("with a node's certificate and the envelope %q, the API answers %s", envelope, response.Status)
		}
	}
}

func testRemoval(t *testing.T, c *cluster) {
	n, r := c.addNode(named("retired")), c.newest()
	session := n.sessionWith(r)
	check(t, r.admin.DeleteNode(t.Context(), n.id))
	eventually(t, "its session has ended", func() bool {
		_, err := uplink.Inventory.Do(t.Context(), session, uplink.InventoryQuestion{})
		return errors.Is(err, uplink.ErrBroken)
	})
	_, err := uplink.Dial(t.Context(), r.address, n.config)
	wantForbidden(t, "a new session", err)
	wantForbidden(t, "the replicas' addresses", uplink.Post(t.Context(), r.address, n.config, uplink.ReplicasPath, uplink.None{}, new([]string)))
}

func testNonsense(t *testing.T, c *cluster) {
	sound, unsound := c.addNode(inGroup(t, "sound")), []*fakeNode{c.addNode(inGroup(t, "unsound1")), c.addNode(inGroup(t, "unsound2"))}
	all := func(x int64) apiv1.Host {
		return apiv1.Host{CPUs: int(x), Waiting: int(x), Disk: apiv1.HostDisk{TotalBytes: x, FreeBytes: x}, Memory: apiv1.HostMemory{
			TotalBytes: x, BudgetBytes: x, CommittedBytes: x, AvailableBytes: x, PoolsBytes: x, PromisedBytes: x, PromiseLimitBytes: x,
		}}
	}
	for name, nonsense := range map[string]func(*uplink.Report){
		"the most":  func(r *uplink.Report) { r.Host = all(math.MaxInt64) },
		"the least": func(r *uplink.Report) { r.Host = all(math.MinInt64) },
		"minus one": func(r *uplink.Report) { r.Host = all(-1) },
		"a negative queue, and no room": func(r *uplink.Report) {
			r.Host.Waiting, r.Host.Memory.AvailableBytes = -1_000_000, 0
		},
		"room that wraps around": func(r *uplink.Report) { r.Host.Memory.AvailableBytes = math.MinInt64 },
		"many pools": func(r *uplink.Report) {
			r.Host.Pools, r.Host.Memory.AvailableBytes = make([]apiv1.HostPool, 2000), 0
		},
	} {
		for _, n := range unsound {
			c.slant(n, nonsense)
		}
		if got := c.create(forGroup(t)).Node; got != sound.Name {
			t.Errorf("with %s, a sandbox went to %s", name, got)
		}
		h, err := c.newest().admin.Host(t.Context())
		check(t, err)
		m := h.Memory
		if min(m.TotalBytes, m.BudgetBytes, m.AvailableBytes, m.PromiseLimitBytes, h.Disk.TotalBytes, h.Disk.FreeBytes) < 500*gib ||
			min(m.CommittedBytes, m.PoolsBytes, m.PromisedBytes) < 0 || h.CPUs < 64 || h.Waiting < 0 || len(h.Pools) > 200 {
			t.Errorf("with %s, the host has %d CPUs, %d waiting, %d pools, %+v, %+v", name, h.CPUs, h.Waiting, len(h.Pools), m, h.Disk)
		}
	}
}
