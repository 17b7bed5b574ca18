package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/e2b"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestClientsOfE2B(t *testing.T) {
	n := connect(t)
	h := n.host(t, "[network.ceiling]\ndeny = [\"billing.test\"]")
	n.locked(func() { n.zone["billing.test."] = "A 203.0.113.30" })
	t.Run("inside", func(t *testing.T) { h.pytest(t, "test_inside.py") })
	t.Run("lifecycle", func(t *testing.T) { h.pytest(t, "test_lifecycle.py") })
	t.Run("JavaScript", func(t *testing.T) { h.nodeTest(t, "e2b.test.mjs") })
	t.Run("network", func(t *testing.T) {
		h.pytest(t, "test_network.py")
		for _, want := range []webRequest{
			{"api.test", "/first", "Bearer first-value;"}, {"api.test", "/echo", "Bearer second-value;"},
			{"web.test", "/wide", "wide"}, {"a.wild.test", "/narrow", "narrow"},
		} {
			equal(t, "the requests for "+want.path, n.sent(want.host, want.path, want.authorization), 1)
		}
		record := h.cli(t, "audit", "--json", "--action", "sandbox.create")
		if contains(t, "the audit record", record, "*.wild.test"); strings.Contains(record, "narrow") {
			t.Error("the audit record has a header's value")
		}
	})
}

// TestE2BFilesOnAVM has what depends on the guest's kernel.
func TestE2BFilesOnAVM(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", cmp.Or(os.Getenv(testhost.EnvRuntime), "qemu"))
	h.pytest(t, "test_inside.py", "-k", "test_files or anywhere or polled or joined")
}

// atDoor makes a request with headers, which come in pairs, and returns its status and its body.
func (h *host) atDoor(t testing.TB, method, path, body string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), method, h.url+path, strings.NewReader(body))
	check(t, err)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

func (h *host) withKey(t testing.TB, method, path, body string) (int, string) {
	t.Helper()
	return h.atDoor(t, method, path, body, "X-API-Key", e2b.KeyOf(h.token))
}

type doorSandbox struct {
	ID      string `json:"sandboxID"`
	Access  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

func (h *host) throughDoor(t testing.TB, path, body string) (s doorSandbox) {
	t.Helper()
	status, text := h.withKey(t, http.MethodPost, path, body)
	if check(t, json.Unmarshal([]byte(text), &s)); s.Access == "" {
		t.Fatal(status, text)
	}
	return s
}

// reads gives the statuses of a download with the access token, and with a URL that it has signed.
func (s doorSandbox) reads(t testing.TB, h *host) (statuses [2]int) {
	t.Helper()
	sum := sha256.Sum256([]byte("/etc/hosts:read::" + s.Access))
	signature := strings.ReplaceAll(base64.RawStdEncoding.EncodeToString(sum[:]), "+", "%2B")
	statuses[0], _ = h.atDoor(t, http.MethodGet, "/files?path=/etc/hosts", "", "E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Access)
	statuses[1], _ = h.atDoor(t, http.MethodGet, "/files?path=/etc/hosts&signature=v1_"+signature, "")
	return statuses
}

func TestAnE2BSandboxIsBoundByItsToken(t *testing.T) {
	admin := ownHost(t, testhost.Data(t))
	const plain = `{"templateID":"base"}`
	ok, unauthorized := [2]int{http.StatusOK, http.StatusOK}, [2]int{http.StatusUnauthorized, http.StatusUnauthorized}
	bounded := admin.bound(t, apiv1.Bounds{MemoryMiB: 512, Egress: &apiv1.EgressCeiling{Allow: []apiv1.Destination{{Domain: "web.test"}}}})
	s, other := bounded.throughDoor(t, "/v2/sandboxes", plain), admin.throughDoor(t, "/sandboxes", plain)

	_, described := bounded.withKey(t, http.MethodGet, "/sandboxes/"+s.ID, "")
	contains(t, "the default network", described, `"allowOut":["web.test"],"denyOut":["0.0.0.0/0"]`)
	for _, beyond := range []string{`"memoryMB":1024`, `"network":{"allowOut":["other.test"]}`, `"network":{"denyOut":["203.0.113.1"]}`} {
		status, _ := bounded.withKey(t, http.MethodPost, "/v2/sandboxes", `{"templateID":"base",`+beyond+`}`)
		equal(t, beyond, status, http.StatusForbidden)
	}
	status, _ := admin.project(t, "apart").withKey(t, http.MethodPost, "/sandboxes/"+s.ID+"/connect", "")
	equal(t, "another project's connect", status, http.StatusNotFound)
	status, text := admin.withKey(t, http.MethodPost, "/v2/sandboxes", `{"templateID":"base","gpus":1}`)
	contains(t, http.StatusText(status), text, `does not support \"gpus\"`)

	equal(t, "its own token", s.reads(t, admin), ok)
	equal(t, "its traffic token", doorSandbox{ID: s.ID, Access: s.Traffic}.reads(t, admin), unauthorized)
	equal(t, "another sandbox's", doorSandbox{ID: s.ID, Access: other.Access}.reads(t, admin)[0], http.StatusUnauthorized)
	admin.as(s.Access).call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusUnauthorized)
	manager := admin.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeRead, apiv1.ScopeManage}})
	equal(t, "that of a token without files:read", manager.throughDoor(t, "/sandboxes/"+s.ID+"/connect", "").reads(t, admin),
		[2]int{http.StatusForbidden, http.StatusForbidden})

	blind := admin.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeCreate, apiv1.ScopeManage}})
	for path, body := range map[string]string{"/sandboxes": plain, "/sandboxes/" + s.ID + "/fork": ""} {
		status, _ = blind.withKey(t, http.MethodPost, path, body)
		equal(t, path+" without sandboxes:read", status, http.StatusForbidden)
	}
	_, listed := admin.withKey(t, http.MethodGet, "/v2/sandboxes", "")
	equal(t, "the sandboxes after those refusals", strings.Count(listed, `"sandboxID"`), 2)

	admins := admin.throughDoor(t, "/sandboxes/"+s.ID+"/connect", "")
	issuer := bounded.tokenID(t)
	admin.kill()
	admin = admin.again(t)
	equal(t, "after a restart", s.reads(t, admin), ok)
	contains(t, "the audit record", admin.cli(t, "audit", "--action", "file.download"), issuer)
	admin.cli(t, "token", "revoke", issuer)
	equal(t, "after a revocation", s.reads(t, admin), unauthorized)
	equal(t, "another holder's", admins.reads(t, admin), ok)
}

