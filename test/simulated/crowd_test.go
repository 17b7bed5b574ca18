package simulated

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// crowd is a cluster whose one project has many running sandboxes, which its only replica has taken over from another.
type crowd struct {
	*cluster
	nodes     []*fakeNode
	sandboxes int
	// These count from the other's death: until a create has succeeded, and until each sandbox's node has been asked about it.
	untilServing, untilChecked time.Duration
	// slowestCreate is of those between the two.
	slowestCreate time.Duration
}

func newCrowd(t testing.TB, nodes, sandboxes int, flags ...string) *crowd {
	t.Helper()
	c := &crowd{cluster: newCluster(t, testpg.Start(t), flags...), sandboxes: sandboxes}
	for i := range nodes {
		c.nodes = append(c.nodes, c.addNode(named(fmt.Sprint("node", i))))
	}
	model := c.create(apiv1.CreateSandboxRequest{Metadata: map[string]any{"user": "somebody"}})
	c.multiply(model.ID)
	check(t, c.Delete(t.Context(), model.ID))

	first, heir := c.newest(), c.addReplica()
	eventually(t, "all nodes report to the second replica", func() bool {
		return !slices.ContainsFunc(c.nodes, func(n *fakeNode) bool { return n.sessionWith(heir) == nil })
	})
	for _, n := range c.nodes {
		n.asked.Store(0)
	}
	first.kill()
	diedAt := time.Now()
	c.create(apiv1.CreateSandboxRequest{})
	c.untilServing = time.Since(diedAt)
	eventually(t, "all sandboxes have been asked about", func() bool {
		ids, times := c.createSome(1)
		c.deleteAll(ids)
		c.slowestCreate = max(c.slowestCreate, times[0])
		return !slices.ContainsFunc(c.nodes, func(n *fakeNode) bool { return n.asked.Load() < int64(sandboxes/nodes) })
	})
	c.untilChecked = time.Since(diedAt)
	return c
}

// multiply copies a sandbox's rows, and gives the copies to the nodes in turn.
func (c *crowd) multiply(model string) {
	t := c.t
	ids, homes := make([]string, c.sandboxes), make([]string, c.sandboxes)
	for i := range ids {
		n := c.nodes[i%len(c.nodes)]
		ids[i], homes[i] = "sbx_"+uuid.Must(uuid.NewV7()).String(), n.id
		n.locked(func() { n.machines[ids[i]] = node.Status{State: node.Running} })
	}
	session, err := pgx.Connect(t.Context(), c.database)
	check(t, err)
	defer session.Close(t.Context()) //nolint:errcheck // its one statement has committed
	_, err = session.Exec(t.Context(), `WITH copies AS (SELECT * FROM unnest($2::text[], $3::text[]) AS c(copy, home)),
		s AS (INSERT INTO sandboxes (id, settings, state, reason, message, created_at, updated_at, project_id)
			SELECT copy, settings, state, reason, message, created_at, updated_at, project_id FROM copies, sandboxes WHERE id = $1),
		o AS (INSERT INTO operations (id, sandbox_id, action, options, state, outcome, created_at, started_at, completed_at, project_id)
			SELECT 'op' || substr(copy, 4), copy, action, options, state, outcome, created_at, started_at, completed_at, project_id
			FROM copies, operations WHERE sandbox_id = $1)
		INSERT INTO placements (id, project_id, node_id, holds) SELECT copy, project_id, home, holds FROM copies, placements WHERE id = $1`, model, ids, homes)
	check(t, err)
	// Or the database would do so during the measurement.
	check(t, testpg.Execute(c.database, `VACUUM ANALYZE sandboxes, operations, placements, nodes`))
}

// createSome makes one after another, and times each until it runs.
func (c *crowd) createSome(count int) (ids []string, times []time.Duration) {
	for range count {
		began := time.Now()
		sandbox := c.create(apiv1.CreateSandboxRequest{})
		if ids, times = append(ids, sandbox.ID), append(times, time.Since(began)); sandbox.State != apiv1.StateRunning {
			c.t.Fatalf("a new sandbox is %s", sandbox.State)
		}
	}
	return ids, times
}

func (c *crowd) deleteAll(ids []string) {
	for _, id := range ids {
		check(c.t, c.Delete(c.t.Context(), id))
	}
}

// checkWhole fails if a sandbox or a node has been lost. It counts the create that ended the takeover.
func (c *crowd) checkWhole() {
	t, admin, want := c.t, c.newest().admin, c.sandboxes+1
	t.Helper()
	host, err := admin.Host(t.Context())
	check(t, err)
	project, err := admin.Project(t.Context(), c.project)
	check(t, err)
	if len(host.Sandboxes) != 1 || host.Sandboxes["running"] != want || project.Usage.Sandboxes != want {
		t.Errorf("there are %v, and the quota counts %d; want %d running", host.Sandboxes, project.Usage.Sandboxes, want)
	}
	placed := 0
	for n, err := range admin.Nodes(t.Context()) {
		if check(t, err); n.State == apiv1.NodeReady {
			placed += n.Sandboxes
		}
	}
	if placed != want {
		t.Errorf("the nodes that are ready have %d sandboxes, want %d", placed, want)
	}
}

func TestTakeoverOfACrowd(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, 5, 200)
	ids, _ := c.createSome(5)
	c.deleteAll(ids)
	c.checkWhole()
	if used := c.processorTime(); used.replica <= 0 || used.database <= 0 || c.peakMemoryMB() <= 0 {
		t.Errorf("the processes have used %+v and %v MB", used, c.peakMemoryMB())
	}
}
