package cli

import (
	"errors"
	"math"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/admission"
)

// addMemorySettings returns what reads them.
func addMemorySettings(flags *pflag.FlagSet) func() (admission.Options, error) {
	o := admission.Options{Wait: admission.DefaultWait}
	budgetMiB := flags.Uint32("memory-budget", 0, "the `MiB` that all sandboxes may really use; by default nearly all of the host's")
	flags.Float64Var(&o.Overcommit, "overcommit", admission.DefaultOvercommit, "how many times that budget their sizes may add up to")
	flags.Var(duration{&o.Wait}, "queue-wait", "how long a create or a wake waits for memory")
	asSettings(flags, "memory-budget", "overcommit", "queue-wait")
	return func() (admission.Options, error) {
		if o.BudgetBytes = int64(*budgetMiB) << 20; o.Overcommit < 1 || math.IsNaN(o.Overcommit) {
			return o, errors.New("--overcommit: must be at least 1")
		}
		return o, nil
	}
}
