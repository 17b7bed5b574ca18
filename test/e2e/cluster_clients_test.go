package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/verify"
)

// envCluster, if set, puts a whole cluster in the place of each server that a test has to itself.
const envCluster = "HUTCH_TEST_CLUSTER"

// clusters has each by the data folder of its first replica.
var clusters sync.Map

// relayingHost is reached at the second replica, which has to relay. Its process, its folder and its log are those of the first.
func relayingHost(t *testing.T, data datadir.Dir, args []string) *host {
	known, started := clusters.Load(data)
	if !started {
		c := newCluster(t)
		if fsutil.Exists(configOf(data)) {
			c.config = configOf(data)
		}
		c.startAll(withBaseAlone(t, data), args...)
		c.shareRootImages(t)
		c.front = c.onLoopback(t, c.replicas[1])
		clusters.Store(data, c)
		known = c
	}
	c := known.(*cluster)
	first := c.replicas[0]
	if started {
		first.launch(t)
		c.awaitWhole(t)
	}
	makeRelay(t, data)
	h := first.as(c.adminToken)
	h.url, h.api = c.front.url, c.front.api
	return h
}

// shareRootImages spares the nodes the making of base's, which on a loaded machine outlasts the SDKs' timeouts.
func (c *cluster) shareRootImages(t *testing.T) {
	paths, err := image.NewStore(datadir.Dir(os.Getenv(testhost.EnvData)).Templates()).RootImages()
	check(t, err)
	for _, node := range c.nodes {
		for _, path := range paths {
			shared := filepath.Join(node.data.Templates(), filepath.Base(filepath.Dir(path)), filepath.Base(path))
			check(t, os.MkdirAll(filepath.Dir(shared), 0o700))
			if !fsutil.Exists(shared) {
				check(t, os.Link(path, shared))
			}
		}
	}
}

// makeRelay has the first replica of a data folder's cluster, if it has one, take over each project of the second's.
func makeRelay(tb testing.TB, data datadir.Dir) {
	known, isCluster := clusters.Load(data)
	if !isCluster {
		return
	}
	t, c := tb.(*testing.T), known.(*cluster)
	allAtFirst := func() bool {
		return !slices.ContainsFunc(c.query(t, "SELECT name FROM projects"), func(project string) bool {
			steward, _ := c.stewardOf(t, project)
			return steward != c.replicas[0]
		})
	}
	if !allAtFirst() {
		check(t, c.replicas[1].stop())
		eventually(t, "the first replica to have every project", allAtFirst)
		c.replicas[1].launch(t)
		c.awaitWhole(t)
	}
}

// onLoopback is a replica as E2B's SDKs may be given it, since every name below localhost leads there.
func (c *cluster) onLoopback(t *testing.T, replica *member) *host {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	forward(t, listener, func() (net.Conn, error) { return net.Dial("tcp", replica.address+":"+apiPort) })
	h := replica.as(c.adminToken)
	h.url = "http://" + listener.Addr().String()
	h.api, err = client.New(h.url, h.token, client.WithHTTPClient(apiConnections))
	check(t, err)
	return h
}

// shareLoopback lets the replicas of a data folder's cluster, if it has one, reach a server on the tests' loopback.
func shareLoopback(t *testing.T, data datadir.Dir, address string) {
	known, isCluster := clusters.Load(data)
	if !isCluster {
		return
	}
	for _, replica := range known.(*cluster).replicas {
		var listener net.Listener
		check(t, replica.within(func() (err error) { listener, err = net.Listen("tcp", address); return err }))
		forward(t, listener, func() (net.Conn, error) { return net.Dial("tcp", address) })
	}
}

// verifyOn runs it on a member's machine.
func (s *scene) verifyOn(t *testing.T, m, replica *member, args ...string) (got result) {
	command := prepare(t, m.data, slices.Concat([]string{testhost.Program("hutch"), "verify", "--url", replica.url}, args)...)
	command.Env = append(command.Env, "HUTCH_TOKEN="+s.adminToken)
	check(t, m.within(func() error { got = finish(t, command); return nil }))
	return got
}

func (s *scene) verify(t *testing.T) {
	steward, relay := s.stewardOf(t, "default")
	checks := verify.Names()
	if !*clusterFull {
		s.shareRootImages(t)
		checks = []string{"host-files", "jail", "egress-host", "egress-allowed", "token-separation", "origins", "leftovers"}
	}
	for names := range slices.Chunk(checks, 7) {
		got := s.verifyOn(t, s.nodes[2], relay, "--strict", "--json", "--only", strings.Join(names, ","))
		var results []verify.Result
		if err := json.Unmarshal([]byte(got.stdout), &results); err != nil || got.code != 0 || len(results) != len(names) {
			t.Errorf("%+v", got)
		}
	}
	got := s.verifyOn(t, steward, relay)
	equal(t, "the exit code on a replica's machine", got.code, 1)
	contains(t, "its error", got.stderr, "has to run on a node's machine")
}

func (s *scene) relayE2B(t *testing.T) {
	_, relay := s.stewardOf(t, "default")
	s.shareRootImages(t)
	s.onLoopback(t, relay).pytest(t, "test_inside.py", "-k", "test_a_terminal or test_signed_urls")
}

// stewardOf returns the replica that runs a project, and the one that has to relay to it.
func (c *cluster) stewardOf(t *testing.T, project string) (steward, relay *member) {
	var addresses []string
	eventually(t, "a steward for "+project, func() bool {
		addresses = c.query(t, `SELECT r.address FROM projects p JOIN stewards s ON s.project_id = p.id JOIN replicas r ON r.id = s.replica_id
			WHERE p.name = $1`, project)
		return len(addresses) > 0
	})
	if addresses[0] == c.replicas[0].clusterAddress() {
		return c.replicas[0], c.replicas[1]
	}
	return c.replicas[1], c.replicas[0]
}
