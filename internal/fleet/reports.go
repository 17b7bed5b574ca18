package fleet

import "github.com/hutch-sandbox/hutch/internal/uplink"

// The bounds of a report are above any real machine's figures, and so low that no sum over a cluster's overflows.
const (
	maxReportedCount = 1 << 20
	maxReportedBytes = 1 << 48
	maxReportedPools = 64
	// noPromiseLimit is as high as a node's goes.
	noPromiseLimit = 1<<62 - 1
)

// bounded keeps one node's nonsense from spoiling placement, or the cluster's totals.
func bounded(r uplink.Report) uplink.Report {
	h, m := &r.Host, &r.Host.Memory
	for _, count := range []*int{&h.CPUs, &h.Waiting} {
		*count = min(max(*count, 0), maxReportedCount)
	}
	for _, bytes := range []*int64{
		&h.Disk.TotalBytes, &h.Disk.FreeBytes, &m.TotalBytes, &m.BudgetBytes, &m.CommittedBytes, &m.AvailableBytes, &m.PoolsBytes, &m.PromisedBytes,
	} {
		*bytes = min(max(*bytes, 0), maxReportedBytes)
	}
	m.PromiseLimitBytes = min(max(m.PromiseLimitBytes, 0), noPromiseLimit)
	h.Pools = h.Pools[:min(len(h.Pools), maxReportedPools)]
	return r
}
