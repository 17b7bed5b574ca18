package e2e

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

const (
	nodeTimeout = 9 * time.Second
	// fenceTime is how long a node that is cut off from everything lets its sandboxes run.
	fenceTime = nodeTimeout / 2

	bucketPrefix                              = "cluster"
	apiPort, previewPort, clusterPort, health = "8080", "8081", "7443", "8082"
)

// cluster is replicas and nodes on a lan, with their database and their bucket.
type cluster struct {
	// t is the test that it lasts for.
	t        *testing.T
	lan      *lan
	database *testpg.Server
	bucket   *tests3.Server
	witness  *witness
	// secrets is the folder of the files that all replicas share.
	secrets         string
	config          string
	adminToken      string
	replicas, nodes []*member
	// front is where tests that know nothing of the cluster reach it.
	front *host
}

// member is a replica or a node, on a machine of its own. A replica's client turns to another when that one is away.
type member struct {
	*host
	port
	name      string
	args, env []string
}

// newCluster has no member yet.
func newCluster(t *testing.T) *cluster {
	l := newLAN(t)
	c := &cluster{
		t: t, lan: l, database: testpg.StartOn(t, l.address(1)), bucket: tests3.StartOn(t, l.address(1)),
		witness: &witness{}, secrets: t.TempDir(), adminToken: rand.Text() + rand.Text(),
	}
	c.config = c.write(t, "hutch.toml", fmt.Sprintf("[network]\nca_file = %q\nopen = [%q]\n", l.internet.caFile(), witnessAddress))
	c.write(t, "admin-token", c.adminToken)
	for _, name := range []string{"blobs.key", "secrets.key"} {
		c.write(t, name, hex.EncodeToString([]byte(rand.Text() + rand.Text())[:32]))
	}
	return c
}

func (c *cluster) file(name string) string { return filepath.Join(c.secrets, name) }

func (c *cluster) write(t *testing.T, name, text string) string {
	check(t, errors.Join(os.WriteFile(c.file("new"), []byte(text), 0o600), os.Rename(c.file("new"), c.file(name))))
	return c.file(name)
}

// startAll has two replicas, of which the first has that data folder, and three nodes that have never seen a template.
func (c *cluster) startAll(first datadir.Dir, replicaArgs ...string) {
	t := c.t
	c.addReplica(first, replicaArgs...)
	c.addReplica(testhost.EmptyData(t), replicaArgs...)
	for _, replica := range c.replicas {
		replica.launch(t)
	}
	for _, replica := range c.replicas {
		replica.awaitReady(t)
	}
	c.write(t, "join-token", c.replicas[1].succeeds(t, "node", "token"))
	for i, name := range []string{"ash", "birch", "cedar"} {
		node := c.newNode(t, name, nodeData(t), "--join", c.replicas[i%2].clusterAddress(), "--join-token-file", c.file("join-token"),
			"--node-label", fmt.Sprint("rack=", i))
		c.nodes = append(c.nodes, node)
		node.launch(t)
	}
	c.awaitWhole(t)
}

// withBaseAlone is a folder as `hutch setup` leaves it, without the interpreter, which is three times as much to publish.
func withBaseAlone(t *testing.T, data datadir.Dir) datadir.Dir {
	templates := image.NewStore(data.Templates())
	names, err := templates.Names()
	check(t, err)
	for _, name := range names {
		if strings.HasPrefix(name.Name, "code-interpreter") {
			_, err := templates.Untag(name.Name, func(string, string, bool) error { return nil })
			check(t, err)
		}
	}
	return data
}

// nodeData knows which runtimes work here, and nothing else.
func nodeData(t *testing.T) datadir.Dir {
	data := testhost.EmptyData(t)
	check(t, testhost.Share(datadir.Dir(os.Getenv(testhost.EnvData)).Probes(), data.Probes()))
	return data
}

func (c *cluster) storeArgs() []string {
	return []string{
		"--database", c.database.NetworkURL(), "--blobs", c.bucket.URL(bucketPrefix), "--blobs-credentials", c.bucket.Credentials,
		"--blobs-key", c.file("blobs.key"),
	}
}

func (c *cluster) addReplica(data datadir.Dir, args ...string) *member {
	m := c.newMember(c.t, fmt.Sprint("replica", len(c.replicas)), data)
	previews := m.name + ".test"
	c.lan.internet.locked(func() { c.lan.internet.zone["*."+previews+"."] = "A " + m.address })
	m.args = slices.Concat([]string{
		"serve", "--listen", m.address + ":" + apiPort, "--insecure-http", "--cluster-listen", m.clusterAddress(), "--console-listen", "off",
		"--preview-listen", m.address + ":" + previewPort, "--preview-url", "http://" + previews + ":" + previewPort,
		"--secrets-key", c.file("secrets.key"), "--admin-token-file", c.file("admin-token"),
		"--node-timeout", nodeTimeout.String(), "--default-registry", "127.0.0.1:1",
	}, c.storeArgs(), args)
	m.url, m.token = "http://"+m.address+":"+apiPort, c.adminToken
	m.api = c.clientAt(c.t, m, func(through http.RoundTripper) http.RoundTripper { return through })
	c.replicas = append(c.replicas, m)
	return m
}

