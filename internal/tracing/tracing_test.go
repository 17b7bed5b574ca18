package tracing

import (
	"bytes"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	otlp "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const sampled = "00-0123456789abcdef0123456789abcdef-1122334455667788-01"

func TestATraceparentIsReadAsItsStandardSays(t *testing.T) {
	for text, want := range map[string]string{
		sampled:                       sampled,
		sampled[:53] + "02":           sampled[:53] + "00",
		"07" + sampled[2:] + "-later": sampled,
		"07" + sampled[2:] + "later":  "",
		sampled + "-more":             "",
		sampled + "\n":                "",
		"ff" + sampled[2:]:            "",
		strings.ToUpper(sampled):      "",
		sampled[:54]:                  "",
		"00-" + strings.Repeat("0", 32) + sampled[35:]: "",
		sampled[:36] + strings.Repeat("0", 16) + "-01": "",
	} {
		if got := Parse(text).String(); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sampled)
	f.Add("cc" + sampled[2:] + "-x")
	f.Fuzz(func(t *testing.T, text string) {
		if c := Parse(text); Parse(c.String()) != c {
			t.Errorf("%q gave %v, which does not read as itself", text, c)
		}
	})
}

func TestWrongSettingsAreRefusedAndNotRepeated(t *testing.T) {
	const endpoint = "http://127.0.0.1:1"
	for _, o := range []Options{
		{Endpoint: "127.0.0.1:4317"}, {Endpoint: "grpc://127.0.0.1:1"}, {Endpoint: "http://me:private@127.0.0.1:1"}, {Endpoint: endpoint + "?key=private"},
		{Endpoint: endpoint, Sample: 1.5}, {Endpoint: endpoint, Sample: math.NaN()}, {Headers: map[string]string{"Key": "private"}},
		{Endpoint: endpoint, Headers: map[string]string{"Key": "private\n"}}, {Endpoint: endpoint, Headers: map[string]string{"Key: private": ""}},
	} {
		if _, err := New(o, slog.Default()); err == nil || !strings.HasPrefix(err.Error(), "--trace-") || strings.Contains(err.Error(), "private") {
			t.Errorf("%+v gave %v", o, err)
		}
	}
	off, err := New(Options{Sample: 1}, slog.Default())
	if off != nil || err != nil || off.Begin(Parse(sampled)).Sampled {
		t.Errorf("no endpoint gave %v, %v", off, err)
	}
}

func tracerFor(t *testing.T, sample float64, collector http.HandlerFunc) (*Tracer, *bytes.Buffer) {
	server, log := httptest.NewServer(collector), &bytes.Buffer{}
	t.Cleanup(server.Close)
	tracer, err := New(Options{Endpoint: server.URL, Sample: sample}, slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return tracer, log
}

func TestABusyCollectorGetsTheSampledSpansOnTheNextTry(t *testing.T) {
	var calls atomic.Int64
	bodies := make(chan []byte, 1)
	tracer, _ := tracerFor(t, 0, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); calls.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			bodies <- body
		}
	})
	defer tracer.Close()
	tracer.Record(tracer.Begin(Context{}))
	tracer.Record(tracer.Begin(Parse(sampled[:53] + "00")))
	span := tracer.Begin(Parse(sampled))
	span.Name, span.Ended, span.Request, span.Failed = "bad \xff byte", span.Began.Add(5), true, true
	span.Attributes = []slog.Attr{slog.Int("n", -3), slog.String("empty", ""), slog.Bool("b", true), slog.String("s", "text")}
	tracer.Record(span)

	var data otlp.TracesData
	if err := proto.Unmarshal(<-bodies, &data); err != nil {
		t.Fatal(err)
	}
	spans := data.ResourceSpans[0].ScopeSpans[0].Spans
	got, a := spans[0], spans[0].Attributes
	if len(spans) != 1 || got.Name != "bad \uFFFD byte" || got.EndTimeUnixNano-got.StartTimeUnixNano != 5 || got.Kind != otlp.Span_SPAN_KIND_SERVER ||
		got.Status.GetCode() != otlp.Status_STATUS_CODE_ERROR || (Context{[16]byte(got.TraceId), [8]byte(got.ParentSpanId), true}).String() != sampled ||
		len(a) != 3 || a[0].Value.GetIntValue() != -3 || !a[1].Value.GetBoolValue() || a[2].Value.GetStringValue() != "text" {
		t.Errorf("the collector got %v", spans)
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	var paths []string
	tracer, log := tracerFor(t, 1, func(w http.ResponseWriter, r *http.Request) {
		paths = append(paths, r.URL.Path)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	// Close would give a slow machine only a moment.
	for tracer.Record(tracer.Begin(Context{})); tracer.Dropped() == 0; {
		time.Sleep(10 * time.Millisecond)
	}
	if tracer.Close(); strings.Join(paths, " ") != usualPath || tracer.Dropped() != 1 || !strings.Contains(log.String(), "status 307") {
		t.Errorf("it asked for %q, dropped %d, and logged %s", paths, tracer.Dropped(), log)
	}
}

func TestASilentCollectorHoldsNothingUp(t *testing.T) {
	tracer, log := tracerFor(t, 1, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	for range 2 * maxQueued {
		tracer.Record(tracer.Begin(Context{}))
	}
	if tracer.Close(); tracer.Dropped() != 2*maxQueued || strings.Count(log.String(), "\n") != 1 {
		t.Errorf("it dropped %d, and logged %s", tracer.Dropped(), log)
	}
}
