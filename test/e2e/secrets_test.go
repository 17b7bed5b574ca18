package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const (
	apiKey = "sk-live-0123456789abcdef"
	// envClients names a folder whose bin/ has node, java, uv and go, and all that they need.
	envClients = "HUTCH_TEST_CLIENTS"
)

func (h *host) setSecret(t *testing.T, name, value string) {
	t.Helper()
	command := prepare(t, h.data, testhost.Program("hutch"), "secret", "set", name)
	command.Stdin = strings.NewReader(value + "\n")
	equal(t, "storing a secret", finish(t, command), result{})
}

func (n *internet) sent(host, path, authorization string) int {
	return n.seen(func(r webRequest) bool { return r == webRequest{host, path, authorization} })
}

// TestSecretsStayOutside also runs on Firecracker.
func TestSecretsStayOutside(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		n := connect(t)
		h := n.host(t, "")
		h.setSecret(t, "KEY", apiKey)
		h.setSecret(t, "GIT", gitPassword)
		s := n.guest(t, h, runtimeName, "--secret KEY@api.test --secret GIT@git.test --secret KEY@index.test --secret KEY@forged.test --allow other.test --allow api.test:80")
		// Unlike get, this trusts only what the guest does by itself.
		const call = `curl -sS -m 120 -H "Authorization: Bearer $KEY" `
		// Unlike zeros, these show a piece that is repeated or moved.
		stars, sum := strings.Repeat("*", len(apiKey)), "5000000 "+s.sh(t, "head -c 5000000 /dev/urandom | tee big | sha256sum")[:64]
		s.try(t,
			attempt{call + "-i https://api.test/echo | grep -i -e seen -e body | tr -d '\r'", "Bearer " + stars + "\nbody Bearer " + stars, ""},
			attempt{call + "-r 3-12 -w ' %{http_code}' https://api.test/file", "rer ****** 206", ""},
			attempt{call + "-T big https://api.test/sum", "HTTP/2.0 PUT " + sum, ""},
			attempt{`curl -sS --http1.1 -u "me:$KEY" --data-binary @big https://api.test/sum`, "HTTP/1.1 POST " + sum, ""},
			// The second line is sent only once the first has come back.
			attempt{"python - <<'END'\n" + duplex + "\nEND", "ONE TWO", ""},
			attempt{"cat /tmp/ca.pem $SSL_CERT_FILE >both; " + call + "--cacert both --location-trusted https://api.test/away", "hello other.test", ""},
			attempt{"get https://other.test/; " + call + "http://api.test/clear", "hello other.test\nhello api.test", ""},
			attempt{call + "https://forged.test/", "hutch: failed forged.test:443 (tcp): x509", ""},
			attempt{call + "-H 'Host: other.test' https://api.test/fronted", "hutch: this connection is to api.test", ""},
			attempt{`git init -q -b $(hostname) repo; cd repo; cp ../big noise; git -c core.compression=0 add .
				git -c user.name=n -c user.email=e commit -qm m; git -c core.compression=0 push https://me:$GIT@git.test/repo.git HEAD`, "[new branch]", ""},
			attempt{`pip install -q --disable-pip-version-check -t lib -i https://me:$KEY@index.test/simple tiny && python lib/tiny.py`, "tiny works", ""},
		)
		const placeholder = "Bearer hutch-secret-KEY-placeholder"
		equal(t, "requests with the secret", n.sent("api.test", "/echo", "Bearer "+apiKey)+n.sent("api.test", "/sum", "Bearer "+apiKey), 2)
		equal(t, "those with it in Basic", n.sent("api.test", "/sum", "Basic bWU6c2stbGl2ZS0wMTIzNDU2Nzg5YWJjZGVm"), 1)
		equal(t, "those with the placeholder", n.sent("other.test", "/landed", placeholder)+n.sent("api.test", "/clear", placeholder), 2)
		equal(t, "those to a host that is not what it says", n.seen(func(r webRequest) bool { return r.host == "forged.test" || r.path == "/fronted" }), 0)

		h.cli(t, "suspend", s.id)
		events := h.cli(t, "network", s.id)
		contains(t, "the events", events, "the secret KEY was sent")
		// The placeholder shows that the search reads the guest's memory.
		search := "cd " + string(h.data) + "; grep -rlaF -e %s -e %s hutch.db* sandboxes/*/snapshot sandboxes/*/network-* || true"
		contains(t, "the files with the placeholder", onHost(t, fmt.Sprintf(search, "hutch-secret-KEY", "hutch-secret-GIT")), "snapshot/")
		equal(t, "the files with a secret", onHost(t, fmt.Sprintf(search, apiKey, gitPassword)), "")
		equal(t, "whether one was shown", strings.Contains(h.log.String()+events+h.cli(t, "secret", "ls", "--json"), apiKey), false)

		h.setSecret(t, "KEY", "rotated")
		h.cli(t, "wake", s.id)
		s.try(t, attempt{call + "https://api.test/later", "hello", ""})
		equal(t, "requests with the new value", n.sent("api.test", "/later", "Bearer rotated"), 1)
		contains(t, "deleting one that is in use", hutch(t, h.data, "secret", "rm", "KEY").stderr, s.id+" uses the secret")
		h.cli(t, "rm", s.id)
		h.cli(t, "secret", "rm", "KEY", "GIT")
	})
}

