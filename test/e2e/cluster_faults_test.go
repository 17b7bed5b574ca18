package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// grace is what a loaded machine may add to a time that hutch promises.
const grace = 10 * time.Second

// through is the scene's project, by way of a replica.
func (s *scene) through(replica *member) *host { return replica.as(s.app.token) }

func (s *scene) killReplica(t *testing.T) {
	steward, other := s.stewardOf(t, "app")
	direct, relayed := s.tally(t, s.through(steward).make(t, watched())), s.tally(t, s.through(other).make(t, watched()))
	doomed := s.app.make(t, small())
	check(t, s.app.api.Update(bounded(t), doomed.id, apiv1.UpdateSandboxRequest{Lifetime: seconds(2)}))
	steward.kill()

	// No request of the project's prompts this.
	eventually(t, "the deadline", func() bool {
		return !fsutil.Exists(s.nodes[0].folderOf(doomed)) && !fsutil.Exists(s.nodes[1].folderOf(doomed)) && !fsutil.Exists(s.nodes[2].folderOf(doomed))
	})
	doomed.awaitState(t, apiv1.StateDeleted)
	direct.awaitOutput(t)
	relayed.awaitOutput(t)
	s.load.awaitProgress(t)
	steward.launch(t)
	s.awaitWhole(t)
	direct.finish(t)
	relayed.finish(t)
	equal(t, "the deletions", s.app.audited(t, client.AuditFilter{SandboxID: doomed.id, Action: "sandbox.delete"}), "sandbox.delete ok\n")
}

// outlast expects sandboxes on every node to run on through an outage that is longer than any of the cluster's timeouts.
func (s *scene) outlast(t *testing.T, begin, end func()) {
	var tallies []tally
	for i, node := range s.nodes {
		tallies = append(tallies, s.tally(t, s.through(s.replicas[i%2]).make(t, pinned(watched(), node))))
	}
	began := time.Now()
	begin()
	for _, y := range tallies {
		y.awaitReport(t, began.Add(nodeTimeout+time.Second))
	}
	end()
	s.awaitWhole(t)
	for _, y := range tallies {
		y.finish(t)
		if silence := y.longestSilence(); silence >= fenceTime {
			t.Errorf("%s stood still for %s", y.id, silence)
		}
	}
}

func (s *scene) crashDatabase(t *testing.T) {
	for _, replica := range s.replicas {
		replica.excused = "cannot write the audit record"
	}
	s.outlast(t, func() {
		s.database.Crash()
		for _, replica := range s.replicas {
			asked := time.Now()
			refused := s.through(replica).call(t, http.MethodPost, "/v1/sandboxes", `{"template":"small"}`)
			refused.expect(t, http.StatusServiceUnavailable, "retryable", "true", "details.0.value", "database_unavailable")
			if waited := time.Since(asked); waited > grace {
				t.Errorf("%s took %s to refuse", replica.name, waited)
			}
			equal(t, "/readyz", replica.readiness(t), http.StatusServiceUnavailable)
		}
	}, func() { check(t, s.database.Resume()) })
}

func (s *scene) stopReplicas(t *testing.T) {
	s.outlast(t, func() {
		check(t, s.replicas[0].stop())
		s.replicas[1].kill()
	}, func() {
		for _, replica := range s.replicas {
			replica.launch(t)
		}
	})
}

func (s *scene) failBucket(t *testing.T) {
	y, content := s.tally(t, s.app.make(t, watched())), markedNoise(3)
	check(t, y.home().Upload(bounded(t), "/own", 0o644, bytes.NewReader(content)))
	s.load.excusing(t, func() {
		s.bucket.FailAfter(noiseBytes / 2)
		defer s.bucket.Mend()
		err := s.app.api.Suspend(bounded(t), y.id)
		equal(t, fmt.Sprint("the reason of ", err), refusal(err).Detail("reason"), "blobs_unavailable")
		equal(t, "the state", y.describe(t).State, apiv1.StateRunning)
		y.awaitOutput(t)
	})
	check(t, s.app.api.Suspend(bounded(t), y.id))
	check(t, s.app.api.Wake(bounded(t), y.id, apiv1.WakeRequest{}))
	y.expectContent(t, "/own", content)
	y.finish(t)
}

func (s *scene) restartNode(t *testing.T) {
	node := s.nodes[1]
	y, paused := s.tally(t, s.app.make(t, pinned(watched(), node))), s.app.make(t, pinned(small(), node))
	check(t, s.app.api.Pause(bounded(t), paused.id))
	written := func() time.Time {
		info, err := os.Stat(node.data.GatewayAuthority())
		check(t, err)
		return info.ModTime()
	}
	first := written()
	for _, end := range []func(){node.kill, func() { check(t, node.stop()) }} {
		end()
		node.launch(t)
		s.awaitWhole(t)
		y.awaitOutput(t)
	}
	equal(t, "whether it was admitted without the write that a full disk would refuse", written().Equal(first), true)
	equal(t, "the state of a paused one", paused.describe(t).State, apiv1.StatePaused)
	y.finish(t)
	equal(t, "its nodes", y.route(), node.name)
}

// together returns sandboxes that are on one node, and free to leave it.
func (s *scene) together(t *testing.T, count int) (*member, []sandbox) {
	for on := map[string][]sandbox{}; ; {
		made := s.app.make(t, watched())
		name := made.describe(t).Node
		if on[name] = append(on[name], made); len(on[name]) == count {
			return s.node(t, name), on[name]
		}
	}
}

