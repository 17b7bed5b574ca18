package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// guestServers has an HTTP server on 8000, and on 9000 one that counts what it is sent, once that has ended.
const guestServers = `exec python -u -c '
import http.server, socket, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            return
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(201)
        self.send_header("Set-Cookie", "theirs=1; Domain=localhost; Path=/")
        self.end_headers()
        self.wfile.write(f"{self.command} {self.path}\n{self.headers}".encode() + body)
        if self.path == "/events":
            time.sleep(600)
    do_PUT = do_GET
    def log_message(*_): pass
web = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
threading.Thread(target=web.serve_forever).start()
counter = socket.create_server(("::1", 9000), family=socket.AF_INET6)
print("ready")
while True:
    with counter.accept()[0] as conn:
        conn.sendall(str(len(conn.makefile("rb").read())).encode())
'`

// browse reaches a preview as a browser would, whose resolver knows that every host below localhost is loopback.
func browse(t *testing.T, method, address, body string, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), method, address, strings.NewReader(body))
	check(t, err)
	request.Host, request.URL.Host = request.URL.Host, "127.0.0.1:"+request.URL.Port()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	check(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// page is what came of a request.
type page struct {
	status int
	header http.Header
	text   string
}

func visit(t *testing.T, method, address, body string, headers ...string) page {
	t.Helper()
	response := browse(t, method, address, body, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return page{response.StatusCode, response.Header, string(text)}
}

func TestPreviews(t *testing.T) {
	s := sharedHost(t).plain(t)
	s.begin(t, guestServers)
	session, other := s.session(t, "port", `{"port":8000,"protocol":"http"}`), s.session(t, "port", `{"port":1}`)
	preview, token := session.get("attach.preview_url"), session.get("attach.token")
	origin, _, _ := strings.Cut(preview, "/?")
	otherOrigin, _, _ := strings.Cut(other.get("attach.preview_url"), "/?")
	cookie := []string{"Cookie", "a=1; hutch_preview=" + token + "; b=2"}

	t.Run("a browser trades the token for a cookie", func(t *testing.T) {
		got := visit(t, http.MethodGet, origin+"//elsewhere?x=1&hutch_token="+token, "", "Sec-Fetch-Mode", "navigate")
		equal(t, "where it goes", fmt.Sprint(got.status, " ", got.header.Get("Location")), "303 "+origin+"//elsewhere?x=1")
		contains(t, "the cookie", got.header.Get("Set-Cookie"), "HttpOnly")
	})
	t.Run("the guest gets the request, and never the token", func(t *testing.T) {
		got := visit(t, http.MethodPut, origin+"/a%2Fb?q=%20;&hutch_token="+token, "the body", append(cookie, "X-Hutch-Token", token)...)
		for _, part := range []string{"PUT /a%2Fb?q=%20;\n", "Host: localhost:8000", "Cookie: a=1; b=2\n", "the body"} {
			contains(t, "what it saw", got.text, part)
		}
		equal(t, "whether it saw the token", strings.Contains(got.text, token), false)
		equal(t, "its cookie", got.header.Values("Set-Cookie")[1], "theirs=1; Path=/")
	})
	t.Run("only its own token opens it", func(t *testing.T) {
		for _, wrong := range []string{"", s.token, other.get("attach.token")} {
			equal(t, "the status", visit(t, http.MethodGet, origin+"/?hutch_token="+wrong, "").status, http.StatusUnauthorized)
		}
		equal(t, "another preview", visit(t, http.MethodGet, otherOrigin, "", cookie...).status, http.StatusUnauthorized)
		address, _ := url.Parse(origin)
		equal(t, "the API at the previews' address",
			visit(t, http.MethodGet, "http://127.0.0.1:"+address.Port()+"/v1/sandboxes", "", "Authorization", "Bearer "+s.token).status, http.StatusNotFound)
	})
	t.Run("a closed port is named", func(t *testing.T) {
		contains(t, "the error", visit(t, http.MethodGet, other.get("attach.preview_url"), "").text, "listens on port 1")
	})
	t.Run("an upgrade carries bytes both ways", func(t *testing.T) {
		response := browse(t, http.MethodGet, origin, "", append(cookie, "Connection", "Upgrade", "Upgrade", "websocket")...)
		defer response.Body.Close()
		fmt.Fprintln(response.Body.(io.Writer), "shout")
		line, _ := bufio.NewReader(response.Body).ReadString('\n')
		equal(t, "the answer", line, "SHOUT\n")
	})
	t.Run("the session's proxy gives a page no power", func(t *testing.T) {
		got := visit(t, http.MethodGet, s.url+session.get("attach.url")+"/x:y?token=mine", "", "Authorization", "Bearer "+token)
		contains(t, "what the guest saw", got.text, "GET /x:y?token=mine")
		equal(t, "whether it saw the token", strings.Contains(got.text, token), false)
		equal(t, "the headers", got.header.Get("Content-Security-Policy")+got.header.Get("Set-Cookie"), "sandbox")
	})
	t.Run("events flow until the session is revoked", func(t *testing.T) {
		response := browse(t, http.MethodGet, origin+"/events", "", cookie...)
		defer response.Body.Close()
		events := bufio.NewReader(response.Body)
		line, _ := events.ReadString('\n')
		equal(t, "the first line", line, "GET /events\n")
		check(t, s.api.Revoke(bounded(t), s.id, session.get("id")))
		if _, err := io.ReadAll(events); err == nil {
			t.Error("a reply that was cut short looks whole")
		}
		equal(t, "the status afterwards", visit(t, http.MethodGet, preview, "").status, http.StatusNotFound)
	})
}

func TestAPreviewWakesAnIdleSandbox(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{IdleTimeout: seconds(600)})
	s.begin(t, guestServers)
	preview := strings.TrimSpace(hutch(t, s.data, "preview", s.id, "8000").stdout)
	check(t, s.api.Suspend(bounded(t), s.id))
	equal(t, "the status", visit(t, http.MethodGet, preview, "").status, http.StatusCreated)
}

func TestForward(t *testing.T) {
	s := sharedHost(t).plain(t)
	s.begin(t, guestServers)
	forward := prepare(t, s.data, testhost.Program("hutch"), "forward", s.id, "0:9000")
	stdout, err := forward.StdoutPipe()
	check(t, err)
	check(t, forward.Start())
	address, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	for _, size := range []int{0, 3 << 20} {
		conn, err := net.Dial("tcp", strings.TrimSpace(address))
		check(t, err)
		_, err = conn.Write(bytes.Repeat([]byte{0xff}, size))
		check(t, err)
		check(t, conn.(*net.TCPConn).CloseWrite())
		answer, err := io.ReadAll(conn)
		check(t, err)
		equal(t, "the count", string(answer), fmt.Sprint(size))
		check(t, conn.Close())
	}
	check(t, forward.Process.Signal(syscall.SIGINT))
	_ = forward.Wait() // it was interrupted
	s.call(t, http.MethodGet, s.path()+"/sessions?kind=port", "").expect(t, http.StatusOK, "data.0.state", "revoked", "data.1", "<nil>")
}
