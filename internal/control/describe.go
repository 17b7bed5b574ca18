package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Sandbox describes one. That does not count as using it.
func (c *Control) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	_, record, err := c.permitOn(ctx, apiv1.ScopeRead, id)
	return c.describe(record), err
}

// Filter chooses the sandboxes that are in one of the states, if any are given, and have all of the metadata.
type Filter struct {
	States []store.State
	// Metadata is compared as text, so "1" matches the integer too.
	Metadata map[string]string
	// Template is a name, or a snapshot's ID.
	Template     string
	CreatedAfter time.Time
	// OldestFirst turns the list round, and with it the meaning of its cursor.
	OldestFirst bool
	// WithoutCarriers leaves out those that hutch has made to reach volumes' files.
	WithoutCarriers bool

	id     string
	secret string // that its policy names
}

func (f Filter) matches(s store.Sandbox) bool {
	for key, want := range f.Metadata {
		if value, has := s.Metadata[key]; !has || fmt.Sprint(value) != want {
			return false
		}
	}
	return (f.id == "" || f.id == s.ID) && !s.CreatedAt.Before(f.CreatedAfter) && (!f.WithoutCarriers || !s.Carrier) &&
		slices.Contains([]string{"", s.Template, s.Template + ":" + image.DefaultTag, image.NameOf(s.Template), s.FromSnapshot}, f.Template) &&
		(len(f.States) == 0 || slices.Contains(f.States, s.State)) && (f.secret == "" || s.Policy().Uses(f.secret))
}

// Sandboxes lists those older than beforeID, or all, newest first.
func (c *Control) Sandboxes(ctx context.Context, filter Filter, beforeID string, limit int) (page []Sandbox, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeRead)
	if err != nil {
		return nil, false, err
	}
	filter.id = who.token.Grant.SandboxID
	return c.findSandboxes(ctx, who.project.ID, filter, beforeID, limit)
}

func (c *Control) findSandboxes(ctx context.Context, project string, filter Filter, beforeID string, limit int) (page []Sandbox, more bool, err error) {
	list := c.store.Sandboxes
	if filter.OldestFirst {
		list = c.store.SandboxesAfter
	}
	for batch := limit + 1; ; batch = max(batch, loadBatch) {
		records, err := list(ctx, project, beforeID, batch)
		for _, record := range records {
			if beforeID = record.ID; filter.matches(record) && len(page) == limit {
				return page, true, nil
			} else if filter.matches(record) {
				page = append(page, c.describe(record))
			}
		}
		if len(records) < batch {
			return page, false, err
		}
	}
}

// Stats are the guest's figures, and its gateway's.
type Stats struct {
	wire.Stats
	Network         gateway.Stats
	HostMemoryBytes int64
}

// Stats returns a running sandbox's. That does not count as using it.
func (c *Control) Stats(ctx context.Context, id string) (Sandbox, Stats, error) {
	sandbox, err := c.Sandbox(ctx, id)
	if err != nil {
		return Sandbox{}, Stats{}, err
	}
	agent, err := c.reach(ctx, id, refuse)
	if err != nil {
		return Sandbox{}, Stats{}, err
	}
	own, err := agent.Stats(ctx)
	return sandbox, Stats{own, c.node.NetworkStats(id), c.node.MemoryBytes(id)}, err
}

func (c *Control) describe(record store.Sandbox) Sandbox {
	sandbox := Sandbox{Sandbox: record}
	if c.inCluster() {
		sandbox.Node = c.fleet.NodeOf(record.ID)
	}
	c.withEntry(record.ID, func(e *entry) {
		_, at := e.nextIdle(time.Now())
		sandbox.IdleAt = at.UTC().Truncate(time.Microsecond)
		_, sandbox.LeaseEndsAt = e.nextByLease()
	})
	return sandbox
}
