package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

// `make test-cluster` raises these.
var (
	clusterClients = flag.Int("cluster.clients", 4, "how many clients load the cluster")
	clusterPause   = flag.Duration("cluster.pause", 400*time.Millisecond, "how long each waits between commands")
	clusterRounds  = flag.Int("cluster.rounds", 1, "how often the cluster suffers each fault")
	clusterFull    = flag.Bool("cluster.full", false, "make all of verify's checks, on a node that has yet to fetch base")
)

// scene is a cluster under load, and a project that the load leaves alone.
type scene struct {
	*cluster
	app  *host
	load *load
}

type act struct {
	name string
	play func(*scene, *testing.T)
}

var faults = []act{
	{"a replica is killed", (*scene).killReplica},
	{"the database crashes", (*scene).crashDatabase},
	{"every replica is down", (*scene).stopReplicas},
	{"the bucket fails during a suspend", (*scene).failBucket},
	{"a node restarts", (*scene).restartNode},
	{"a node is drained", (*scene).drainNode},
	{"a node loses power", (*scene).cutPower},
	{"a node is cut off", (*scene).partitionNode},
}

func TestCluster(t *testing.T) {
	s := &scene{cluster: newCluster(t)}
	s.startAll(withBaseAlone(t, testhost.Data(t)))
	s.app = s.project(t, s.replicas[0], "app")
	s.play(t, act{"a cold node downloads once", (*scene).downloadOnce})
	s.load = s.startLoad(t, *clusterClients, *clusterPause, "red", "blue")
	s.play(t, act{"labels select nodes", (*scene).selectNodes}, act{"files travel encrypted", (*scene).carryFiles})
	for range *clusterRounds {
		s.play(t, faults...)
	}
	s.play(t, act{"a node joins and leaves", (*scene).joinAndLeave})
	s.load.end()
	s.load = nil
	s.play(t, act{"verify passes", (*scene).verify}, act{"an SDK of E2B's is relayed", (*scene).relayE2B}, act{"nothing is left", (*scene).leaveNothing})
}

// play ends the test at the first failure, which may have left the cluster broken.
func (s *scene) play(t *testing.T, acts ...act) {
	for _, a := range acts {
		if !t.Run(a.name, func(t *testing.T) {
			a.play(s, t)
			if s.awaitWhole(t); s.load != nil {
				s.load.awaitProgress(t)
			}
		}) {
			t.FailNow()
		}
	}
}

const noiseBytes = 2 << 20

// markedNoise cannot be compressed, so a part of it would show in any copy that is not encrypted.
func markedNoise(seed byte) []byte {
	data := make([]byte, noiseBytes)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

var tallyRootNames = regexp.MustCompile(smallRootNames.String() + "|" + bashRootNames.String() + "|^/usr/bin/mkfifo$")

var tallyRoot = sync.OnceValues(func() ([]layerEntry, error) { return fromBase(tallyRootNames) })

// importSmall gives a project a template that a node fetches and boots in a moment.
func (h *host) importSmall(t *testing.T) {
	entries, err := tallyRoot()
	check(t, err)
	root := layerTar(t, append(slices.Clip(entries), layerFile("noise", string(markedNoise(0))))...)
	_, err = h.api.UploadTemplate(bounded(t), "small", bytes.NewReader(root), apiv1.UploadTemplateOptions{})
	check(t, err)
}

func small() apiv1.CreateSandboxRequest {
	return apiv1.CreateSandboxRequest{Template: "small", Resources: &apiv1.Resources{MemoryMiB: new(192), DiskMiB: new(16)}}
}

func pinned(request apiv1.CreateSandboxRequest, node *member) apiv1.CreateSandboxRequest {
	request.NodeSelector = map[string]string{"node": node.name}
	return request
}

// project has the template small.
func (c *cluster) project(t *testing.T, replica *member, name string) *host {
	h := replica.project(t, name)
	h.importSmall(t)
	return h
}

// make is create for any template.
func (h *host) make(t *testing.T, request apiv1.CreateSandboxRequest) sandbox {
	t.Helper()
	created, err := h.api.Create(bounded(t), request)
	check(t, err)
	return h.adopt(t, created.ID)
}

func (h *host) adopt(t *testing.T, id string) sandbox {
	t.Cleanup(func() {
		if !t.Failed() {
			_ = h.api.Delete(context.Background(), id) // the test may have
		}
	})
	return sandbox{h, id}
}

func (s *scene) downloadOnce(t *testing.T) {
	node := s.nodes[0]
	template, err := s.app.api.Template(bounded(t), "small")
	check(t, err)
	before := node.receivedBytes(t)
	var creations []apiv1.Accepted
	accepted := make(chan apiv1.Accepted)
	for i := range 10 {
		go func() {
			creation, err := s.replicas[i%2].api.As(s.app.token).BeginCreate(bounded(t), pinned(small(), node))
			if err != nil {
				t.Error(err)
			}
			accepted <- creation
		}()
	}
	for range 10 {
		creations = append(creations, <-accepted)
	}
	for _, creation := range creations {
		check(t, s.app.api.Wait(bounded(t), creation))
		equal(t, "the node", s.app.adopt(t, creation.SandboxID).describe(t).Node, node.name)
	}
	if received, layer := node.receivedBytes(t)-before, int(template.Variants[0].ArtifactSizeBytes); received < layer || received >= 2*layer {
		t.Errorf("the node has received %d bytes, for a layer of %d", received, layer)
	}
}

func (s *scene) selectNodes(t *testing.T) {
	for i, node := range s.nodes {
		box := s.app.adopt(t, s.app.succeeds(t, "create", "--template", "small", "--memory", "192", "--disk", "16", "--node-selector", fmt.Sprint("rack=", i)))
		equal(t, "the node, and its machines for the sandbox", fmt.Sprint(box.describe(t).Node, machines(node.folderOf(box))), fmt.Sprint(node.name, 1))
	}
	request := small()
	request.NodeSelector = map[string]string{"rack": "0", "node": s.nodes[1].name}
	creation, err := s.app.api.BeginCreate(bounded(t), request)
	if err == nil {
		s.app.adopt(t, creation.SandboxID)
		err = s.app.api.Wait(bounded(t), creation)
	}
	contains(t, "the refusal of labels that no node has", refusal(err).Message, "label")
}

func (m *member) folderOf(s sandbox) string { return m.data.Sandboxes() + "/" + s.id }

func (s *scene) carryFiles(t *testing.T) {
	volume, onVolume, onDisk := s.app.volume(t, "", "carried"), markedNoise(1), markedNoise(2)
	mounted := func(node *member) sandbox {
		request := pinned(small(), node)
		request.Volumes = []apiv1.VolumeMount{{Name: volume.Name, Path: "/data"}}
		return s.app.make(t, request)
	}
	writer := mounted(s.nodes[0])
	check(t, writer.home().Upload(bounded(t), "/data/noise", 0o644, bytes.NewReader(onVolume)))
	check(t, s.app.api.Delete(bounded(t), writer.id))
	reader := mounted(s.nodes[1])
	reader.expectContent(t, "/data/noise", onVolume)
	check(t, reader.home().Upload(bounded(t), "/own", 0o644, bytes.NewReader(onDisk)))
	check(t, s.app.api.Suspend(bounded(t), reader.id))

	stored := 0
	for _, key := range s.objects(t) {
		object, _, _, err := s.bucket.Client.GetObject(bounded(t), tests3.Bucket, bucketPrefix+"/"+key, minio.GetObjectOptions{})
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			continue // the load has deleted it
		}
		check(t, err)
		content, _ := io.ReadAll(object) // likewise
		check(t, object.Close())
		stored += len(content)
		for what, plain := range map[string][]byte{"a template": markedNoise(0), "a volume": onVolume, "a sandbox": onDisk} {
			if bytes.Contains(content, plain[noiseBytes/2+100:][:32]) {
				t.Errorf("%s shows a file of %s", key, what)
			}
		}
	}
	if stored < 3*noiseBytes {
		t.Errorf("the bucket has only %d bytes", stored)
	}
	check(t, s.app.api.Delete(bounded(t), reader.id))
	check(t, s.app.api.DeleteVolume(bounded(t), volume.ID))
}

