package front

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const maxGuestHeaderBytes = 256 << 10

// Relay passes one request on to a guest's port, with events and upgrades. Unless EditRequest says otherwise, the guest sees
// it as one to localhost, which is all that many development servers accept.
type Relay struct {
	Port         uint16
	EscapedPath  string
	EditRequest  func(*http.Request)
	EditResponse func(*http.Response)
	Fail         func(error)
}

// Serve relays over a connection to the port.
func (relay Relay) Serve(w http.ResponseWriter, r *http.Request, conn net.Conn) {
	exchangeOf(r.Context()).note(func(f *facts) { f.relayed = true })
	w.Header().Del(requestIDHeader)
	w.Header().Del("X-Content-Type-Options")
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			r.Out.Host = fmt.Sprint("localhost:", relay.Port)
			r.Out.URL = &url.URL{Scheme: "http", Host: r.Out.Host, RawPath: relay.EscapedPath, RawQuery: r.In.URL.RawQuery}
			r.Out.URL.Path, _ = url.PathUnescape(relay.EscapedPath) // the server has parsed it
			relay.EditRequest(r.Out)
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxGuestHeaderBytes,
		},
		FlushInterval:  -1,
		ModifyResponse: func(in *http.Response) error { relay.EditResponse(in); return nil },
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set(requestIDHeader, RequestID(r))
			relay.Fail(errs.New(errs.Guest, "port %d gave no HTTP reply: %.200q", relay.Port, err))
		},
		ErrorLog: log.New(io.Discard, "", 0), // a guest could fill the log
	}
	// A guest may answer before it has read the whole request.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(w, r)
}

// Disarm is for a reply on the API's origin, where a guest's page must have no power.
func Disarm(in *http.Response) {
	in.Header.Set("Content-Security-Policy", "sandbox")
	for _, name := range []string{"Set-Cookie", "Strict-Transport-Security", "Alt-Svc", "Clear-Site-Data"} {
		in.Header.Del(name)
	}
}

// ConfineCookies keeps a guest's cookies from other hosts.
func ConfineCookies(in *http.Response) {
	for i, cookie := range in.Header["Set-Cookie"] {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "domain")
		})
		in.Header["Set-Cookie"][i] = strings.Join(parts[:1+len(attributes)], ";")
	}
}
