package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// browserTest runs a file of internal/console/test.
func (h *host) browserTest(t *testing.T, file string, more ...string) {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if program, err := exec.LookPath(name); err == nil {
			h.runSuite(t, nodePassed, append(more, "BROWSER_PROGRAM="+program), "node", "--test", "--test-reporter=tap", "../../internal/console/test/"+file)
			return
		}
	}
	t.Fatal("there is no Chromium: `scripts/need.sh browser console` installs it")
}

func TestConsoleInABrowser(t *testing.T) {
	connect(t).host(t, "").browserTest(t, "story.test.mjs")
}

func TestConsoleListsACrowd(t *testing.T) {
	h := hostWithRecords(t, 10_000)
	var oldest string
	for s, err := range h.api.Sandboxes(bounded(t)) {
		check(t, err)
		oldest = s.ID
	}
	h.browserTest(t, "crowd.test.mjs", "OLDEST_SANDBOX="+oldest)
}

// signedIn is what a browser holds.
type signedIn struct{ origin, cookie, key string }

func (h *host) consoleLink(t *testing.T) (origin, secret string) {
	t.Helper()
	link, err := h.api.ConsoleLink(bounded(t))
	check(t, err)
	origin, secret, _ = strings.Cut(link.URL, "/#/sign-in/")
	return origin, secret
}

func spendLink(t *testing.T, origin, secret string, headers ...string) page {
	t.Helper()
	return visit(t, http.MethodPost, origin+"/session", fmt.Sprintf(`{"link":%q}`, secret), headers...)
}

func (h *host) signIn(t *testing.T) signedIn {
	t.Helper()
	origin, secret := h.consoleLink(t)
	got := spendLink(t, origin, secret, "Origin", origin)
	var granted struct{ Key string }
	check(t, json.Unmarshal([]byte(got.text), &granted))
	cookie, attributes, _ := strings.Cut(got.header.Get("Set-Cookie"), ";")
	contains(t, "the cookie", attributes, "HttpOnly; SameSite=Strict")
	return signedIn{origin, cookie, granted.Key}
}

func (b signedIn) ask(t *testing.T, method, path string, headers ...string) page {
	t.Helper()
	return visit(t, method, b.origin+path, "", append([]string{"Cookie", b.cookie, "Hutch-Console-Key", b.key, "Origin", b.origin}, headers...)...)
}

func (b signedIn) dial(t *testing.T, session reply, origin string) (*websocket.Conn, error) {
	t.Helper()
	options := &websocket.DialOptions{HTTPHeader: http.Header{"Cookie": {b.cookie}, "Origin": {origin}}}
	conn, _, err := websocket.Dial(bounded(t), b.origin+session.get("attach.url")+"?console_key="+b.key, options) //nolint:bodyclose // Dial does
	return conn, err
}

