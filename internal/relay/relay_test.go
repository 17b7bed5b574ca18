package relay

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/steward"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// replica has a door that asks for the project, as control does, and then calls its work.
type replica struct {
	*steward.Replica
	url     string
	cluster *httptest.Server
	served  atomic.Int32
}

type work func(by *replica, w http.ResponseWriter, r *http.Request)

// pair returns the project's steward, and a replica that has to relay.
func pair(t *testing.T, do work) (owner, other *replica) {
	database, authority := testpg.Location(t), must(pki.ParseAuthority(must(pki.NewAuthority())))
	start := func(name string) *replica {
		records, r := must(store.Open(t.Context(), database)), &replica{cluster: httptest.NewUnstartedServer(nil)}
		r.Replica = must(steward.Enlist(t.Context(), records, steward.Options{Address: r.cluster.Listener.Addr().String(), Timeout: 100 * time.Hour, Log: slog.New(slog.DiscardHandler)}))
		r.Start(func(context.Context, string) error { return nil })
		_ = r.Attend(t.Context(), store.DefaultProject) // the first gets it
		relay := New(r.Replica, authority.ReplicaTLS())
		handlerOf := func(door Door) http.Handler {
			return relay.Around(door, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if w.Header().Add("By", name+" "+door.Name); r.Attend(request.Context(), store.DefaultProject) != nil {
					http.Error(w, "the door's words", http.StatusServiceUnavailable)
					w.(http.Flusher).Flush()
					return
				}
				r.served.Add(1)
				do(r, w, request)
			}))
		}
		r.cluster.Config.Handler, r.cluster.Listener = Receive(handlerOf), tls.NewListener(r.cluster.Listener, authority.ReplicaTLS())
		r.cluster.Start()
		public := httptest.NewServer(handlerOf(Door{Name: "api"}))
		r.url = public.URL
		t.Cleanup(func() {
			public.Close()
			r.cluster.Close()
			r.Close()
			_ = records.Close()
		})
		return r
	}
	return start("owner"), start("other")
}

// send gives the status, who answered, and the body.
func send(t *testing.T, method, url, body string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response := must(client.Do(must(http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body)))))
	defer response.Body.Close()
	return fmt.Sprintf("%d %v %s", response.StatusCode, response.Header["By"], strings.TrimSpace(string(must(io.ReadAll(response.Body)))))
}

func TestARelayedRequestArrivesAsItWasSent(t *testing.T) {
	owner, other := pair(t, func(_ *replica, w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		w.WriteHeader(http.StatusTeapot)
		_, _ = fmt.Fprintln(w, r.Method, r.RequestURI, r.Host, r.RemoteAddr, r.TLS != nil, r.ContentLength, string(body), r.Header["X-Forwarded-For"], r.Header["Authorization"])
	})
	const target, forged = "/a%2Fb/../c//d?x=%zz;y&x=1+2", `Hutch-Relay: {"door":{"name":"local"},"client":"192.0.2.1:1","tls":true}` + "\r\n"
	for _, r := range []*replica{owner, other} {
		for _, extra := range []string{"", forged, forged + "Connection: Hutch-Relay\r\n"} {
			conn := must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
			must(fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: shop.test:81\r\nAuthorization: Bearer a\r\nX-Forwarded-For: 192.0.2.2\r\n%sContent-Length: 4\r\n\r\nbody", target, extra))
			response := must(http.ReadResponse(bufio.NewReader(conn), nil))
			got := fmt.Sprintf("%d %v %s", response.StatusCode, response.Header["By"], must(io.ReadAll(response.Body)))
			if want := fmt.Sprintf("418 [owner api] PUT %s shop.test:81 %s false 4 body [192.0.2.2] [Bearer a]\n", target, conn.LocalAddr()); got != want {
				t.Errorf("with %q:\n got %s\nwant %s", extra, got, want)
			}
			_ = errors.Join(response.Body.Close(), conn.Close())
		}
	}
}

func TestStreamsGoBothWaysAndEndWithTheirClient(t *testing.T) {
	ended := make(chan struct{})
	_, other := pair(t, func(_ *replica, w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		control := http.NewResponseController(w)
		_ = errors.Join(control.EnableFullDuplex(), control.Flush())
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintln(w, strings.ToUpper(lines.Text()))
		}
		<-r.Context().Done()
	})
	body, input := io.Pipe()
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodPost, other.url, body))))
	output := bufio.NewReader(response.Body)
	for _, line := range []string{"one\n", "two\n"} {
		if must(io.WriteString(input, line)); must(output.ReadString('\n')) != strings.ToUpper(line) {
			t.Errorf("%q did not come back", line)
		}
	}
	_ = errors.Join(input.Close(), response.Body.Close())
	<-ended
}