// clientAt is the admin's. As behind a load balancer, it connects to any replica that answers, but to that one if it can.
func (c *cluster) clientAt(t *testing.T, preferred *member, wrap func(http.RoundTripper) http.RoundTripper) *client.Client {
	through := client.NewHTTPClient(func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		for _, replica := range append([]*member{preferred}, c.replicas...) {
			if conn, err = new(net.Dialer).DialContext(ctx, network, replica.address+":"+apiPort); err == nil {
				break
			}
		}
		return conn, err
	})
	// Or it would stay with the other replica for good.
	through.Transport.(*http.Transport).DisableKeepAlives = true
	through.Transport = wrap(through.Transport)
	api, err := client.New("http://"+preferred.address+":"+apiPort, c.adminToken, client.WithHTTPClient(through))
	check(t, err)
	return api
}

// newNode lasts as long as that test. It is told nothing of the database or the bucket.
func (c *cluster) newNode(t *testing.T, name string, data datadir.Dir, args ...string) *member {
	m := c.newMember(t, name, data)
	m.args = append([]string{"node", "--node-name", name, "--runtime", "gvisor", "--health-listen", m.address + ":" + health}, args...)
	m.url = "http://" + m.address + ":" + health
	c.witness.listen(t, m)
	return m
}

func (c *cluster) newMember(t *testing.T, name string, data datadir.Dir) *member {
	m := &member{host: &host{data: data, log: &transcript{}}, port: c.lan.newPort(t), name: name}
	m.env = slices.DeleteFunc(environment("HUTCH_RUNTIME=", "HUTCH_DATA="+string(data), "HUTCH_CONFIG="+c.config), func(entry string) bool {
		return strings.HasPrefix(entry, "AWS_") || strings.HasPrefix(entry, "PG")
	})
	t.Cleanup(func() {
		if m.exited == nil {
			return
		} else if err := m.stop(); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if t.Failed() {
			t.Logf("the log of %s:\n%s", name, m.log)
		}
	})
	return m
}

func (m *member) clusterAddress() string { return m.address + ":" + clusterPort }

// launch starts its process, for the first time or again, and does not wait for it.
func (m *member) launch(t *testing.T, args ...string) {
	t.Helper()
	m.process = exec.Command(testhost.Server(), slices.Concat(m.args, args)...)
	m.process.Env, m.process.Stderr = m.env, m.log
	check(t, m.within(m.start))
}

func (m *member) ready() bool {
	response, err := (&http.Client{Timeout: nodeTimeout}).Get(m.url + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (m *member) awaitReady(t *testing.T) {
	t.Helper()
	eventually(t, m.name+" to be ready", func() bool {
		select {
		case err := <-m.exited:
			t.Fatalf("%s has ended: %v", m.name, err)
		default:
		}
		return m.ready()
	})
}

// cutPower ends a node and its machines, and no packet says so.
func (m *member) cutPower(t *testing.T) {
	m.partition(t)
	m.kill()
	for _, folder := range []string{m.data.Sandboxes(), m.data.Spares()} {
		dirs, _ := filepath.Glob(folder + "/*")
		for _, dir := range dirs {
			if cell, err := runtime.Cell(dir); err == nil {
				check(t, cell.Group.Kill())
			}
		}
	}
}

// succeeds returns what a command of the CLI prints, which reaches the host by its URL.
func (h *host) succeeds(t testing.TB, args ...string) string {
	t.Helper()
	got := h.remote(t, args...)
	if got.code != 0 {
		t.Fatalf("hutch %s: %+v", args, got)
	}
	return strings.TrimSpace(got.stdout)
}

// awaitWhole returns once each replica has every node as ready.
func (c *cluster) awaitWhole(t *testing.T) {
	t.Helper()
	for _, m := range slices.Concat(c.replicas, c.nodes) {
		m.awaitReady(t)
	}
	for _, node := range c.nodes {
		c.awaitNode(t, node, apiv1.NodeReady)
	}
}

func (c *cluster) awaitNode(t *testing.T, node *member, want apiv1.NodeState) {
	t.Helper()
	for _, replica := range c.replicas {
		eventually(t, fmt.Sprintf("%s to have %s as %s", replica.name, node.name, want), func() bool {
			described, _ := replica.api.Node(bounded(t), node.name)
			return described.State == want
		})
	}
}

func (c *cluster) node(t *testing.T, name string) *member {
	t.Helper()
	at := slices.IndexFunc(c.nodes, func(m *member) bool { return m.name == name })
	if at < 0 {
		t.Fatalf("there is no node %q", name)
	}
	return c.nodes[at]
}

// query returns the first column of each row.
func (c *cluster) query(t *testing.T, statement string, args ...any) []string {
	t.Helper()
	ctx := bounded(t)
	session, err := pgx.Connect(ctx, c.database.URL())
	check(t, err)
	defer session.Close(ctx) //nolint:errcheck // it has only read
	rows, err := session.Query(ctx, statement, args...)
	check(t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	check(t, err)
	return values
}
