package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// hostCollector gives the figures of GET /v1/host, all from one survey.
type hostCollector func() apiv1.Host

// WatchHost has each scrape call survey.
func (m *Metrics) WatchHost(survey func() apiv1.Host) {
	if m != nil {
		m.registry.MustRegister(hostCollector(survey))
	}
}

// Describe declares nothing, since the runtimes in use come and go.
func (hostCollector) Describe(chan<- *prometheus.Desc) {}

func (survey hostCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	host := survey()
	for _, state := range apiv1.SandboxState("").Values() {
		if state != apiv1.StateDeleted {
			gauge("sandboxes", "Sandboxes of all projects.", int64(host.Sandboxes[string(state)]), prometheus.Labels{"state": string(state)})
		}
	}
	for _, r := range host.Runtimes {
		gauge("runtime_sandboxes", "Sandboxes in any state, on the default runtime and on those in use.",
			int64(r.Sandboxes), prometheus.Labels{"runtime": r.Runtime, "isolation": r.Isolation})
	}
	for _, state := range apiv1.NodeState("").Values() {
		gauge("nodes", "A cluster's nodes, as this replica sees them.", int64(host.Nodes[string(state)]), prometheus.Labels{"state": string(state)})
	}
	var ready, wanted int64
	for _, pool := range host.Pools {
		ready, wanted = ready+int64(pool.Ready), wanted+int64(pool.Wanted)
	}
	gauge("pool_spares_ready", "Spares in all warm pools.", ready, nil)
	gauge("pool_spares_wanted", "Spares that recent demand calls for.", wanted, nil)
	gauge("admission_waiting", "Creates and wakes that wait for memory.", int64(host.Waiting), nil)
	gauge("memory_budget_bytes", "What all sandboxes may really use.", host.Memory.BudgetBytes, nil)
	gauge("memory_committed_bytes", "What counts against the budget.", host.Memory.CommittedBytes, nil)
	gauge("memory_available_bytes", "The rest of the budget, or less if other programs have the memory.", host.Memory.AvailableBytes, nil)
	gauge("memory_pools_bytes", "What warm pools hold.", host.Memory.PoolsBytes, nil)
	gauge("memory_promised_bytes", "The sizes of the sandboxes in memory, added up.", host.Memory.PromisedBytes, nil)
	gauge("memory_promise_limit_bytes", "The budget times the overcommit.", host.Memory.PromiseLimitBytes, nil)
	gauge("disk_size_bytes", "The size of the data folder's file system.", host.Disk.TotalBytes, nil)
	gauge("disk_free_bytes", "What is free of that.", host.Disk.FreeBytes, nil)
	gauge("host_warnings", "The warnings that hutch status shows.", int64(len(host.Warnings)), nil)
}
