package e2e

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// attempt is a script, what it prints, and a denial that its exit has to report, or else none.
type attempt struct{ script, prints, denial string }

// prelude is for attempts. A hang prints "timed out", which none expects.
const prelude = `exec 2>&1
get() { curl -sS --max-time 120 --cacert /tmp/ca.pem "$@"; }
tcp() { timeout 60 bash -c 'exec 3<>/dev/tcp/$0/$1 && echo ping >&3 && head -n 1 <&3' "$@"; }
udp() { timeout 60 bash -c 'exec 3<>/dev/udp/$0/$1 && echo ping >&3 && head -c 5 <&3' "$@"; }
`

func (s sandbox) try(t *testing.T, attempts ...attempt) {
	t.Helper()
	for _, a := range attempts {
		stdout, _, exit := s.exec(t, script(prelude+a.script))
		var denials []string
		for _, d := range exit.EgressDenied {
			denials = append(denials, fmt.Sprint(d.Protocol, " ", d.Destination, " ", d.Reason))
		}
		if !strings.Contains(stdout, a.prints) || a.denial == "" && denials != nil || a.denial != "" && !slices.Contains(denials, a.denial) {
			t.Errorf("%s\nprinted %q with the denials %q\nwant    %q with %q", a.script, stdout, denials, a.prints, a.denial)
		}
	}
}

const listed = "--allow WEB.test. --allow *.wild.test:443 --deny bad.wild.test --allow bücher.test --allow six.test --allow echo.test:7,22 " +
	"--allow 203.0.113.128/25:80 --allow git.test --allow index.test --allow cdn.test --allow inward.test --allow local.test"

var underLists = []attempt{
	{"get http://web.test/ https://web.test/ https://a.wild.test/", "hello web.test\nhello web.test\nhello a.wild.test", ""},
	{"get http://xn--bcher-kva.test/ https://six.test/address", "hello xn--bcher-kva.test\n[2001:db8:1::10]:443", ""},
	{"get http://203.0.113.200/", "hello 203.0.113.200", ""},
	{"tcp echo.test 7; udp echo.test 7; tcp six.test 7; udp six.test 7; tcp echo.test 22", "ping\nping\nping\nping\nSSH-2.0", ""},
	{"get https://web.test/zeros/10000000 | get --data-binary @- https://web.test/sum", fmt.Sprintf("10000000 %x", sha256.Sum256(make([]byte, 1e7))), ""},
	{"git -c http.sslCAInfo=/tmp/ca.pem clone https://git.test/repo.git && ls -d repo/.git", "repo/.git", ""},

	{"get http://unlisted.test/", "Could not resolve", "dns unlisted.test not_allowed"},
	{"get https://unlisted.test/", "Could not resolve", "dns unlisted.test not_allowed"},
	{"tcp unlisted.test 7", "not known", "dns unlisted.test not_allowed"},
	{"git clone https://unlisted.test/repo.git denied", "Could not resolve", "dns unlisted.test not_allowed"},
	{"get https://bad.wild.test/", "Could not resolve", "dns bad.wild.test deny_rule"},
	{"get http://echo.test/", "Couldn't connect", "tcp echo.test:80 not_allowed"},
	{"tcp 203.0.113.99 7", "refused", "tcp 203.0.113.99:7 not_allowed"},
	{"udp 203.0.113.99 7", "refused", "udp 203.0.113.99:7 not_allowed"},
	{"tcp 2001:db8:1::99 7", "refused", "tcp [2001:db8:1::99]:7 not_allowed"},
	{"get http://inward.test/", "Could not resolve", "dns inward.test closed_range"},
	{"getent hosts local.test || echo none", "none", "dns local.test closed_range"},

	// Sharing an address with an allowed name gains nothing, and neither does that name on another address.
	{"get --connect-to ::web.test: http://other.test/", "hutch: denied other.test:80", "tcp other.test:80 name_mismatch"},
	{"get --connect-to ::web.test: https://other.test/", "reset", "tcp other.test:443 name_mismatch"},
	{"get http://web.test/ --next -H 'Host: other.test' http://web.test/", "hello web.test\n", "tcp other.test:80 name_mismatch"},
	{"get http://a.wild.test/", "hutch: denied a.wild.test:80", "tcp a.wild.test:80 not_allowed"},
	{"get -k https://203.0.113.10/", "reset", "tcp web.test:443 name_missing"},
	{"get --connect-to ::203.0.113.99: https://web.test/", "Couldn't connect", "tcp 203.0.113.99:443 not_allowed"},
}

