package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/admission"
	"github.com/hutch-sandbox/hutch/internal/node"
)

// addMemorySettings returns what reads them.
func addMemorySettings(flags *pflag.FlagSet) func() (node.Memory, error) {
	o := node.Memory{Options: admission.Options{Wait: admission.DefaultWait}}
	flags.Func("pool-mib", "the `MiB` that warm pools may hold; 0 turns them off (default a twentieth of the memory budget)", func(text string) error {
		mib, err := strconv.ParseUint(text, 10, 32)
		if o.PoolBytes = new(int64(mib) << 20); err != nil {
			return fmt.Errorf("%q is not a whole number of MiB", text)
		}
		return nil
	})
	budgetMiB := flags.Uint32("memory-budget", 0, "the `MiB` that all sandboxes may really use; by default nearly all of the host's")
	flags.Float64Var(&o.Overcommit, "overcommit", admission.DefaultOvercommit, "how many times --memory-budget the sandboxes' sizes may add up to")
	flags.Var(duration{&o.Wait}, "queue-wait", "how long a create or a wake waits for memory")
	asSettings(flags, "memory-budget", "overcommit", "queue-wait", "pool-mib")
	return func() (node.Memory, error) {
		if o.BudgetBytes = int64(*budgetMiB) << 20; o.Overcommit < 1 || math.IsNaN(o.Overcommit) {
			return o, errors.New("--overcommit: must be at least 1")
		}
		return o, nil
	}
}
