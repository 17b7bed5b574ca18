package simulated

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// shortTimeout has nodes report every second and a half.
var shortTimeout = []string{"--node-timeout", "15s"}

func TestDrainingNodeTakesNoSandbox(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testpg.Start(t), shortTimeout...)
	admin, leaving := c.newest().admin, c.addNode(named("leaving"))
	id := c.create(apiv1.CreateSandboxRequest{}).ID
	staying := c.addNode(named("staying"))
	c.slant(staying, func(r *uplink.Report) { r.Host.Memory.AvailableBytes = 100 * gib })
	_, err := admin.DrainNode(t.Context(), leaving.Name)
	check(t, err)
	c.wantOn(staying, "the other is draining", apiv1.CreateSandboxRequest{})
	eventually(t, "the sandbox has moved", func() bool { return c.sandbox(id).Node == staying.Name })

	// The client would try again.
	body := `{"template":"` + template + `","node_selector":{"node":"leaving"}}`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.newest().url+"/v1/sandboxes", strings.NewReader(body))
	check(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + c.adminToken}, "Content-Type": {"application/json"}, apiv1.HeaderProject: {c.project}}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	var refusal apiv1.Error
	check(t, json.NewDecoder(response.Body).Decode(&refusal))
	if wantError(t, &refusal, apiv1.CodeServiceUnavailable, "no_node", "away or draining"); !refusal.Retryable {
		t.Error("the refusal is not retryable")
	}
	_, err = admin.UndrainNode(t.Context(), leaving.Name)
	check(t, err)
	c.wantOn(leaving, "it has more room", apiv1.CreateSandboxRequest{})
}

func TestDeadlineFiresOnceAfterTakeover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testpg.Start(t), shortTimeout...)
	steward, heirs := c.newest(), []*replica{c.addReplica(), c.addReplica()}
	n := c.addNode(named("only"))
	eventually(t, "the node reports to all", func() bool {
		return !slices.ContainsFunc(c.replicas, func(r *replica) bool { return n.sessionWith(r) == nil })
	})
	id := c.create(apiv1.CreateSandboxRequest{Lifetime: apiv1.Duration(3 * time.Second)}).ID
	steward.kill()
	for _, heir := range heirs {
		eventually(t, "the sandbox is gone", func() bool {
			_, err := heir.admin.In(c.project).Sandbox(t.Context(), id)
			refusal, is := errors.AsType[*apiv1.Error](err)
			return is && refusal.Code == apiv1.CodeNotFound
		})
	}
	var causes []string
	eventually(t, "the delete is in the audit record", func() bool {
		for record, err := range c.Audit(t.Context(), client.AuditFilter{Action: "sandbox.delete"}) {
			check(t, err)
			causes = append(causes, record.Details["cause"])
		}
		return len(causes) > 0
	})
	n.locked(func() {
		if n.orders[uplink.Delete] != 1 || len(n.machines) != 0 || !slices.Equal(causes, []string{"deadline"}) {
			t.Errorf("the node had %d orders to delete, and has %v; the audit record has the causes %v", n.orders[uplink.Delete], n.machines, causes)
		}
	})
}

func TestNeighbouringReleases(t *testing.T) {
	inOneCluster(t, map[string]func(*testing.T, *cluster){"older": testOlderNode, "newer": testNewerNode})
}

func (c *cluster) goThroughALife(n *fakeNode) {
	t := c.t
	t.Helper()
	id := c.create(on(n)).ID
	for event, err := range c.NetworkEvents(t.Context(), id) {
		t.Errorf("the sandbox has the event %v, %v", event, err)
	}
	check(t, errors.Join(c.Suspend(t.Context(), id), c.Wake(t.Context(), id, apiv1.WakeRequest{})))
	if state := c.sandbox(id).State; state != apiv1.StateRunning {
		t.Errorf("after a wake it is %s", state)
	}
	check(t, c.Delete(t.Context(), id))
}

func testOlderNode(_ *testing.T, c *cluster) {
	older := named("older")
	older.handlers = func(_ *fakeNode, h uplink.Handlers, _ *uplink.Session) { delete(h, string(uplink.Observe)) }
	c.goThroughALife(c.addNode(older))
}

type newerReport struct {
	uplink.Report
	Accelerators []string `json:"accelerators"`
}

type newerResult struct {
	uplink.Result
	Warmth float64 `json:"warmth"`
}

func testNewerNode(t *testing.T, c *cluster) {
	newer := named("newer")
	newer.handlers = func(_ *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Call[uplink.Order, newerResult](uplink.Create).Handle(h, func(context.Context, uplink.Order) (newerResult, error) {
			return newerResult{uplink.Result{Status: node.Status{State: node.Running}}, 1}, nil
		})
	}
	n := c.addNode(newer)
	session := n.sessionWith(c.newest())
	_, err := uplink.Call[uplink.None, uplink.None]("of_the_future").Do(t.Context(), session, uplink.None{})
	if reason := errs.From(err).Detail("reason"); reason != "unknown_call" {
		t.Errorf("an unknown call gave %v", err)
	}
	confirmation, err := uplink.Call[newerReport, uplink.Confirmation](uplink.Beat).Do(t.Context(), session, newerReport{n.currentReport(), []string{"any"}})
	if !confirmation.Admitted {
		t.Errorf("a report with an unknown field gave %+v, %v", confirmation, err)
	}
	c.goThroughALife(n)
}