func (s sandbox) expectContent(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := textOfFile(t, s.home(), path)
	check(t, err)
	equal(t, "whether "+path+" is as it was written", got == string(want), true)
}

// objects lists the cluster's keys in the bucket.
func (c *cluster) objects(t *testing.T) (keys []string) {
	for object := range c.bucket.Client.Client.ListObjects(bounded(t), tests3.Bucket, minio.ListObjectsOptions{Prefix: bucketPrefix + "/", Recursive: true}) {
		check(t, object.Err)
		keys = append(keys, strings.TrimPrefix(object.Key, bucketPrefix+"/"))
	}
	return keys
}

// leftovers are all that a sandbox, a snapshot or a volume could leave behind, but for nodes' copies of volumes, which stay for a minute.
func (c *cluster) leftovers(t *testing.T) (left []string) {
	layers := c.query(t, "SELECT name FROM objects JOIN bundle_digests USING (digest) WHERE bundle LIKE 'layer/%'")
	for _, key := range c.objects(t) {
		if !strings.HasPrefix(key, "nodes/") && !strings.HasPrefix(key, "hutch-cluster-") && !slices.Contains(layers, key) {
			left = append(left, "the object "+key)
		}
	}
	left = append(left, c.query(t, "SELECT 'the placement ' || placements::text FROM placements")...)
	left = append(left, c.query(t, "SELECT 'the bundle ' || name FROM bundles WHERE name NOT LIKE 'layer/%'")...)
	for _, m := range slices.Concat(c.replicas, c.nodes) {
		for _, folder := range []string{m.data.Sandboxes(), m.data.Snapshots(), m.data.Unclaimed()} {
			entries, _ := os.ReadDir(folder)
			for _, entry := range entries {
				left = append(left, folder+"/"+entry.Name()+" on "+m.name)
			}
		}
		if count := machines(string(m.data)); count > 0 {
			left = append(left, fmt.Sprint(count, " machines on ", m.name))
		}
	}
	return left
}

func (c *cluster) expectEmpty(t *testing.T) {
	admin := c.replicas[0]
	for project, err := range admin.api.Projects(bounded(t)) {
		check(t, err)
		for s, err := range admin.api.In(project.ID).SandboxesWhere(bounded(t), client.SandboxFilter{}) {
			t.Fatalf("a sandbox is left in %s: %+v, %v", project.Name, s, err)
		}
	}
	for deadline := time.Now().Add(patience / 3); len(c.leftovers(t)) > 0; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("these are left:\n%s", strings.Join(c.leftovers(t), "\n"))
		}
	}
	admin.succeeds(t, "audit", "verify")
}

func (s *scene) leaveNothing(t *testing.T) {
	s.expectEmpty(t)
	for _, node := range s.nodes {
		eventually(t, "the volumes on "+node.name+" to go", func() bool {
			left, _ := os.ReadDir(node.data.Volumes())
			return len(left) == 0
		})
	}
}