func TestConsoleTakesOnlyItsOwnPage(t *testing.T) {
	h := sharedHost(t)
	s, browser, other := h.plain(t), h.signIn(t), h.signIn(t)
	const get, identity = http.MethodGet, "/v1/identity"
	origin, unspent := h.consoleLink(t)
	port := s.session(t, "port", `{"port":80,"protocol":"http"}`)
	for what, c := range map[string]struct {
		got  page
		want int
	}{
		"its own page":            {browser.ask(t, get, identity), http.StatusOK},
		"the cookie alone":        {signedIn{origin, browser.cookie, ""}.ask(t, get, identity), http.StatusUnauthorized},
		"the key alone":           {signedIn{origin, "", browser.key}.ask(t, get, identity), http.StatusUnauthorized},
		"another's key":           {signedIn{origin, browser.cookie, other.key}.ask(t, get, identity), http.StatusUnauthorized},
		"the admin token":         {visit(t, get, origin+identity, "", "Authorization", "Bearer "+h.token), http.StatusUnauthorized},
		"a sign-in as a link":     {spendLink(t, origin, strings.SplitN(browser.cookie, "=", 2)[1]+browser.key, "Origin", origin), http.StatusUnauthorized},
		"another port's page":     {browser.ask(t, get, identity, "Origin", "http://127.0.0.1:1"), http.StatusForbidden},
		"a sandboxed page":        {browser.ask(t, get, identity, "Origin", "null"), http.StatusForbidden},
		"a sibling's image":       {browser.ask(t, get, identity, "Origin", "", "Sec-Fetch-Site", "same-site"), http.StatusForbidden},
		"a change with no Origin": {browser.ask(t, http.MethodDelete, s.path(), "Origin", ""), http.StatusForbidden},
		"another page's sign-in":  {spendLink(t, origin, unspent, "Origin", "http://127.0.0.1:1"), http.StatusForbidden},
		"a link from a sign-in":   {browser.ask(t, http.MethodPost, "/v1/console-links"), http.StatusForbidden},
		"a guest's port":          {browser.ask(t, get, port.get("attach.url"), "Authorization", "Bearer "+port.get("attach.token")), http.StatusNotFound},
		"a folder of its files":   {visit(t, get, origin+"/lib", ""), http.StatusNotFound},
	} {
		equal(t, what+", with "+c.got.text, c.got.status, c.want)
		contains(t, "the policy for "+what, c.got.header.Get("Content-Security-Policy"), "sandbox")
	}
	for _, path := range []string{"/", identity} {
		rebound, err := http.NewRequestWithContext(bounded(t), get, origin+path, nil)
		check(t, err)
		rebound.Host, rebound.Header = "rebound.test", http.Header{"Cookie": {browser.cookie}, "Hutch-Console-Key": {browser.key}}
		got, err := apiConnections.Do(rebound)
		check(t, err)
		check(t, got.Body.Close())
		equal(t, path+" by another name", got.StatusCode, http.StatusForbidden)
	}
	if policy := visit(t, get, origin, "").header.Get("Content-Security-Policy"); strings.Contains(policy, "unsafe") || !strings.Contains(policy, "trusted-types 'none'") {
		t.Errorf("the page's policy is %s", policy)
	}
	h.as(unspent).call(t, get, identity, "").expect(t, http.StatusUnauthorized)
	equal(t, "a link's first use", spendLink(t, origin, unspent, "Origin", origin).status, http.StatusOK)
	equal(t, "its second", spendLink(t, origin, unspent, "Origin", origin).status, http.StatusUnauthorized)

	terminal := s.session(t, "terminal", "{}")
	for what, refused := range map[string][2]string{"another origin": {"http://127.0.0.1:1", browser.key}, "no origin": {"", browser.key}, "no key": {origin, ""}} {
		if _, err := (signedIn{origin, browser.cookie, refused[1]}).dial(t, terminal, refused[0]); err == nil {
			t.Errorf("a WebSocket was opened with %s", what)
		}
	}
	conn, err := browser.dial(t, terminal, origin)
	check(t, err)
	defer conn.CloseNow() //nolint:errcheck // the server has closed it
	open := socket{conn, bounded(t)}
	open.send(t, `{"type":"attach","token":%q}`, terminal.get("attach.token"))
	open.until(t, "process_started")
	equal(t, "signing out", browser.ask(t, http.MethodDelete, "/session").status, http.StatusOK)
	for err == nil {
		_, _, err = conn.Read(open.ctx)
	}
	check(t, open.ctx.Err())
	equal(t, "after that", browser.ask(t, get, identity).status, http.StatusUnauthorized)
	equal(t, "another browser", other.ask(t, get, identity).status, http.StatusOK)
	if log := h.log.String() + h.audited(t, client.AuditFilter{Action: "console"}, "actor"); strings.Contains(log, browser.key) || !strings.Contains(log, "console.sign_out ok admin") {
		t.Errorf("the log and the audit record have:\n%s", log)
	}
}

func TestConsoleKeepsItsAddressAndItsSignIns(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	rotated := h.bound(t, apiv1.Bounds{})
	admin, narrow := h.signIn(t), rotated.signIn(t)
	h.kill()
	h = h.again(t)
	equal(t, "the admin's after a restart", admin.ask(t, http.MethodGet, "/v1/host").status, http.StatusOK)
	equal(t, "a token's, at the admin's route", narrow.ask(t, http.MethodGet, "/v1/host").status, http.StatusForbidden)
	_, err := h.api.RotateToken(bounded(t), rotated.tokenID(t), apiv1.RotateTokenRequest{})
	check(t, err)
	contains(t, "a rotated token's", narrow.ask(t, http.MethodGet, "/v1/identity").text, apiv1.ReasonTokenRotated)
	check(t, h.stop())

	for flags, want := range map[string]string{
		"--console-listen :0 --insecure-http":                              "--console-url",
		"--console-listen :0 --console-url http://console.test":            "beyond loopback",
		"--console-listen 127.0.0.1:0 --console-url https://a.test/below/": "no path",
	} {
		contains(t, flags, hutch(t, h.data, slices.Concat([]string{"serve", "--listen", "127.0.0.1:0"}, strings.Fields(flags))...).stderr, want)
	}
	h = h.again(t, "--console-listen", "off")
	contains(t, "a link with no console", hutch(t, h.data, "console").stderr, "no console")
	check(t, h.stop())
	h = h.again(t, "--console-listen", strings.TrimPrefix(admin.origin, "http://"), "--console-url", "https://Console.test/")
	origin, _ := h.consoleLink(t)
	equal(t, "the address behind a proxy", origin, "https://console.test")
	equal(t, "loopback, then", admin.ask(t, http.MethodGet, "/").status, http.StatusForbidden)
}