// pip takes seconds to start under emulation.
var withPip = []attempt{
	{"pip install -q --disable-pip-version-check --cert /tmp/ca.pem -t lib -i https://index.test/simple tiny && python lib/tiny.py", "tiny works", ""},
	{"pip download --disable-pip-version-check --retries 0 -i https://unlisted.test/simple tiny", "No matching", "dns unlisted.test not_allowed"},
}

// TestEgress also runs on Firecracker.
func TestEgress(t *testing.T) {
	for name, prepare := range map[string]func(testing.TB){"plain": func(testing.TB) {}, "VPN": useVPN} {
		t.Run(name, func(t *testing.T) {
			eachRuntime(t, func(t *testing.T, runtimeName string) {
				n := connect(t)
				prepare(t)
				before := onHost(t, describeNetwork)
				h := n.host(t, "")
				s := n.guest(t, h, runtimeName, listed)
				s.try(t, underLists...)
				// A VPN is on the host's side of the gateway, which is the same for every runtime and client.
				if name == "plain" || runtimeName == "gvisor" {
					s.try(t, withPip...)
				}

				s.try(t, attempt{"get http://cdn.test/address", "203.0.113.20:80", ""})
				n.locked(func() { n.zone["edge.test."], n.zone["other.test."] = "A 203.0.113.21", "A 203.0.113.21" })
				s.try(t, attempt{"get https://cdn.test/address", "203.0.113.21:443", ""},
					attempt{"get --connect-to ::203.0.113.21: https://other.test/", "reset", "tcp other.test:443 name_mismatch"})

				n.locked(func() {
					leaked := func(name string) bool { return strings.Contains(name, "unlisted") || strings.Contains(name, "bad.") }
					equal(t, "whether a denied name left the host", slices.ContainsFunc(n.asked, leaked), false)
				})
				equal(t, "requests for a denied host", n.seen(func(r webRequest) bool { return r.host == "other.test" }), 0)
				equal(t, "the host's network meanwhile", onHost(t, describeNetwork), before)
				h.cli(t, "rm", s.id)
				check(t, h.stop())
				equal(t, "the host's network afterwards", onHost(t, describeNetwork), before)
			})
		})
	}
}

func TestOddConversationsEndAsTheyWouldWithoutAGateway(t *testing.T) {
	n := connect(t)
	h := n.host(t, "")
	h.setSecret(t, "KEY", apiKey)
	s := n.guest(t, h, "gvisor", "--allow web.test --allow echo.test --secret KEY@api.test")
	s.try(t,
		attempt{"for i in $(seq 20); do tcp echo.test 9; done 2>&1 | grep -c reset", "20", ""},
		attempt{"for url in http://web.test https://api.test; do curl -sS0 --no-alpn $url/cut; done 2>&1 | grep -c reset", "2", ""},
		attempt{"python - <<'END'\n" + halfClosed + "\nEND", "hello web.test\nhello api.test\nbye " + strings.Repeat("*", len(apiKey)), ""},
	)
}

const halfClosed = `import os, socket, ssl
def ask(host, port, path, headers=""):
    s = socket.create_connection((host, port), 60)
    if port == 443: s = ssl.create_default_context().wrap_socket(s, server_hostname=host)
    s.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode())
    if headers: s.recv(4096)
    socket.socket.shutdown(s, socket.SHUT_WR)
    print(s.makefile().readlines()[-1], end="")
ask("web.test", 80, "/")
ask("api.test", 443, "/")
ask("api.test", 443, "/socket", f"Connection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: {os.environ['KEY']}\r\n")`

