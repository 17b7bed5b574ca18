package front

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/metrics"
)

func TestWhatIsLoggedOfARequest(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	for _, c := range []struct {
		name, method string
		serve        http.HandlerFunc
		want         []string
	}{
		{"a read", http.MethodGet, func(http.ResponseWriter, *http.Request) {}, []string{"level=DEBUG", "operation=unrouted status=200"}},
		{"a change, after an early hint", http.MethodPost, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		}, []string{"level=INFO", "status=201"}},
		{"a stream that fails", http.MethodGet, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			_ = Explain(r.Context(), logger, r, RequestID(r), errs.New(errs.NotFound, "private"))
		}, []string{"level=INFO", "status=200", "class=not_found"}},
		{"a reply that is broken off", http.MethodGet, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			panic(http.ErrAbortHandler)
		}, []string{"level=INFO", "status=200", "class=broken_off"}},
		{"a client that leaves", http.MethodPost, func(w http.ResponseWriter, r *http.Request) {
			ctx, leave := context.WithCancel(r.Context())
			leave()
			_ = Explain(ctx, logger, r.WithContext(ctx), RequestID(r), ctx.Err())
			w.WriteHeader(http.StatusServiceUnavailable)
		}, []string{"status=499"}},
		{"a fault", http.MethodGet, func(_ http.ResponseWriter, r *http.Request) {
			SetOperation(r, "named")
			_ = Explain(r.Context(), logger, r, RequestID(r), io.ErrShortWrite)
		}, []string{`level=ERROR msg="a request failed" request=mine operation=named error="short write"`, "class=internal"}},
	} {
		log.Reset()
		r := httptest.NewRequest(c.method, "/private?private", nil)
		r.Header.Set(requestIDHeader, "mine")
		func() {
			defer func() { _ = recover() }()
			NewObserver(logger, nil, nil).Watch("api", c.serve).ServeHTTP(httptest.NewRecorder(), r)
		}()
		for _, part := range append(c.want, "request=mine door=api") {
			if !strings.Contains(log.String(), part) || strings.Contains(log.String(), "private") {
				t.Errorf("%s: want %s in %s", c.name, part, &log)
			}
		}
	}
}

func TestStrangersCannotFillTheLog(t *testing.T) {
	var log bytes.Buffer
	o := NewObserver(slog.New(slog.NewTextHandler(&log, nil)), nil, nil)
	o.flood.SetLimit(0)
	for _, project := range []string{"", "known"} {
		handler := o.Watch("api", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			SetCaller(r, project, "")
			http.NotFound(w, r)
		}))
		for range 3 * floodLinesAtOnce {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
	}
	if all, known := strings.Count(log.String(), "\n"), strings.Count(log.String(), "project=known"); known != 3*floodLinesAtOnce || all-known != floodLinesAtOnce {
		t.Errorf("%d lines, of which %d are of a project", all, known)
	}
}

func BenchmarkObserver(b *testing.B) {
	bare := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		SetCaller(r, "default", "admin")
		w.Header().Set(requestIDHeader, RequestID(r))
	})
	watched := NewObserver(slog.New(slog.NewTextHandler(io.Discard, nil)), metrics.New(), nil).Watch("api", bare)
	for name, handler := range map[string]http.Handler{"bare": bare, "watched": watched} {
		b.Run(name, func(b *testing.B) {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
			for b.Loop() {
				handler.ServeHTTP(w, r)
			}
		})
	}
}
