// Package metrics counts what a server does, for Prometheus. docs/observability.md lists the metrics, whose names are promised.
//
// No label takes text that a client or a guest chose. A value is a constant of hutch's, or else is held to a list.
package metrics

import (
	"net/http"
	goruntime "runtime"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hutch-sandbox/hutch/internal/version"
)

const (
	prefix = "hutch_"
	// other stands for a value that its label's list lacks.
	other = "other"

	maxScrapesAtOnce = 8
)

// buckets reach from a claim of a spare to an emulated boot.
var buckets = []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}

// Metrics is safe for concurrent use. One that is nil counts nothing.
type Metrics struct {
	registry *prometheus.Registry

	requests         *prometheus.CounterVec
	responseSeconds  *prometheus.HistogramVec
	requestsInFlight prometheus.Gauge

	operations                                    *prometheus.CounterVec
	operationSeconds, createSeconds, stageSeconds *prometheus.HistogramVec

	requestErrors, quotaRefusals, poolClaims, endings, commands, limitHits, egressDecisions, egressDenials tally
}

// New returns metrics that are all at zero.
func New() *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: prefix + "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String(), "go_version": goruntime.Version()},
	})
	build.Set(1)
	m.registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.addRequests()
	m.addSandboxes()
	return m
}

// Handler answers a scrape, whoever asks.
func (m *Metrics) Handler() http.Handler {
	// A host whose /proc hides a figure of the process's still has the others.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapesAtOnce, ErrorHandling: promhttp.ContinueOnError})
}

// WatchDroppedSpans has each scrape ask for that count.
func (m *Metrics) WatchDroppedSpans(count func() uint64) {
	m.registry.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: prefix + "trace_spans_dropped_total", Help: "Spans that did not reach the collector."},
		func() float64 { return float64(count()) }))
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	m.registry.MustRegister(counter)
	return counter
}

func (m *Metrics) histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	m.registry.MustRegister(histogram)
	return histogram
}

// tally is a counter with one label. All of its series exist from the start, or a query would miss each one's first increase.
type tally map[string]prometheus.Counter

func newTally[Value ~string](m *Metrics, name, help, label string, values ...Value) tally {
	counter, t := m.counter(name, help, label), tally{}
	for _, value := range values {
		t[string(value)] = counter.WithLabelValues(string(value))
	}
	return t
}

// add counts a value that is not listed as other, if that is.
func (t tally) add(value string) {
	if counter, listed := t[value]; listed {
		counter.Inc()
	} else if counter, listed := t[other]; listed {
		counter.Inc()
	}
}

func oneOf[Value ~string](value Value, listed []Value) string {
	if slices.Contains(listed, value) {
		return string(value)
	}
	return other
}