// held is a connection on which the guest only waits to read.
const held = `bash -c 'exec 3<>/dev/tcp/$0/7; echo ping >&3; exec cat <&3' `

func expectReset(t *testing.T, r *running) {
	t.Helper()
	_, err := r.wait()
	check(t, err)
	contains(t, "the held connection's end", r.output.String(), "reset by peer")
}

// TestConnectionsEndWithTheirPolicyOrGateway also runs on Firecracker.
func TestConnectionsEndWithTheirPolicyOrGateway(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		n := connect(t)
		h := n.host(t, "")
		s := n.guest(t, h, runtimeName, "")
		s.try(t, attempt{"get http://web.test/", "Could not resolve", "dns web.test not_allowed"})
		s.update(t, "--network all")
		doomed, spared := s.begin(t, held+"web.test"), s.begin(t, held+"echo.test")
		s.update(t, "--network all --deny web.test")
		expectReset(t, doomed)
		stats, err := h.api.Stats(bounded(t), s.id)
		check(t, err)
		equal(t, "the connections that are left", stats.TCPActiveConnections, 1)
		equal(t, "the spared one's output", spared.output.String(), "ping\n")

		h.cli(t, "suspend", s.id)
		h.cli(t, "wake", s.id)
		expectReset(t, spared)

		s.sh(t, held+"echo.test >/tmp/held 2>&1 & until [ -s /tmp/held ]; do sleep .1; done")
		h.kill()
		s.host = ownHost(t, h.data)
		s.try(t,
			attempt{"tcp echo.test 7; get https://six.test/", "ping\nhello six.test", ""},
			attempt{"timeout 60 sh -c 'until grep reset /tmp/held; do sleep .1; done'", "reset by peer", ""},
			attempt{"get http://web.test/", "Could not resolve", "dns web.test deny_rule"})
		contains(t, "the events from before the restart", s.cli(t, "network", s.id), "denied web.test (dns): no rule allows it")

		s.cli(t, "stop", s.id)
		s.cli(t, "start", s.id)
		s.try(t, attempt{"tcp echo.test 7", "ping", ""})
	})
}

func TestADenialSaysWhatWouldAllowIt(t *testing.T) {
	h := connect(t).host(t, "", "--runtime", "gvisor", "--default-registry", "127.0.0.1:1")
	denied := hutch(t, h.data, "run", "--", "curl", "-s", "http://web.test/")
	equal(t, "a denied run", denied, result{code: 6, stderr: "hutch: denied web.test (dns): no rule allows it; to allow it: --allow web.test\n"})
	learned := hutch(t, h.data, "run", "--network", "learn", "--allow", "api.test", "--",
		"curl", "-sk", "http://web.test/", "https://git.test/", "http://api.test/", "http://[2001:db8:1::10]/")
	equal(t, "a learning run", learned.stderr, "hutch: this needed --allow '[2001:db8:1::10]:80' --allow git.test:443 --allow web.test:80\n")

	policy := `"network_policy":{"egress":{"allow":[{"domain":"Web.Test.","ports":[443]}]}}`
	h.call(t, http.MethodPost, "/v1/run", `{"command":["curl","http://web.test/"],`+policy+`}`).
		expect(t, 200, "egress_denied.0.allow", "web.test:80", "egress_denied.0.address", "203.0.113.10")
	s := sandbox{h, h.wait(t, http.MethodPost, "/v1/sandboxes", `{"template":"base",`+policy+`}`).get("sandbox_id")}
	h.call(t, http.MethodGet, s.path()+"/network-policy", "").expect(t, 200, "egress.default_action", "deny", "egress.allow.0.domain", "web.test")
	_, _, exit := s.exec(t, script("for i in $(seq 40); do getent hosts n$i.test; done; curl -k https://web.test/"))
	equal(t, "the denials of an exit", len(exit.EgressDenied), 32)
	h.call(t, http.MethodGet, s.path()+"/network-events?outcome=denied&limit=1", "").expect(t, 200, "data.0.name", "n1.test", "data.0.count", "2")
	h.call(t, http.MethodGet, s.path()+"/network-events?outcome=allowed&after_seq=80", "").expect(t, 200, "data.1.destination", "web.test:443")
	h.call(t, http.MethodGet, s.path()+"/stats", "").expect(t, 200, "net_gateway_reachable", "true", "dns_denied_queries", "80", "tcp_total_connections", "1")
	h.wait(t, http.MethodPatch, s.path(), `{"network_policy":{"mode":"inherit_template_default"}}`)
	h.call(t, http.MethodGet, s.path()+"/network-policy", "").expect(t, 404)

	log, err := h.buildFrom(t, apiv1.BuildRequest{Name: "online", NetworkPolicy: &apiv1.NetworkPolicy{Egress: apiv1.Egress{DefaultAction: apiv1.EgressAllow}}},
		"FROM base\nRUN --network=none ! curl -s http://web.test/\nRUN curl -s http://api.test/\n")
	check(t, err)
	contains(t, "a build", log, "egress \nstep RUN curl -s http://api.test/\nhello api.test")
}

