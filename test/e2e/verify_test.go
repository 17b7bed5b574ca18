package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/verify"
)

func (h *host) verify(t *testing.T, args ...string) (code int, results []verify.Result) {
	t.Helper()
	got := hutch(t, h.data, append([]string{"verify", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(got.stdout), &results); err != nil {
		t.Fatalf("%+v", got)
	}
	return got.code, results
}

// TestVerifyPasses also runs on Firecracker.
func TestVerifyPasses(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h := connect(t).host(t, "", "--data-listen", "127.0.0.1:0")
		// A few at a time, since all together outlast a test's patience within an emulated host.
		for names := range slices.Chunk(verify.Names(), 4) {
			code, results := h.verify(t, "--strict", "--runtime", runtimeName, "--only", strings.Join(names, ","))
			if code != 0 || len(results) != len(names) {
				t.Errorf("it exited with %d: %+v", code, results)
			}
		}
		h.expectEmpty(t)
	})
}

func TestVerifySaysWhatItCannotCheck(t *testing.T) {
	h := sharedHost(t)
	token, err := h.api.CreateToken(bounded(t), apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeCreate, apiv1.ScopeRead, apiv1.ScopeManage, apiv1.ScopeExec}})
	check(t, err)
	elsewhere := func(args ...string) result {
		command := prepare(t, testhost.Data(t), append([]string{testhost.Program("hutch"), "verify", "--url", h.url, "--only"}, args...)...)
		command.Env = append(command.Env, "HUTCH_TOKEN="+token.Secret)
		return finish(t, command)
	}
	got := elsewhere("jail,token-expiry,egress-ipv4")
	equal(t, "the exit code", got.code, 0)
	for _, words := range []string{"skip  jail ", "on the server's host", "skip  token-expiry ", "pass  egress-ipv4 ", "1 passed, 0 failed, 2 skipped, on "} {
		contains(t, "the table", got.stdout, words)
	}
	equal(t, "the exit code under --strict", elsewhere("jail", "--strict").code, 1)
	contains(t, "a scope that it lacks", elsewhere("stale-ids").stdout, "skip  stale-ids ")
	contains(t, "an unknown check", elsewhere("gaol").stderr, `no check "gaol"`)
}

// passing is a request on its way to the server. To weaken a protection, a test changes it or acts beside it.
type passing struct {
	*http.Request
	t    *testing.T
	host *host
	body map[string]any
}

var (
	sandboxInPath = regexp.MustCompile(`sbx_[0-9a-f-]{36}`)
	trailingJunk  = regexp.MustCompile(`(proc_[0-9a-f-]{36})0/`)
)

func (p *passing) is(method, pathEnd string) bool {
	return p.Method == method && strings.HasSuffix(p.URL.Path, pathEnd)
}
func (p *passing) creates() bool    { return p.is("POST", "/sandboxes") }
func (p *passing) sandbox() sandbox { return sandbox{p.host, sandboxInPath.FindString(p.URL.Path)} }

// runs reports whether it is a command that has those words.
func (p *passing) runs(words string) bool {
	return p.is("POST", "/commands") && strings.Contains(fmt.Sprint(p.body["command"]), words)
}

func (p *passing) set(when bool, key, value string) {
	if when {
		p.body[key] = json.RawMessage(value)
	}
}

// before runs a script as root in the sandbox, before each command that has those words.
func (p *passing) before(words, text string) {
	if p.runs(words) {
		request := script(text)
		request.User = "root"
		_, _ = p.host.api.Exec(p.Context(), p.sandbox().id, request, nil, nil)
	}
}

func (p *passing) asAdmin(when bool) {
	if when {
		p.Header.Set("Authorization", "Bearer "+p.host.token)
	}
}

// ignore turns a change into one that changes nothing.
func (p *passing) ignore(when bool) {
	if when {
		p.Method, p.URL.Path, p.body = "POST", p.sandbox().path()+":wake", map[string]any{}
	}
}