func TestWebSocketsAreRelayed(t *testing.T) {
	_, other := pair(t, func(_ *replica, w http.ResponseWriter, r *http.Request) {
		socket := must(websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"echo"}}))
		_, message, _ := socket.Read(r.Context())
		_ = socket.Close(websocket.StatusGoingAway, string(message))
	})
	socket, _, err := websocket.Dial(t.Context(), other.url, &websocket.DialOptions{Subprotocols: []string{"echo"}}) //nolint:bodyclose // it has none
	must(0, err)
	must(0, socket.Write(t.Context(), websocket.MessageText, []byte("hello")))
	if _, _, err := socket.Read(t.Context()); !errors.Is(err, websocket.CloseError{Code: websocket.StatusGoingAway, Reason: "hello"}) || socket.Subprotocol() != "echo" {
		t.Errorf("it ended with %v", err)
	}
}

func TestADeadStewardIsTakenOverWithinTheRequest(t *testing.T) {
	owner, other := pair(t, func(_ *replica, w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(io.ReadAll(r.Body))) })
	owner.cluster.Close()
	if got := send(t, http.MethodPost, other.url, "body"); got != "200 [other api] body" || other.Term(store.DefaultProject) != 2 {
		t.Errorf("got %s, in term %d", got, other.Term(store.DefaultProject))
	}
}

func TestARequestThatMayHaveBeenCarriedOutIsNeverRepeated(t *testing.T) {
	deaths := map[string]func(owner, other *replica, r *http.Request){
		"its connection breaks": func(*replica, *replica, *http.Request) {},
		"it is killed":          func(owner, _ *replica, _ *http.Request) { _ = owner.cluster.Listener.Close() },
		"it hangs and is evicted": func(owner, other *replica, r *http.Request) {
			other.Evict(r.Context(), owner.ID(), "a test")
			<-r.Context().Done()
		},
	}
	for how, die := range deaths {
		for method, body := range map[string]string{http.MethodGet: "", http.MethodPost: "body"} {
			t.Run(how+" in a "+method, func(t *testing.T) {
				var relaying atomic.Pointer[replica]
				owner, other := pair(t, func(by *replica, _ http.ResponseWriter, r *http.Request) {
					if must(io.ReadAll(r.Body)); r.URL.Path == "/fatal" && by != relaying.Load() {
						die(by, relaying.Load(), r)
						panic(http.ErrAbortHandler)
					}
				})
				relaying.Store(other)
				send(t, http.MethodGet, other.url, "") // a transport repeats only on a connection that it has used
				got := send(t, method, other.url+"/fatal", body)
				if times := owner.served.Load() + other.served.Load() - 1; got != "503 [other api] the door's words" || times != 1 {
					t.Errorf("got %s, and it was served %d times", got, times)
				}
			})
		}
	}
}

func TestAnAnswerThatIsCutShortDoesNotLookWhole(t *testing.T) {
	_, other := pair(t, func(_ *replica, w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, other.url, nil))))
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); string(body) != "half" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", body, err)
	}
}
