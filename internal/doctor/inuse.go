package doctor

import (
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

// InUse checks some runtimes by what earlier probes have found, and starts none.
func InUse(runtimes *catalog.Catalog, kinds []runtime.Kind) (findings []Finding) {
	for _, kind := range kinds {
		if verdict, known := runtimes.Known(kind); known {
			findings = append(findings, judge(verdict))
		}
		if kind.Isolation == runtime.IsolationEmulatedVM {
			findings = append(findings, emulated("sandboxes run on "+kind.String()))
		}
	}
	return findings
}