type doorDetail struct {
	EndAt   time.Time `json:"endAt"`
	Network struct {
		AllowPublicTraffic bool `json:"allowPublicTraffic"`
	} `json:"network"`
}

func (s sandbox) shownAtDoor(t *testing.T) (shown doorDetail) {
	t.Helper()
	status, text := s.withKey(t, http.MethodGet, "/sandboxes/"+s.id, "")
	equal(t, text, status, http.StatusOK)
	check(t, json.Unmarshal([]byte(text), &shown))
	return shown
}

func TestTimeoutsAcrossTheDoors(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	expectLeft := func(what string, end time.Time, want time.Duration) {
		t.Helper()
		if left := time.Until(end); left > want || left < want/2 {
			t.Errorf("%s has %s left, not about %s", what, left, want)
		}
	}
	expire := func(s sandbox) {
		t.Helper()
		h.cli(t, "suspend", s.id)
		status, text := h.withKey(t, http.MethodPost, "/sandboxes/"+s.id+"/timeout", `{"timeout":0}`)
		equal(t, text, status, http.StatusNoContent)
	}

	source := sandbox{h, "sbx_" + uuid.MustParse(h.throughDoor(t, "/sandboxes", `{"templateID":"base","timeout":900}`).ID).String()}
	expire(source)
	fork := h.made(t, "fork", source.id)[0].shownAtDoor(t)
	expectLeft("a fork of one whose timeout passed in a pause", fork.EndAt, 900*time.Second)
	equal(t, "whether a native fork's ports are public", fork.Network.AllowPublicTraffic, false)
	expectLeft("a fork with a lifetime", h.made(t, "fork", source.id, "--lifetime", "5h")[0].shownAtDoor(t).EndAt, 5*time.Hour)

	native := h.made(t, "create", "--lifetime", "1h")[0]
	expire(native)
	h.cli(t, "wake", native.id)
	expectLeft("a native sandbox after its wake", native.shownAtDoor(t).EndAt, 300*time.Second)
	h.throughDoor(t, "/sandboxes/"+native.id+"/connect", `{"timeout":36000}`)
	expectLeft("one whose lifetime ends before its timeout", native.shownAtDoor(t).EndAt, time.Hour)
}
