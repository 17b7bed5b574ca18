package catalog

import (
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Working probes all that may serve the operator's default, and returns those that boot a guest, best first. It fails if none does.
func (c *Catalog) Working(ctx context.Context) (kinds []runtime.Kind, _ error) {
	candidates, _, err := c.eligible("", "")
	if err == nil {
		_, err = c.Choose(ctx, "")
	}
	for i := 0; i < len(candidates) && err == nil; i++ {
		var verdicts []Verdict
		if verdicts, err = c.probeUntilOneWorks(ctx, candidates[i:i+1]); err == nil && verdicts[0].Works() {
			kinds = append(kinds, candidates[i].Kind())
		}
	}
	return kinds, err
}

// ChooseAmong is ChooseAtLeast for a cluster, whose nodes have found those kinds to work.
func (c *Catalog) ChooseAmong(working []runtime.Kind, name, isolation string) (runtime.Kind, error) {
	candidates, name, err := c.eligible(name, isolation)
	if err != nil {
		return runtime.Kind{}, err
	}
	for _, r := range candidates {
		if slices.Contains(working, r.Kind()) {
			return r.Kind(), nil
		}
	}
	return runtime.Kind{}, errs.New(errs.Precondition, "no node has the runtime %s, but only %s: choose another, or give the replicas a --runtime-alias", name, working).
		With("reason", "runtime_unavailable")
}
