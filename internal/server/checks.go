package server

import (
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

// findingsLife spares a host that is polled the few milliseconds that the checks take.
const findingsLife = 15 * time.Second

// quickChecks are those of the doctor's that boot no guest.
type quickChecks struct {
	options  catalog.Options
	runtimes *catalog.Catalog

	mu        sync.Mutex
	findings  []doctor.Finding
	checkedAt time.Time
}

func (q *quickChecks) warnings(inUse []runtime.Kind) (warnings []apiv1.HostWarning) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.checkedAt) > findingsLife {
		q.checkedAt = time.Now()
		q.findings = slices.Concat(doctor.Host(q.options.Data, doctor.ServeBytes), doctor.Installation(q.options.Data, q.options.Agent))
	}
	for _, f := range slices.Concat(q.findings, doctor.InUse(q.runtimes, inUse)) {
		if f.Status != doctor.OK {
			warnings = append(warnings, apiv1.HostWarning{Check: f.Check, Summary: f.Summary, Fix: f.Fix})
		}
	}
	return warnings
}
