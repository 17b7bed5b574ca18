package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func (h *host) spares() []string {
	folders, _ := filepath.Glob(h.data.Spares() + "/*")
	return folders
}

// begun is create, and says whether the sandbox came from a pool.
func (h *host) begun(t testing.TB, request apiv1.CreateSandboxRequest) (s sandbox, fromPool bool) {
	t.Helper()
	request.Template = cmp.Or(request.Template, apiv1.DefaultTemplate)
	accepted, err := h.api.BeginCreate(bounded(t), request)
	check(t, err)
	t.Cleanup(func() { _ = h.api.Delete(context.Background(), accepted.SandboxID) })
	check(t, h.api.Wait(bounded(t), accepted))
	return sandbox{h, accepted.SandboxID}, h.call(t, http.MethodGet, "/v1/operations/"+accepted.OperationID, "").get("result.from_pool") == "true"
}

// pooled creates until it has a hit, since nothing tells a client that a spare is ready.
func (h *host) pooled(t testing.TB, request apiv1.CreateSandboxRequest) sandbox {
	t.Helper()
	for wait := 200 * time.Millisecond; wait < patience; wait *= 2 {
		s, fromPool := h.begun(t, request)
		if fromPool {
			return s
		}
		check(t, h.api.Delete(bounded(t), s.id))
		time.Sleep(wait)
	}
	t.Fatal("no create found a spare")
	return sandbox{}
}

// TestAPooledSandboxIsLikeAnyOther also runs on Firecracker.
func TestAPooledSandboxIsLikeAnyOther(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		n := connect(t)
		h := n.host(t, "", "--runtime", runtimeName)
		used := h.pooled(t, apiv1.CreateSandboxRequest{})
		const draw = "uname -n; python3 -c 'import random, uuid; print(random.random(), uuid.uuid4())'; od -An -N16 -tx8 /dev/urandom"
		drawn := strings.Fields(used.sh(t, "touch left /dev/shm/left; "+draw))
		check(t, h.api.Delete(bounded(t), used.id))

		// What differs from one request to the next causes no miss.
		s := h.pooled(t, apiv1.CreateSandboxRequest{
			Env: map[string]string{"A": "a"}, Metadata: map[string]any{"k": "v"}, NoNewPrivileges: true,
			NetworkPolicy: &apiv1.NetworkPolicy{Version: "v1", Egress: apiv1.Egress{DefaultAction: "deny", Allow: []apiv1.Destination{{Domain: "web.test"}}}},
		})
		equal(t, "its name, its environment and its files", s.sh(t, "uname -n; echo $A; ls . /dev/shm | grep left || true"), "sbx-"+s.id[len(s.id)-12:]+"\na")
		for i, value := range strings.Fields(s.sh(t, draw)) {
			equal(t, "whether two sandboxes had "+value, value == drawn[i], false)
		}
		s.expectHostsTime(t)
		equal(t, "its network", s.sh(t, "curl -s http://web.test/; curl -s http://six.test/ || echo no more"), "hello web.test\nno more")
		equal(t, "whether it still gives way", cellOf(t, s.folder()).Group.Yields(), false)

		eventually(t, "the next spare", func() bool { return machines(h.data.Spares()) > 0 })
		h.kill()
		h = h.again(t, "--pool-mib", "0")
		equal(t, "the spares after a crash", len(h.spares())+machines(h.data.Spares()), 0)
		s.host = h
		equal(t, "the sandbox after it", s.sh(t, "echo $A"), "a")
	})
}