func (s *scene) drainNode(t *testing.T) {
	node, on := s.together(t, 3)
	_, relay := s.stewardOf(t, "app")
	y, paused, suspended := s.tally(t, sandbox{s.through(relay), on[0].id}), on[1], on[2]
	for _, box := range on[1:] {
		box.sh(t, "echo kept >/dev/shm/note")
	}
	check(t, s.app.api.Pause(bounded(t), paused.id))
	check(t, s.app.api.Suspend(bounded(t), suspended.id))

	relay.succeeds(t, "node", "drain", node.name)
	equal(t, "the machines on the node", machines(node.data.Sandboxes()), 0)
	// To wake a paused one elsewhere would let it run.
	equal(t, "the states", fmt.Sprint(y.describe(t).State, " ", paused.describe(t).State, " ", suspended.describe(t).State), "running suspended suspended")
	y.finish(t)
	equal(t, "its nodes", y.route(), node.name+" "+y.describe(t).Node)
	for _, box := range on[1:] {
		check(t, s.app.api.Wake(bounded(t), box.id, apiv1.WakeRequest{}))
		equal(t, "its memory, and whether it is on the node", fmt.Sprint(box.sh(t, "cat /dev/shm/note"), " ", box.describe(t).Node == node.name), "kept false")
	}
	relay.succeeds(t, "node", "undrain", node.name)
	s.app.make(t, pinned(small(), node))
}

// awaitLost expects that within the node's timeout.
func (s sandbox) awaitLost(t *testing.T, since time.Time) {
	t.Helper()
	if described := s.awaitState(t, apiv1.StateFailed); !lostWithNode(described) || described.UpdatedAt.Sub(since) > nodeTimeout+grace {
		t.Errorf("it has failed after %s, with %+v", described.UpdatedAt.Sub(since), described.Conditions)
	}
}

func (s *scene) cutPower(t *testing.T) {
	api := s.app.api
	node, on := s.together(t, 3)
	snapshotted, suspended, unsaved := on[0], on[1], on[2]
	snapshotted.sh(t, "echo saved >/note")
	snapshotted.snapshot(t, "")
	snapshotted.sh(t, "echo unsaved >>/note")
	suspended.sh(t, "echo kept >/dev/shm/note")
	check(t, api.Suspend(bounded(t), suspended.id))
	woken := s.app.make(t, pinned(small(), node))
	woken.sh(t, "echo saved >/note")
	check(t, api.Suspend(bounded(t), woken.id))
	check(t, api.Wake(bounded(t), woken.id, apiv1.WakeRequest{}))
	woken.sh(t, "echo unsaved >>/note")

	s.load.excusing(t, func() {
		cut := time.Now()
		node.cutPower(t)
		for _, box := range []sandbox{snapshotted, woken, unsaved} {
			box.awaitLost(t, cut)
		}
		s.awaitNode(t, node, apiv1.NodeLost)
		equal(t, "the state of a suspended one", suspended.describe(t).State, apiv1.StateSuspended)
		check(t, api.Wake(bounded(t), suspended.id, apiv1.WakeRequest{}))
		equal(t, "its memory", suspended.sh(t, "cat /dev/shm/note"), "kept")
		check(t, api.Wake(bounded(t), snapshotted.id, apiv1.WakeRequest{}))
		equal(t, "the file, as of a snapshot", snapshotted.sh(t, "cat /note"), "saved")
		equal(t, "the wake of one that was never saved", refusal(api.Wake(bounded(t), unsaved.id, apiv1.WakeRequest{})).Code, apiv1.CodeConflict)
		check(t, api.Delete(bounded(t), unsaved.id))
	})

	node.heal(t)
	node.launch(t)
	s.awaitWhole(t)
	check(t, api.Wake(bounded(t), woken.id, apiv1.WakeRequest{}))
	equal(t, "the file, as of a suspension", woken.sh(t, "cat /note"), "saved")
	for _, box := range on {
		eventually(t, "the end of a stale copy", func() bool { return !fsutil.Exists(node.folderOf(box)) })
	}
}

func (s *scene) partitionNode(t *testing.T) {
	api := s.app.api
	node, on := s.together(t, 1)
	moved, stays := s.tally(t, on[0]), s.tally(t, s.app.make(t, pinned(watched(), node)))
	moved.snapshot(t, "")
	stays.sh(t, "echo never saved >/dev/shm/note")

	s.load.excusing(t, func() {
		cut := time.Now()
		node.partition(t)
		moved.awaitReport(t, time.Now())
		moved.awaitLost(t, cut)
		check(t, api.Wake(bounded(t), moved.id, apiv1.WakeRequest{}))
		stays.awaitLost(t, cut)
		moved.awaitReport(t, time.Now())
		equal(t, "the machines of the stale copy", machines(node.folderOf(moved.sandbox)), 1)
	})

	node.heal(t)
	stays.awaitState(t, apiv1.StatePaused)
	eventually(t, "the end of the stale copy", func() bool { return !fsutil.Exists(node.folderOf(moved.sandbox)) })
	equal(t, "its machines", machines(node.folderOf(moved.sandbox)), 0)
	before := stays.reports()
	woken := time.Now()
	check(t, api.Wake(bounded(t), stays.id, apiv1.WakeRequest{}))
	equal(t, "the memory of one that came back", stays.sh(t, "cat /dev/shm/note"), "never saved")
	// Had it only lost its network, it would have counted on.
	if last, next := before[len(before)-1], stays.awaitReport(t, woken); next.number <= last.number || next.number-last.number > int(fenceTime/tallyStep) {
		t.Errorf("it reported %+v before it was woken at %s, and then %+v", last, woken, next)
	}
	moved.awaitReport(t, time.Now())
	equal(t, "the nodes of the one that was woken elsewhere", moved.route(), node.name+" "+moved.describe(t).Node)
}
