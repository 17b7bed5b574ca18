package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/version"
)

// census counts sandboxes as they change, so that a question costs the same however many there are.
type census map[censusKey]int

type censusKey struct {
	runtime runtime.Kind
	state   store.State
}

// recount needs the lock. Unlike entry.state, the count follows the states within an operation too.
func (c *Control) recount(e *entry, state store.State) {
	if c.census == nil {
		c.census, c.sandboxUsage = census{}, map[string]ProjectUsage{}
	}
	used := c.sandboxUsage[e.project]
	if was := e.counted.state; was != "" && was != store.Deleted {
		used.addSandboxes(-1, e.size)
	}
	if state != store.Deleted {
		used.addSandboxes(+1, e.size)
	}
	if c.sandboxUsage[e.project] = used; used.Sandboxes == 0 {
		delete(c.sandboxUsage, e.project)
	}
	if c.census[e.counted]--; c.census[e.counted] <= 0 {
		delete(c.census, e.counted)
	}
	if e.counted.state = state; state != store.Deleted {
		c.census[e.counted]++
	}
}

// countAs comes before the state is stored, so that whoever has seen that finds it counted.
func (c *Control) countAs(id string, state store.State) {
	c.withEntry(id, func(e *entry) { c.recount(e, state) })
}

func (c *Control) counts() (byState map[string]int, byRuntime map[runtime.Kind]int) {
	byState, byRuntime = map[string]int{}, map[runtime.Kind]int{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, count := range c.census {
		byState[string(key.state)] += count
		byRuntime[key.runtime] += count
	}
	return byState, byRuntime
}

// Host describes the server and its machine, over all projects.
func (c *Control) Host(ctx context.Context) (_ apiv1.Host, err error) {
	if err := c.Permit(ctx, apiv1.ScopeAdmin); err != nil {
		return apiv1.Host{}, err
	}
	host := c.survey()
	if host.History = c.history.list(levelsOf(host)); c.fleet != nil {
		host.Sandboxes, err = c.store.CountStates(ctx)
	}
	return host, err
}

// survey gives all but the history.
func (c *Control) survey() apiv1.Host {
	host := c.node.Capacity()
	host.Version, host.StartedAt, host.Runtimes, host.Warnings = version.String(), c.startedAt, []apiv1.HostRuntime{}, []apiv1.HostWarning{}
	var byRuntime map[runtime.Kind]int
	host.Sandboxes, byRuntime = c.counts()
	usual, known := c.node.DefaultRuntime()
	if _, inUse := byRuntime[usual]; known && !inUse {
		byRuntime[usual] = 0
	}
	kinds := slices.SortedFunc(maps.Keys(byRuntime), func(a, b runtime.Kind) int { return cmp.Compare(a.String(), b.String()) })
	for _, kind := range kinds {
		host.Runtimes = append(host.Runtimes,
			apiv1.HostRuntime{Runtime: kind.Name, Isolation: string(kind.Isolation), Default: kind == usual, Sandboxes: byRuntime[kind]})
	}
	if c.options.Warnings != nil {
		host.Warnings = append(host.Warnings, c.options.Warnings(kinds)...)
	}
	return host
}

func levelsOf(host apiv1.Host) levels {
	return levels{time.Now(), node.ReadCPUTicks(), host.Sandboxes[string(store.Running)], host.Memory.CommittedBytes}
}

func (c *Control) keepHistory() {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.lifetime.Done():
			return
		case <-ticker.C:
			host := c.node.Capacity()
			host.Sandboxes, _ = c.counts()
			c.history.turn(levelsOf(host))
		}
	}
}
