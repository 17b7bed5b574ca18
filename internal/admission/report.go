package admission

// Report is what a queue would judge the next sandbox by. Those that are starting count in it.
type Report struct {
	BudgetBytes, CommittedBytes, RoomBytes int64
	PromisedBytes, PromiseLimitBytes       int64
	Waiting                                int
}

// Report measures afresh.
func (q *Queue) Report() Report {
	q.mu.Lock()
	defer q.mu.Unlock()
	usage := q.measure()
	const most = 1 << 62 // the overcommit may be infinite
	return Report{
		BudgetBytes: q.options.BudgetBytes, CommittedBytes: usage.UsedBytes + q.startingUse, RoomBytes: max(0, q.room(usage)),
		PromisedBytes: usage.PromisedBytes + q.startingSize, PromiseLimitBytes: int64(min(q.options.Overcommit*float64(q.options.BudgetBytes), most)),
		Waiting: q.waiting,
	}
}
