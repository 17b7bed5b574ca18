package simulated

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/cli"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// envProgram makes the test binary the program hutch.
	envProgram = "HUTCH_TEST_AS_PROGRAM"
	template   = "tiny"
	patience   = 5 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(envProgram) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// cluster embeds the admin's client of its newest replica, in a project that has a quota and a template.
type cluster struct {
	*client.Client
	t        testing.TB
	postgres *testpg.Server
	// dir has the bucket, and the files that all replicas are given.
	dir, database, adminToken, project string
	flags                              []string
	joinToken                          uplink.Token
	replicas                           []*replica
}

// newCluster has one replica, and no node.
func newCluster(t testing.TB, postgres *testpg.Server, flags ...string) *cluster {
	t.Helper()
	database, err := testpg.NewSchema(postgres.URL())
	check(t, err)
	c := &cluster{t: t, postgres: postgres, dir: t.TempDir(), database: database, adminToken: rand.Text() + rand.Text(), project: "tenant", flags: flags}
	check(t, os.Mkdir(filepath.Join(c.dir, "bucket"), 0o700))
	for name, text := range map[string]string{"token": c.adminToken, "key": strings.Repeat("5a", 32), "memory": "what a guest had"} {
		check(t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600))
	}
	admin := c.addReplica().admin
	token, err := admin.CreateNodeToken(t.Context(), apiv1.CreateNodeTokenRequest{})
	check(t, err)
	c.joinToken, err = uplink.ParseToken(token.Token)
	check(t, err)
	_, err = admin.CreateProject(t.Context(), apiv1.CreateProjectRequest{Name: c.project, Quota: apiv1.Quota{Sandboxes: 1_000_000, VCPU: 1_000_000}})
	check(t, err)
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	check(t, files.WriteHeader(&tar.Header{Name: "empty", Mode: 0o644}))
	check(t, files.Close())
	_, err = c.UploadTemplate(t.Context(), template, &archive, apiv1.UploadTemplateOptions{})
	check(t, err)
	return c
}

// replica is a process of `hutch serve`.
type replica struct {
	process *os.Process
	exited  chan struct{}
	logFile string
	// address is that of its cluster listener, and url that of its API.
	address, url string
	admin        *client.Client
}

var listeningPattern = regexp.MustCompile(`(?s)nodes and replicas.*?(127\.0\.0\.1:\d+).*?(http://127\.0\.0\.1:\d+)`)

func (c *cluster) addReplica() *replica {
	t := c.t
	t.Helper()
	data, err := os.MkdirTemp("/tmp", "hutch-replica-") // TMPDIR may be too long for a socket
	check(t, err)
	r := &replica{exited: make(chan struct{}), logFile: filepath.Join(c.dir, fmt.Sprint("log", len(c.replicas)))}
	log, err := os.Create(r.logFile)
	check(t, err)
	defer log.Close()
	program, err := os.Executable()
	check(t, err)
	serve := exec.Command(program, append([]string{
		"serve", "--data", data, "--listen", "127.0.0.1:0", "--cluster-listen", "127.0.0.1:0", "--console-listen", "off",
		"--database", c.database, "--blobs", "file://" + filepath.Join(c.dir, "bucket"), "--default-registry", "127.0.0.1:1",
		"--secrets-key", filepath.Join(c.dir, "key"), "--admin-token-file", filepath.Join(c.dir, "token"), "--requests-per-second", "100000",
	}, c.flags...)...)
	serve.Env = []string{envProgram + "=1", "HUTCH_CONFIG=/dev/null", "PATH=" + os.Getenv("PATH")}
	serve.Stderr, serve.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, serve.Start())
	r.process = serve.Process
	go func() {
		defer close(r.exited)
		_ = serve.Wait() // it is killed
	}()
	t.Cleanup(func() {
		r.kill()
		if text := r.log(); strings.Contains(text, "DATA RACE") {
			t.Errorf("a replica has a race:\n%s", text)
		} else if t.Failed() {
			t.Logf("the end of a replica's log:\n%s", text[max(0, len(text)-3000):])
		}
		check(t, os.RemoveAll(data))
	})
	var found []string
	eventually(t, "the replica listens", func() bool {
		select {
		case <-r.exited:
			t.Fatal("the replica has exited")
		default:
		}
		found = listeningPattern.FindStringSubmatch(r.log())
		return found != nil
	})
	r.address, r.url = found[1], found[2]
	r.admin, err = client.New(r.url, c.adminToken)
	check(t, err)
	c.replicas, c.Client = append(c.replicas, r), r.admin.In(c.project)
	return r
}

func (r *replica) log() string {
	text, _ := os.ReadFile(r.logFile) // then it is empty
	return string(text)
}

func (r *replica) kill() {
	_ = r.process.Kill() // it may have ended
	<-r.exited
}

func (c *cluster) newest() *replica { return c.replicas[len(c.replicas)-1] }

// create fills in the template.
func (c *cluster) create(r apiv1.CreateSandboxRequest) apiv1.Sandbox {
	c.t.Helper()
	r.Template = template
	sandbox, err := c.Create(c.t.Context(), r)
	check(c.t, err)
	return sandbox
}

func (c *cluster) sandbox(id string) apiv1.Sandbox {
	c.t.Helper()
	sandbox, err := c.Sandbox(c.t.Context(), id)
	check(c.t, err)
	return sandbox
}