const duplex = `import http.client
c = http.client.HTTPSConnection("api.test", timeout=60)
c.putrequest("POST", "/lines"); c.putheader("Transfer-Encoding", "chunked"); c.endheaders(b"4\r\none\n\r\n")
r = c.getresponse(); first = r.read(3); c.sock.sendall(b"4\r\ntwo\n\r\n0\r\n\r\n")
print(first.decode(), r.read().decode().strip())`

func TestARuleSetsItsHeaderOnlyWhereItSays(t *testing.T) {
	n := connect(t)
	h := n.host(t, "")
	id := h.call(t, http.MethodPut, "/v1/secrets/KEY", `{"value":"`+apiKey+`"}`).expect(t, 200, "name", "KEY").get("id")
	s := n.guest(t, h, "gvisor", "")
	h.wait(t, http.MethodPatch, s.path(), `{"network_policy":{"mode":"set","policy":{"version":"v1","tls_interception":"on",
		"egress":{"default_action":"deny","allow":[{"domain":"api.test"}],"deny":[]},
		"network_credential_rules":[{"rule_id":"r","destination":{"exact_host":"api.test","path_prefix":"/v1"},"supported_http_methods":["GET"],
			"credential_header_bindings":[{"header_name":"authorization","credential_reference_id":"`+id+`"}]}]}}}`)
	s.sh(t, "for path in v1/a v10 v1/../b; do curl -sS --path-as-is https://api.test/$path; done; curl -sS -d x https://api.test/v1/post")
	equal(t, "the requests", n.seen(func(webRequest) bool { return true }), 4)
	equal(t, "those with the secret", n.seen(func(r webRequest) bool { return r.authorization != "" }), 1)
	equal(t, "the one that the rule covers", n.sent("api.test", "/v1/a", apiKey), 1)
}

func TestOtherClientsTrustTheGateway(t *testing.T) {
	n, clients := connect(t), os.Getenv(envClients)
	if clients == "" {
		t.Skip("NOT TESTED: Node, Java, uv and Go, since " + envClients + " names no folder with them: see docs/testing.md")
	}
	h := n.host(t, "")
	h.setSecret(t, "KEY", apiKey)
	s := n.guest(t, h, "gvisor", "--secret KEY@api.test --memory 2048")
	h.cli(t, "cp", clients, s.id+":/tmp/clients")
	for _, client := range []attempt{
		{`node -e 'fetch("https://api.test/").then(r => r.text()).then(console.log)'`, "hello api.test", ""},
		{`echo 'class A { public static void main(String[] a) throws Exception {
			java.net.URI.create("https://api.test/").toURL().openStream().transferTo(System.out); } }' >A.java; java A.java`, "hello api.test", ""},
		{"uv pip install --python /usr/bin/python --target lib -i https://api.test/simple tiny && python lib/tiny.py", "tiny works", ""},
		{`echo 'package main; import ("net/http"; "os"); func main() { r, err := http.Get("https://api.test/"); if err != nil { panic(err) }; r.Write(os.Stdout) }' >a.go
			GOROOT=/tmp/clients/go CGO_ENABLED=0 go run a.go`, "hello api.test", ""},
	} {
		client.script = "PATH=/tmp/clients/bin:$PATH; " + client.script
		s.try(t, client)
	}
}