func TestLimitsHoldAndAreCounted(t *testing.T) {
	n := connect(t)
	h := n.host(t, "[network.limits]\nconnections = 3\ndns_per_second = 2\n")
	s := n.guest(t, h, "gvisor", "--network all")
	s.try(t,
		attempt{`bash -c 'for fd in 3 4 5 6; do eval "exec $fd<>/dev/tcp/203.0.113.7/7" && echo $fd; done'`, "5\nbash: connect: Connection refused", "tcp 203.0.113.7:7 limit"},
		attempt{"for i in 1 2 3; do udp 203.0.113.7 7 >/dev/null; done; sleep 1.1; tcp 203.0.113.7 7", "ping", ""},
		attempt{"for i in $(seq 20); do getent hosts web.test; done | grep -c 203.0.113.10", "20", ""},
		attempt{"for i in $(seq 20); do getent hosts absent.test; done", "", "dns absent.test limit"})
	stats, err := h.api.Stats(bounded(t), s.id)
	check(t, err)
	equal(t, "whether they were counted", stats.NetworkLimitHits > 1, true)

	h.wait(t, http.MethodPatch, s.path(), `{"network_policy":{"mode":"set","policy":{"egress":{"default_action":"allow"},"limits":{"bytes_per_second":1024}}}}`)
	s.try(t, attempt{"get -m 1 -o /dev/null http://203.0.113.10/zeros/1000000", "timed out", ""})
	h.call(t, http.MethodPatch, s.path(), `{"network_policy":{"mode":"set","policy":{"egress":{},"limits":{"connections":4}}}}`).expect(t, 403)
}

func TestDialsThatHangAreLimited(t *testing.T) {
	n := connect(t)
	// Frames to this card are dropped at the far side, so a dial neither succeeds nor fails.
	onHost(t, "ip route add 203.0.113.66 dev uplink; ip neighbour add 203.0.113.66 lladdr 02:00:00:00:00:66 dev uplink")
	t.Cleanup(func() { onHost(t, "ip neighbour del 203.0.113.66 dev uplink; ip route del 203.0.113.66") })
	s := n.guest(t, n.host(t, "[network.limits]\npending_dials = 2\n"), "gvisor", "--network all")
	s.sh(t, "for i in 1 2; do curl -s http://203.0.113.66/ & done")
	pending := func(want uint64) func() bool {
		return func() bool {
			stats, err := s.api.Stats(bounded(t), s.id)
			return err == nil && stats.TCPPendingDials == want
		}
	}
	eventually(t, "two pending dials", pending(2))
	s.try(t, attempt{"tcp echo.test 7", "refused", "tcp echo.test:7 limit"})
	s.update(t, "--allow echo.test")
	eventually(t, "the end of the dials that are now denied", pending(0))
	s.try(t, attempt{"tcp echo.test 7", "ping", ""})
}