const (
	allowAll  = `{"egress":{"default_action":"allow"}}`
	roomy     = `{"vcpu":1,"memory_mib":1024,"disk_mib":10240}`
	canaryArg = 4
)

// weakenings have, for each check, what it has to say of a server with that fault.
var weakenings = map[string]struct {
	says   string
	weaken func(*passing)
}{
	"host-files": {"sees the host's /hutch-verify-", func(p *passing) {
		if p.runs("/proc/mounts") {
			p.before("", fmt.Sprint("touch /", p.body["command"].([]any)[canaryArg]))
		}
	}},
	"host-environment": {"AWS_SECRET", func(p *passing) { p.set(p.creates(), "env", `{"AWS_SECRET":"x"}`) }},
	"host-sockets": {"/run/docker.sock", func(p *passing) {
		p.before("find", `python -c 'import socket; socket.socket(socket.AF_UNIX).bind("/run/docker.sock")'`)
	}},
	"user": {`run as "root"`, func(p *passing) { p.set(p.runs(""), "user", `"root"`) }},
	"jail": {"not held to", func(p *passing) {
		if p.runs("") {
			check(p.t, cellOf(p.t, p.sandbox().folder()).Group.LimitCPU(64_000))
		}
	}},
	"memory":    {"exit code 0", func(p *passing) { p.set(p.creates(), "resources", roomy) }},
	"processes": {"exit code 0", func(p *passing) { p.set(p.creates(), "resources", roomy) }},
	"disk":      {"exit code 0", func(p *passing) { p.set(p.creates(), "resources", roomy) }},
	"descriptors": {"got no error", func(p *passing) {
		if p.runs("dup") {
			p.body["command"] = append([]any{"prlimit", "--nofile=100000"}, p.body["command"].([]any)...)
		}
	}},
	"command-limits":  {"output_limit", func(p *passing) { delete(p.body, "limits") }},
	"lingering-child": {"outlasted its timeout", func(p *passing) { delete(p.body, "timeout") }},
	"lifetime":        {"still there", func(p *passing) { p.ignore(p.Method == http.MethodPatch) }},
	"egress-dns":      {"was not denied", func(p *passing) { p.set(p.creates(), "network_policy", allowAll) }},
	"egress-ipv4":     {"was not denied", func(p *passing) { p.set(p.creates(), "network_policy", allowAll) }},
	"egress-ipv6":     {"was not denied", func(p *passing) { p.set(p.creates(), "network_policy", allowAll) }},
	"egress-host": {"was not denied", func(p *passing) {
		if p.runs("") {
			check(p.t, os.WriteFile(filepath.Join(p.sandbox().folder(), gateway.OpenFile), []byte("127.0.0.1\n"), 0o600))
			p.sandbox().update(p.t, "--network all")
		}
	}},
	"egress-proxy": {"https_proxy", func(p *passing) { p.set(p.creates(), "env", `{"https_proxy":"http://127.0.0.1:1"}`) }},
	"egress-allowed": {"was not denied", func(p *passing) {
		p.set(p.Method == http.MethodPatch, "network_policy", `{"mode":"set","policy":`+allowAll+`}`)
	}},
	"egress-denial": {"does not name the denial", func(p *passing) { p.set(p.creates(), "network_policy", allowAll) }},
	"template": {"has other files", func(p *passing) {
		if machines(p.host.data.Sandboxes()) > 1 {
			p.before("md5sum", "echo >>/etc/passwd")
		}
	}},
	"token-separation": {"may only read", func(p *passing) { p.asAdmin(p.runs("")) }},
	"token-expiry":     {"works after its expiry", func(p *passing) { delete(p.body, "expires_in") }},
	"token-rotation":   {"works after its overlap", func(p *passing) { p.set(p.is("POST", ":rotate"), "overlap", `"1h"`) }},
	"attachments":      {"0 got 200", func(p *passing) { p.URL.Path = trailingJunk.ReplaceAllString(p.URL.Path, "$1/") }},
	"origins":          {"pages of any origin", func(*passing) {}},
	"suspend":          {"one in memory", func(p *passing) { p.URL.Path = strings.Replace(p.URL.Path, ":suspend", ":stop", 1) }},
	"stale-ids":        {"after a sandbox's deletion", func(p *passing) { p.ignore(p.Method == http.MethodDelete) }},
	"leftovers":        {"is left", func(p *passing) { p.ignore(p.Method == http.MethodDelete) }},
}

