package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const shortCertificate = 6 * time.Second

func (m *member) awaitLog(t *testing.T, words string) {
	t.Helper()
	eventually(t, m.name+" to say "+words, func() bool { return strings.Contains(m.log.String(), words) })
}

func (m *member) awaitExit(t *testing.T) string {
	t.Helper()
	select {
	case err := <-m.exited:
		return fmt.Sprint(err)
	case <-time.After(patience):
		return "none"
	}
}

// restartReplicas does so one by one, as an upgrade would.
func (c *cluster) restartReplicas(t *testing.T, args ...string) {
	for _, replica := range c.replicas {
		check(t, replica.stop())
		replica.launch(t, args...)
		c.awaitWhole(t)
	}
}

func (s *scene) joinAndLeave(t *testing.T) {
	admin := s.replicas[0]
	expectAbsent := func(node *member) {
		t.Helper()
		_, err := admin.api.Node(bounded(t), node.name)
		equal(t, "the answer about "+node.name, refusal(err).Code, apiv1.CodeNotFound)
		equal(t, "whether it is ready", node.ready(), false)
	}
	expired, err := admin.api.CreateNodeToken(bounded(t), apiv1.CreateNodeTokenRequest{ExpiresIn: seconds(1)})
	check(t, err)
	s.restartReplicas(t, "--node-certificate-lifetime", shortCertificate.String())
	time.Sleep(time.Until(expired.ExpiresAt))
	good := admin.succeeds(t, "node", "token")

	node := s.newNode(t, "dogwood", nodeData(t), "--join", admin.clusterAddress(), "--join-token-file", s.write(t, "late-token", expired.Token))
	node.launch(t)
	node.awaitLog(t, "expired")
	expectAbsent(node)
	s.write(t, "late-token", forged(good))
	node.awaitLog(t, "not one of this cluster's")
	expectAbsent(node)
	s.write(t, "late-token", good)
	s.awaitNode(t, node, apiv1.NodeReady)
	// From here on it has nothing but its certificate.
	s.write(t, "late-token", expired.Token)

	y := s.tally(t, s.app.make(t, pinned(watched(), node)))
	y.awaitReport(t, time.Now().Add(shortCertificate+time.Second))
	y.finish(t)
	if silence := y.longestSilence(); silence >= fenceTime {
		t.Errorf("the sandbox stood still for %s", silence)
	}
	check(t, node.stop())
	node.launch(t)
	node.awaitReady(t)
	equal(t, "a command after a restart", y.sh(t, "echo well"), "well")

	equal(t, "the removal of a node with a sandbox", refusal(admin.api.DeleteNode(bounded(t), node.name)).Code, apiv1.CodeConflict)
	check(t, s.app.api.Delete(bounded(t), y.id))
	admin.succeeds(t, "node", "drain", node.name)
	admin.succeeds(t, "node", "rm", node.name)
	node.awaitLog(t, "removed from the cluster")
	equal(t, "its end", node.awaitExit(t), "exit status 1")
	node.launch(t)
	equal(t, "the end of its next start", node.awaitExit(t), "exit status 1")
	expectAbsent(node)
}

// forged is a token with one letter of its end changed.
func forged(token string) string {
	at := len(token) - 5
	return token[:at] + map[bool]string{true: "b", false: "a"}[token[at] == 'a'] + token[at+1:]
}
