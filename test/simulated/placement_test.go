package simulated

import (
	"errors"
	"path"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// inGroup is for a node that forGroup selects in the same test.
func inGroup(t *testing.T, name string) traits {
	traits := named(name)
	traits.Labels = forGroup(t).NodeSelector
	return traits
}

func forGroup(t *testing.T) apiv1.CreateSandboxRequest {
	return apiv1.CreateSandboxRequest{Runtime: gVisor.Name, NodeSelector: map[string]string{"group": path.Base(t.Name())}}
}

// slant changes all of a node's reports, and sends one.
func (c *cluster) slant(n *fakeNode, change func(*uplink.Report)) {
	c.t.Helper()
	n.locked(func() { n.slant = change })
	_, err := n.report(n.sessionWith(c.newest()))
	check(c.t, err)
}

func full(r *uplink.Report) { r.Host.Memory.AvailableBytes = 0 }

// wantOn makes several, since chance decides between equals.
func (c *cluster) wantOn(n *fakeNode, why string, r apiv1.CreateSandboxRequest) {
	c.t.Helper()
	for range 5 {
		if got := c.create(r).Node; got != n.Name {
			c.t.Fatalf("%s: a sandbox went to %s, want %s", why, got, n.Name)
		}
	}
}

func wantError(t testing.TB, err error, code apiv1.ErrorCode, reason, words string) {
	t.Helper()
	if e, is := errors.AsType[*apiv1.Error](err); !is || e.Code != code || e.Detail("reason") != reason || !strings.Contains(e.Message, words) {
		t.Errorf("got %#v, want %s, %s and %q", err, code, reason, words)
	}
}

func (c *cluster) wantRefusal(r apiv1.CreateSandboxRequest, reason, words string) {
	c.t.Helper()
	r.Template = template
	_, err := c.Create(c.t.Context(), r)
	wantError(c.t, err, apiv1.CodeFailedPrecondition, reason, words)
}

func TestPlacement(t *testing.T) {
	inOneCluster(t, map[string]func(*testing.T, *cluster){
		"labels": testLabels, "runtimes": testRuntimes, "processors": testProcessors, "memory": testMemory, "templates": testTemplates,
		"inventories": testInventories, "saving": testSavingATemplate,
	})
}

// A node destroys whatever either kind lacks.
func testInventories(t *testing.T, c *cluster) {
	n := c.addNode(named("keeper"))
	running, saved := c.create(on(n)), c.create(on(n))
	c.create(on(c.addNode(named("neighbour"))))
	check(t, c.Suspend(t.Context(), saved.ID))
	for brief, digest := range map[bool]string{true: "", false: running.TemplateDigest} {
		h, err := uplink.Inventory.Do(t.Context(), n.sessionWith(c.newest()), uplink.InventoryQuestion{Brief: brief})
		check(t, err)
		if got, listed := h.Sandboxes[running.ID]; len(h.Sandboxes) != 2 || !listed || got.Saved || got.TemplateDigest != digest || !h.Sandboxes[saved.ID].Saved {
			t.Errorf("with brief %t, the node is to keep %+v", brief, h.Sandboxes)
		}
	}
}

func testSavingATemplate(t *testing.T, c *cluster) {
	n := c.addNode(named("trusted"))
	c.addNode(named("bystander"))
	snapshot, err := c.CreateSnapshot(t.Context(), c.create(on(n)).ID, apiv1.CreateSnapshotRequest{})
	check(t, err)
	check(t, c.Delete(t.Context(), snapshot.SandboxID))
	c.slant(n, func(r *uplink.Report) { r.Host.Memory.BudgetBytes = 1 })
	_, err = c.SaveTemplate(t.Context(), snapshot.ID, apiv1.SaveTemplateRequest{Name: "saved"})
	wantError(t, err, apiv1.CodeFailedPrecondition, "no_node", "lack the labels")
}

func testLabels(t *testing.T, c *cluster) {
	c.addNode(inGroup(t, "plain"))
	special, request := inGroup(t, "special"), forGroup(t)
	special.Labels["disk"], request.NodeSelector["disk"] = "fast", "fast"
	n := c.addNode(special)
	c.slant(n, full)
	c.wantOn(n, "it alone has both labels", request)
	request.NodeSelector["disk"] = "slow"
	c.wantRefusal(request, "no_node", "lack the labels")
}

func testRuntimes(t *testing.T, c *cluster) {
	withVMs := inGroup(t, "metal")
	withVMs.Runtimes = []runtime.Kind{firecracker}
	plain, metal, request := c.addNode(inGroup(t, "virtual")), c.addNode(withVMs), forGroup(t)
	c.wantOn(plain, "it alone has gVisor", request)
	request.Runtime, request.RequireIsolation = "", string(runtime.IsolationVM)
	c.wantOn(metal, "it alone has VMs", request)
	c.wantOn(plain, "its runtime is the best among the selected", on(plain))
	request.NodeSelector = on(plain).NodeSelector
	c.wantRefusal(request, "no_node", "1 lack the runtime")
	c.wantRefusal(apiv1.CreateSandboxRequest{Runtime: "qemu"}, "runtime_unavailable", "no node has the runtime qemu")
}

func testProcessors(t *testing.T, c *cluster) {
	origin := c.addNode(inGroup(t, "origin"))
	id := c.create(forGroup(t)).ID
	check(t, c.Suspend(t.Context(), id))
	different := inGroup(t, "stranger")
	different.CPU = "unusual"
	c.addNode(different)
	twin := c.addNode(inGroup(t, "twin"))
	wakeOn := func(n *fakeNode, why string) {
		t.Helper()
		if check(t, c.Wake(t.Context(), id, apiv1.WakeRequest{})); c.sandbox(id).Node != n.Name {
			t.Fatalf("%s: it woke on %s, want %s", why, c.sandbox(id).Node, n.Name)
		}
		check(t, c.Suspend(t.Context(), id))
	}
	c.slant(origin, func(r *uplink.Report) { r.Host.Memory.AvailableBytes = 400 * gib })
	wakeOn(origin, "it has the files")
	c.slant(origin, full)
	c.slant(twin, func(r *uplink.Report) { r.Host.Memory.AvailableBytes = 100 * gib })
	wakeOn(twin, "it alone has room and the same processor")
	for _, n := range []*fakeNode{origin, twin} {
		c.slant(n, func(r *uplink.Report) { r.Host.Memory.BudgetBytes = gib / 2 })
	}
	wantError(t, c.Wake(t.Context(), id, apiv1.WakeRequest{}), apiv1.CodeFailedPrecondition, "no_node", "1 have another processor")
}

func testMemory(t *testing.T, c *cluster) {
	roomy, tight, request := c.addNode(inGroup(t, "roomy")), c.addNode(inGroup(t, "tight")), forGroup(t)
	c.slant(tight, func(r *uplink.Report) { r.Host.Memory.AvailableBytes = 100 * gib })
	c.wantOn(roomy, "it has more free memory", request)
	for why, lack := range map[string]func(*uplink.Report){
		"the other's memory is used":     full,
		"the other's memory is promised": func(r *uplink.Report) { r.Host.Memory.PromisedBytes = r.Host.Memory.PromiseLimitBytes },
		"the other's disk is full":       func(r *uplink.Report) { r.Host.Disk.FreeBytes = 0 },
	} {
		c.slant(roomy, lack)
		c.wantOn(tight, why, request)
	}
	for _, n := range []*fakeNode{roomy, tight} {
		c.slant(n, func(r *uplink.Report) { r.Host.Memory.BudgetBytes = 8 * gib })
	}
	request.Resources = &apiv1.Resources{MemoryMiB: new(16 << 10)}
	c.wantRefusal(request, "no_node", "2 have too little memory")
}

func testTemplates(t *testing.T, c *cluster) {
	cold, warm := c.addNode(inGroup(t, "cold")), c.addNode(inGroup(t, "warm"))
	digest := c.create(on(cold)).TemplateDigest
	booted := func(availableGiB int64) func(*uplink.Report) {
		return func(r *uplink.Report) {
			r.Templates, r.Host.Memory.AvailableBytes = []string{node.ShortDigest(digest)}, availableGiB*gib
		}
	}
	c.slant(warm, booted(490))
	c.wantOn(warm, "it has booted the template", forGroup(t))
	c.slant(warm, booted(100))
	c.wantOn(cold, "it has far more room", forGroup(t))
}