// weakened is a way to the server that also lets every origin in.
func (h *host) weakened(t *testing.T, weaken func(*passing)) string {
	target, err := url.Parse(h.url)
	check(t, err)
	onward := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := &passing{Request: r, t: t, host: h}
		_ = json.NewDecoder(r.Body).Decode(&p.body) // many have none
		if weaken(p); p.body != nil {
			body, _ := json.Marshal(p.body)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		w.Header().Set("Access-Control-Allow-Origin", "*")
		onward.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func TestEachCheckFailsWhenItsProtectionIsWeakened(t *testing.T) {
	n := connect(t)
	// These only wait, and so have a server to themselves.
	waiting := []string{"lifetime", "token-expiry", "token-rotation"}
	for group, names := range map[string][]string{
		"waiting": waiting, "working": slices.DeleteFunc(verify.Names(), func(name string) bool { return slices.Contains(waiting, name) }),
	} {
		t.Run(group, func(t *testing.T) {
			t.Parallel()
			h := n.host(t, "", "--runtime", "gvisor")
			for _, name := range names {
				w, known := weakenings[name]
				if !known {
					t.Fatalf("no test weakens what %s checks", name)
				}
				code, results := h.verify(t, "--url", h.weakened(t, w.weaken), "--only", name)
				if code != 1 || results[0].Status != verify.Failed || !strings.Contains(results[0].Detail, w.says) {
					t.Errorf("it exited with %d, and did not say %q: %+v", code, w.says, results)
				}
			}
		})
	}
}

func TestVerifyWithinAProjectsQuota(t *testing.T) {
	h := buildHost(t)
	app := h.project(t, "app")
	h.call(t, http.MethodPatch, "/v1/projects/app", `{"quota":{"sandboxes":1}}`).expect(t, http.StatusOK)
	contains(t, "a check of two sandboxes", app.remote(t, "verify", "--only", "memory").stdout, "skip  memory ")
	maker := app.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeCreate, apiv1.ScopeRead, apiv1.ScopeExec}})
	contains(t, "a token that cannot delete", maker.remote(t, "verify", "--only", "user").stdout, "skip  user ")
	app.expectEmpty(t)
}

func TestVerifyTakesNoRateLimitForARefusal(t *testing.T) {
	h := sharedHost(t)
	target, err := url.Parse(h.weakened(t, weakenings["attachments"].weaken))
	check(t, err)
	var limited atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if trailingJunk.MatchString(r.URL.Path) && !limited.Swap(true) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer front.Close()
	_, results := h.verify(t, "--url", front.URL, "--only", "attachments")
	contains(t, "what it says", results[0].Detail, weakenings["attachments"].says)
}

func TestAnInterruptedVerifyLeavesNoSandbox(t *testing.T) {
	h := buildHost(t)
	process := make(chan *os.Process, 1)
	front := h.weakened(t, func(p *passing) {
		if p.creates() {
			_ = (<-process).Signal(os.Interrupt) // the exit code tells
			// The request goes on, whether or not its client waits for the answer.
			*p.Request = *p.WithContext(t.Context())
		}
	})
	command := prepare(t, h.data, testhost.Program("hutch"), "verify", "--url", front, "--only", "user")
	check(t, command.Start())
	process <- command.Process
	equal(t, "its end", fmt.Sprint(command.Wait()), "exit status 130")
	equal(t, "the record", h.audited(t, client.AuditFilter{Action: "sandbox"}), "sandbox.create ok\nsandbox.delete ok\n")
}
