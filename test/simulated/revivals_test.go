package simulated

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// writerOn asks for a sandbox with a new volume, and returns that one's bundle.
func (c *cluster) writerOn(n *fakeNode) (_ apiv1.CreateSandboxRequest, bundle string) {
	c.t.Helper()
	volume, err := c.CreateVolume(c.t.Context(), apiv1.CreateVolumeRequest{Name: n.Name})
	check(c.t, err)
	request := on(n)
	request.Volumes = []apiv1.VolumeMount{{Name: volume.Name, Path: "/data"}}
	return request, depot.Volume.Bundle(volume.ID)
}

// savedOnce returns a sandbox that runs, and that the bucket has an earlier state of.
func (c *cluster) savedOnce(r apiv1.CreateSandboxRequest) string {
	c.t.Helper()
	id := c.create(r).ID
	check(c.t, errors.Join(c.Suspend(c.t.Context(), id), c.Wake(c.t.Context(), id, apiv1.WakeRequest{})))
	return id
}

func (n *fakeNode) loseFiles(id string) {
	n.locked(func() {
		n.machines[id] = node.Status{State: node.Stopped, Ending: &runtime.Ending{Cause: runtime.CauseFilesLost}}
	})
}

func (c *cluster) failWithoutFiles(n *fakeNode, id string) {
	c.t.Helper()
	n.loseFiles(id)
	_, err := uplink.Tell.Do(c.t.Context(), n.sessionWith(c.newest()), uplink.News{Ended: []string{id}})
	check(c.t, err)
	eventually(c.t, "the sandbox has failed", func() bool { return c.sandbox(id).State == apiv1.StateFailed })
}

// savedAt changes whenever a bundle is replaced.
func (c *cluster) savedAt(bundle string) (at int64) {
	c.t.Helper()
	session, err := pgx.Connect(c.t.Context(), c.database)
	check(c.t, err)
	defer session.Close(c.t.Context()) //nolint:errcheck // it has only read
	check(c.t, session.QueryRow(c.t.Context(), "SELECT updated_at FROM bundles WHERE name = $1", bundle).Scan(&at))
	return at
}

// begin does not wait for the operation.
func (c *cluster) begin(id, action, body string) (accepted apiv1.Accepted) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.newest().url+"/v1/sandboxes/"+id+":"+action, strings.NewReader(body))
	check(c.t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + c.adminToken}, "Content-Type": {"application/json"}, apiv1.HeaderProject: {c.project}}
	response, err := http.DefaultClient.Do(request)
	check(c.t, err)
	defer response.Body.Close()
	check(c.t, json.NewDecoder(response.Body).Decode(&accepted))
	return accepted
}

func TestRevivals(t *testing.T) {
	inOneCluster(t, map[string]func(*testing.T, *cluster){
		"volumes": testVolumesOutlastTheirWriter, "missing": testMissingVolume, "processes": testRevivedProcesses,
		"unseen": testWakeBehindTheFailure, "return": testNodeReturnsAmidARollback,
	})
}

func testVolumesOutlastTheirWriter(t *testing.T, c *cluster) {
	n := c.addNode(named("restarted"))
	request, volume := c.writerOn(n)
	id := c.savedOnce(request)
	c.failWithoutFiles(n, id)
	_ = c.Start(t.Context(), id) // which a real node refuses
	n.locked(func() {
		if n.orders[uplink.Remove] > 0 {
			t.Error("a start has taken the sandbox, and so its volume, back to their last suspension")
		}
	})

	c.failWithoutFiles(n, id)
	before := c.savedAt(volume)
	if check(t, c.Stop(t.Context(), id)); c.savedAt(volume) == before {
		t.Error("a stop has not sent the volume")
	}
}

func testMissingVolume(t *testing.T, c *cluster) {
	var cleared atomic.Bool
	careless := named("careless")
	careless.handlers = func(n *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Survey.Handle(h, func(ctx context.Context, o uplink.Order) (store.Contents, error) {
			if cleared.Load() {
				return store.Contents{}, errs.New(errs.Precondition, "it is missing").With("reason", node.ReasonVolumeMissing)
			}
			return n.survey(ctx, o)
		})
	}
	request, _ := c.writerOn(c.addNode(careless))
	id := c.create(request).ID
	cleared.Store(true)
	defer cleared.Store(false) // for the volumes of other cases
	check(t, c.Delete(t.Context(), id))
}

// The node lends no guest, which to run the template's start command would take.
func testRevivedProcesses(t *testing.T, c *cluster) {
	n := c.addNode(named("reviving"))
	id := c.savedOnce(on(n))
	c.failWithoutFiles(n, id)
	check(t, c.Wake(t.Context(), id, apiv1.WakeRequest{}))
}

func testWakeBehindTheFailure(t *testing.T, c *cluster) {
	queued, slow := make(chan struct{}), named("slow")
	slow.handlers = func(n *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Pause.Handle(h, func(_ context.Context, o uplink.Order) (uplink.Result, error) {
			<-queued
			n.loseFiles(o.Sandbox)
			return uplink.Result{}, node.ErrNotResident
		})
	}
	id := c.savedOnce(on(c.addNode(slow)))
	c.begin(id, "pause", "{}")
	wake := c.begin(id, "wake", "{}")
	close(queued)
	wantError(t, c.Wait(t.Context(), wake), apiv1.CodeConflict, "sandbox_not_running", "has failed")
}

func testNodeReturnsAmidARollback(t *testing.T, c *cluster) {
	n, r := c.addNode(named("returning")), c.newest()
	id := c.create(on(n)).ID
	snapshot, err := c.CreateSnapshot(t.Context(), id, apiv1.CreateSnapshotRequest{})
	check(t, errors.Join(err, c.Suspend(t.Context(), id), c.Wake(t.Context(), id, apiv1.WakeRequest{})))
	suspension := c.savedAt(depot.Sandbox.Bundle(id))
	check(t, testpg.Execute(c.database, "UPDATE nodes SET standing = 'lost' WHERE id = '"+n.id+"'"))
	session, err := n.dial(r.address) // at which the replica reads that
	check(t, err)
	eventually(t, "the sandbox has failed", func() bool { return c.sandbox(id).State == apiv1.StateFailed })

	rollback := c.begin(id, "rollback", `{"snapshot_name":"`+snapshot.ID+`"}`)
	eventually(t, "the rollback has begun", func() bool { return c.sandbox(id).State == apiv1.StateRestoring })
	admission, err := uplink.Admit.Do(t.Context(), session, n.NodeDescription)
	check(t, err)
	n.locked(func() { n.Epoch = admission.Epoch })
	_, err = n.report(session)
	check(t, err)
	if err := c.Wait(t.Context(), rollback); err == nil || c.savedAt(depot.Sandbox.Bundle(id)) != suspension {
		t.Errorf("the rollback gave %v, and should have failed without replacing the last suspension", err)
	}
}
