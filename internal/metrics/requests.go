package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

var statusClasses = [...]string{other, "1xx", "2xx", "3xx", "4xx", "5xx"}

// Request is one that has ended.
type Request struct {
	// Door and Operation must be constants.
	Door, Operation string
	Status          int
	// Relayed says that the status, and the time, are a guest's.
	Relayed bool
	// Answered is how long the reply took to begin. A stream goes on for as long as its client likes.
	Answered time.Duration
	Failure  *errs.Error
}

func (m *Metrics) addRequests() {
	m.requests = m.counter("http_requests_total", "Requests that have ended.", "door", "operation", "status")
	m.responseSeconds = m.histogram("http_response_seconds", "The time until a reply began.", "door", "operation")
	m.requestsInFlight = prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "http_requests_in_flight", Help: "Requests and streams under way."})
	m.registry.MustRegister(m.requestsInFlight)
	classes := []string{other}
	for _, class := range errs.Classes {
		classes = append(classes, ClassName(class))
	}
	m.requestErrors = newTally(m, "request_errors_total", "Requests that were refused or failed, also after their replies began.", "class", classes...)
	m.quotaRefusals = newTally(m, "quota_refusals_total", "Requests that a project's quota refused.",
		"quota", "sandboxes", "snapshots", "vcpu", "memory_mib", "disk_mib", other)
}

// ClassName is how metrics, logs and traces spell a class of error.
func ClassName(class errs.Class) string { return strings.ReplaceAll(string(class), " ", "_") }

// BeginRequest must be followed by EndRequest.
func (m *Metrics) BeginRequest() {
	if m != nil {
		m.requestsInFlight.Inc()
	}
}

// EndRequest counts one.
func (m *Metrics) EndRequest(r Request) {
	if m == nil {
		return
	}
	m.requestsInFlight.Dec()
	status := other
	if r.Relayed {
		status = "relayed"
	} else if m.responseSeconds.WithLabelValues(r.Door, r.Operation).Observe(r.Answered.Seconds()); r.Status/100 < len(statusClasses) {
		status = statusClasses[r.Status/100]
	}
	m.requests.WithLabelValues(r.Door, r.Operation, status).Inc()
	if r.Failure == nil {
		return
	}
	if m.requestErrors.add(ClassName(r.Failure.Class)); r.Failure.Class == errs.OverQuota {
		m.quotaRefusals.add(r.Failure.Detail("quota"))
	}
}
