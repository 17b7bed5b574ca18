package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/api"
	"github.com/hutch-sandbox/hutch/internal/console"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Network says where the server listens, besides the data folder's socket.
type Network struct {
	Listen string
	// DataListen moves streams to an origin of their own. DataURL is how clients reach that, if not directly.
	DataListen, DataURL string
	// PreviewURL is the address below whose host each preview has its own. By default it is localhost, at PreviewListen.
	PreviewListen, PreviewURL string
	// ConsoleListen is empty for a port on loopback, or "off". ConsoleURL is how browsers reach it, if not at that address.
	ConsoleListen, ConsoleURL string
	TLSCert, TLSKey           string
	// MetricsListen, if set, serves /metrics with no token.
	MetricsListen string
	// InsecureHTTP allows plain HTTP beyond loopback.
	InsecureHTTP bool
}

// The doors that a listener's requests count for, unless E2B's or MCP's takes them.
const doorAPI, doorPreview, doorMetrics, doorConsole = "api", "preview", "metrics", "console"

// endpoint is a listener, and what it serves.
type endpoint struct {
	listener         net.Listener
	tls              *tls.Config
	local            bool
	planes           api.Plane
	streamOrigin     func(*http.Request) string
	previewBase      *url.URL // makes it the previews' endpoint
	consoleBase      *url.URL // makes it the console's
	door             string   // if it is not doorAPI
	purpose, address string
}

// frontOf is an endpoint's handler, with all that comes before the door.
func (s *server) frontOf(e *endpoint) http.Handler {
	handler := s.handler(e)
	if s.replica != nil {
		handler = s.replica.relay.Around(e.relayDoor(), handler)
	}
	return s.observer.Watch(cmp.Or(e.door, doorAPI), handler)
}

func (s *server) handler(e *endpoint) http.Handler {
	if e.previewBase != nil {
		return &api.Previews{Control: s.control, Log: s.Log, Base: e.previewBase}
	} else if e.door == doorMetrics {
		return s.metricsAlone()
	}
	native := &api.Handler{Control: s.control, Log: s.Log, Planes: e.planes, StreamOrigin: e.streamOrigin, Previews: s.previews, Scrape: s.scrape, ConsoleURL: s.consoleURL}
	if e.consoleBase != nil {
		return &console.Door{Control: s.control, Log: s.Log, Base: e.consoleBase, API: native}
	} else if e.planes&api.Management == 0 {
		return native
	}
	return s.e2b.Before(s.mcp.Before(native))
}

func (e *endpoint) serve(server *http.Server) error {
	if e.tls != nil {
		return server.ServeTLS(e.listener, "", "")
	}
	return server.Serve(e.listener)
}

func closeAll(endpoints []*endpoint) {
	for _, e := range endpoints {
		_ = e.listener.Close() // its server may have done so
	}
}

func listenLocally(data datadir.Dir) (*endpoint, error) {
	listener, err := fsutil.ListenUnix(data.Socket())
	return &endpoint{listener: listener, local: true, planes: api.Management | api.Streams, purpose: "local clients", address: data.Socket()}, err
}

// listen returns what it has opened, also with an error.
func (n Network) listen() ([]*endpoint, error) {
	config, err := n.loadTLS()
	if err = cmp.Or(err, n.checkDataURL()); err != nil {
		return nil, err
	}
	main, err := n.listenAt("--listen", n.Listen, config)
	if err != nil {
		return nil, err
	}
	main.planes, main.purpose = api.Management|api.Streams, "the API"
	if n.DataListen == "" {
		return []*endpoint{main}, nil
	}
	streams, err := n.listenAt("--data-listen", n.DataListen, config)
	if err != nil {
		return []*endpoint{main}, err
	}
	streams.planes, streams.purpose = api.Streams, "streams"
	main.planes, main.streamOrigin = api.Management, n.originOf(streams)
	return []*endpoint{main, streams}, nil
}

// listenForPreviews uses TLS only under a domain of the operator's, since no certificate names the hosts below localhost.
func (n Network) listenForPreviews() (*endpoint, error) {
	var config *tls.Config
	base, err := url.Parse(strings.ToLower(n.PreviewURL))
	if n.PreviewURL != "" {
		if err != nil || base.Hostname() == "" || net.ParseIP(base.Hostname()) != nil || base.Scheme != "http" && base.Scheme != "https" {
			return nil, errs.Field("--preview-url", "%q is not an address with a domain, such as https://preview.example.com", n.PreviewURL)
		}
		if config, err = n.loadTLS(); err != nil {
			return nil, err
		}
	}
	previews, err := n.listenAt("--preview-listen", n.PreviewListen, config)
	if err != nil {
		return nil, err
	}
	if n.PreviewURL == "" {
		base = &url.URL{Scheme: "http", Host: fmt.Sprint("localhost:", previews.listener.Addr().(*net.TCPAddr).Port)}
	}
	previews.previewBase, previews.door, previews.purpose = base, doorPreview, "previews"
	return previews, nil
}

func (n Network) loadTLS() (*tls.Config, error) {
	if n.TLSCert == "" && n.TLSKey == "" {
		return nil, nil
	} else if n.TLSCert == "" || n.TLSKey == "" {
		return nil, errs.New(errs.Invalid, "--tls-cert and --tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(n.TLSCert, n.TLSKey)
	if err != nil {
		return nil, errs.New(errs.Invalid, "cannot load --tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}

func (n Network) checkDataURL() error {
	if n.DataURL == "" {
		return nil
	} else if n.DataListen == "" {
		return errs.Field("--data-url", "needs --data-listen")
	}
	if parsed, err := url.Parse(n.DataURL); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return errs.Field("--data-url", "%q is not an address such as https://streams.example.com", n.DataURL)
	}
	return nil
}

func (n Network) listenAt(flag, address string, config *tls.Config) (*endpoint, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil || address == "" {
		return nil, errs.Field(flag, "%q is not HOST:PORT", address)
	}
	if config == nil && !n.InsecureHTTP && !resolved.IP.IsLoopback() {
		return nil, errs.Field(flag, "%s is beyond loopback, where plain HTTP would show tokens to the network: "+
			"give --tls-cert and --tls-key, or --insecure-http", address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, errs.Field(flag, "%v", err)
	}
	scheme := "http://"
	if config != nil {
		scheme = "https://"
	}
	return &endpoint{listener: listener, tls: config.Clone(), address: scheme + listener.Addr().String()}, nil
}

// originOf prefers the name by which the client has reached this server, which is the one that a certificate has.
func (n Network) originOf(streams *endpoint) func(*http.Request) string {
	origin, _ := url.Parse(streams.address) // made above
	bound := streams.listener.Addr().(*net.TCPAddr).IP
	return func(r *http.Request) string {
		if n.DataURL != "" {
			return strings.TrimRight(n.DataURL, "/")
		}
		reached, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		if name := (&url.URL{Host: r.Host}).Hostname(); name != "" && (bound.IsUnspecified() || bound.Equal(reached.IP)) {
			return origin.Scheme + "://" + net.JoinHostPort(name, origin.Port())
		}
		return streams.address
	}
}
