package server

import (
	"net"
	"net/http"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

// listenForMetrics takes plain HTTP at any address, since no token goes there.
func (n Network) listenForMetrics() (*endpoint, error) {
	listener, err := net.Listen("tcp", n.MetricsListen)
	if err != nil {
		return nil, errs.Field("--metrics-listen", "%v", err)
	}
	return &endpoint{listener: listener, door: doorMetrics, purpose: "metrics", address: "http://" + listener.Addr().String()}, nil
}

func (s *server) metricsAlone() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		front.SetOperation(r, "getMetrics")
		s.scrape.ServeHTTP(w, r)
	})
	return mux
}