// Every guest has the same address, so only the host could lead from one to another.
func TestNeitherTheHostNorANeighbourIsInReach(t *testing.T) {
	n := connect(t)
	h := n.host(t, "")
	neighbour, s := n.guest(t, h, "gvisor", "--network all"), n.guest(t, h, "gvisor", "--network all")
	neighbour.begin(t, "exec python -um http.server 8000")
	neighbour.try(t, attempt{"get -I http://192.0.0.2:8000/", "200 OK", ""})
	listener, err := net.Listen("tcp", ":0")
	check(t, err)
	defer listener.Close()
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	s.try(t,
		attempt{"tcp 192.0.0.2 8000", "refused", ""},
		attempt{"tcp 192.0.0.1 " + port, "refused", "tcp 127.0.0.1:" + port + " closed_range"},
		attempt{"tcp " + nearAddress + " " + port, "refused", "tcp " + nearAddress + ":" + port + " closed_range"},
		attempt{"tcp 2001:db8:a::1 " + port, "refused", "tcp [2001:db8:a::1]:" + port + " closed_range"})
}

func TestTheOperatorHasTheLastWord(t *testing.T) {
	n := connect(t)
	registry, push := loopbackRegistry(t, "")
	private := strings.Replace(registry, "127.0.0.1", "local.test", 1)
	h := n.host(t, fmt.Sprintf("open = [%q]\n[network.profiles]\nsite = [\"web.test:80\"]\n[network.ceiling]\nallow = [\"*.test\"]\ndeny = [\"git.test\"]\n", registry),
		"--insecure-registry", private)
	s := n.guest(t, h, "gvisor", "--profile site")
	s.try(t, attempt{"get http://web.test/ https://web.test/", "hello web.test", "tcp web.test:443 not_allowed"})
	s.update(t, "--network all")
	s.try(t,
		attempt{"get http://api.test/ http://git.test/", "hello api.test", "dns git.test ceiling"},
		attempt{"tcp 203.0.113.99 7", "refused", "tcp 203.0.113.99:7 ceiling"},
		attempt{"get -i http://" + private + "/v2/", "200 OK", ""})
	contains(t, "a rule beyond the ceiling", hutch(t, h.data, "create", "--allow", "git.test").stderr, "git.test is beyond the operator's ceiling")
	contains(t, "an unknown profile", hutch(t, h.data, "create", "--profile", "pypi").stderr, `no profile "pypi", only ["site"]`)

	push("small:1", imageFrom(t, v1.Config{}, imageLayer(t, smallRootTar(t))))
	h.cli(t, "template", "import", "small", private+"/small:1")
}

func TestAnUpstreamProxyCarriesEverything(t *testing.T) {
	for settings, want := range map[string]string{
		`url = "http://me:pw@203.0.113.50:3128"`:                   "http Basic bWU6cHc= 203.0.113.10:443",
		`url = "socks5://203.0.113.50:1080"` + "\nresolves = true": "socks web.test:443",
	} {
		n := connect(t)
		s := n.guest(t, n.host(t, "[network.proxy]\ndirect = [\"echo.test\"]\n"+settings), "gvisor", "--allow web.test --allow echo.test")
		s.try(t,
			attempt{"get https://web.test/; tcp echo.test 7; env | grep -ic proxy", "hello web.test\nping\n0", ""},
			attempt{"get https://api.test/", "Could not resolve", "dns api.test not_allowed"},
			attempt{"udp web.test 7", "refused", "udp web.test:7 unsupported"})
		n.locked(func() {
			equal(t, "the tunnels", strings.Join(n.tunnels, ","), want)
			equal(t, "whether the host looked it up", slices.Contains(n.asked, "web.test."), !strings.Contains(settings, "resolves"))
		})
	}
}