func TestPoolsFollowDemandAndEndWithTheirTemplate(t *testing.T) {
	h := ownHost(t, testhost.Data(t), withoutVMs...)
	_, fromPool := h.begun(t, apiv1.CreateSandboxRequest{NoPool: true})
	time.Sleep(300 * time.Millisecond)
	equal(t, "a create that takes no part", fmt.Sprint(fromPool, h.spares()), "false []")

	s := h.plain(t)
	s.sh(t, "touch own")
	snapshot := s.snapshot(t, "")
	h.cli(t, "snapshot", "save", snapshot.ID, "ticking", "--start", "while :; do echo >>/tmp/ticks; sleep .05; done")
	h.cli(t, "snapshot", "rm", snapshot.ID)
	ticking := apiv1.CreateSandboxRequest{Template: "ticking"}
	check(t, h.api.Delete(bounded(t), h.pooled(t, ticking).id))
	// Its start command is frozen in the pool, and goes on after the claim.
	time.Sleep(5 * time.Second)
	s = h.pooled(t, ticking)
	s.sh(t, `n=$(wc -l </tmp/ticks); echo $n; test $n -lt 80; until [ $(wc -l </tmp/ticks) -gt $n ]; do sleep .05; done`)
	h.cli(t, "rm", s.id)

	before := len(h.spares())
	burst := []string{"rm"}
	for range 6 {
		created := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"ticking"}`, "Prefer", "respond-async")
		burst = append(burst, created.get("sandbox_id"))
	}
	eventually(t, "the pool to grow", func() bool { return len(h.spares()) > before+1 })
	h.cli(t, burst...)
	h.cli(t, "template", "rm", "ticking")
	eventually(t, "its spares to go, and those of base to stay", func() bool { return len(h.spares()) == 1 && machines(h.data.Spares()) == 1 })

	// One that dies is replaced, and is never handed out.
	dead := h.spares()[0]
	eventually(t, "a spare to die", func() bool {
		for _, pid := range cellOf(t, dead).Group.Processes() {
			return syscall.Kill(pid, syscall.SIGKILL) == nil
		}
		return false
	})
	equal(t, "a sandbox then", h.plain(t).sh(t, "echo fine"), "fine")
	eventually(t, "the dead one to go", func() bool { _, err := os.Stat(dead); return err != nil })
	check(t, h.stop())
	equal(t, "the spares without a server", len(h.spares())+machines(h.data.Spares()), 0)
}

func TestPoolsGiveWayToSandboxes(t *testing.T) {
	h := ownHost(t, testhost.Data(t), append(withoutVMs, "--memory-budget", "512", "--pool-mib", "512")...)
	request := apiv1.CreateSandboxRequest{Resources: &apiv1.Resources{MemoryMiB: new(512)}}
	s := h.pooled(t, request)
	eventually(t, "a spare", func() bool { return len(h.spares()) > 0 })
	s.sh(t, "head -c 200M /dev/urandom >/dev/shm/held; python3 -c 'import time; b = b\"x\" * (180 << 20); time.sleep(600)' >/dev/null 2>&1 &")
	eventually(t, "the spares to give their memory up", func() bool { return len(h.spares()) == 0 })
	h.cli(t, "rm", s.id)

	// They give up their users too.
	h = ownHost(t, testhost.Data(t), append(withoutVMs, "--jail-users", "1901000100-1901000101")...)
	h.pooled(t, apiv1.CreateSandboxRequest{})
	eventually(t, "a spare to have the other user", func() bool { return machines(h.data.Spares()) > 0 })
	_, fromPool := h.begun(t, apiv1.CreateSandboxRequest{NoPool: true})
	equal(t, "whether a spare was taken", fromPool, false)
}

func TestACreateTellsItsStages(t *testing.T) {
	h := sharedHost(t)
	for body, stages := range map[string]string{`,"no_pool":true`: "restore", "": "(claim|restore)"} {
		created := h.wait(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"`+body+`}`)
		header := regexp.MustCompile(`;dur=\d+\.\d\d`).ReplaceAllString(created.header.Get("Server-Timing"), "")
		if !regexp.MustCompile(`^check, queue, record, (boot, )?` + stages + `, network, agent, total$`).MatchString(header) {
			t.Errorf("Server-Timing is %q", created.header.Get("Server-Timing"))
		}
		h.cli(t, "rm", created.get("sandbox_id"))
	}
}
