package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// AuditFilter chooses records. The zero value is all of the project's.
type AuditFilter struct {
	// Chain is a project's ID or apiv1.ServerChain, for the admin token.
	Chain    string
	AfterSeq uint64
	Since    time.Time
	// Action is one such as file.read, or a kind such as file.
	SandboxID, Actor, Action, Outcome string
	// Follow goes on with new records until the context ends.
	Follow bool
}

// Audit yields records, oldest first. An error is the last thing that it yields.
func (c *Client) Audit(ctx context.Context, f AuditFilter) iter.Seq2[apiv1.AuditRecord, error] {
	return func(yield func(apiv1.AuditRecord, error) bool) {
		query := url.Values{
			"chain": {f.Chain}, "sandbox_id": {f.SandboxID}, "actor": {f.Actor}, "action": {f.Action}, "outcome": {f.Outcome},
			"since": {f.Since.UTC().Format(time.RFC3339Nano)}, "limit": {"1000"},
		}
		for after, answered := f.AfterSeq, false; ; answered = true {
			query.Set("after_seq", strconv.FormatUint(after, 10))
			page, err := call[apiv1.Page[apiv1.AuditRecord]](ctx, c,
				request{method: http.MethodGet, path: "/audit", query: query, wait: f.Follow, expected: answered})
			if err != nil {
				yield(apiv1.AuditRecord{}, err)
				return
			}
			for _, record := range page.Data {
				if after = record.Seq; !yield(record, nil) {
					return
				}
			}
			if page.NextCursor == nil && !f.Follow {
				return
			}
		}
	}
}

// AuditHeads yields the last record of each chain that the client may read.
func (c *Client) AuditHeads(ctx context.Context) iter.Seq2[apiv1.AuditHead, error] {
	return all[apiv1.AuditHead](ctx, c, "/audit/heads")
}

// WholeAudit yields every record of every chain that the client may read, chain by chain.
func (c *Client) WholeAudit(ctx context.Context) iter.Seq2[apiv1.AuditRecord, error] {
	return func(yield func(apiv1.AuditRecord, error) bool) {
		for head, err := range c.AuditHeads(ctx) {
			if err != nil {
				yield(apiv1.AuditRecord{}, err)
				return
			}
			for record, err := range c.Audit(ctx, AuditFilter{Chain: head.Chain}) {
				if !yield(record, err) || err != nil {
					return
				}
			}
		}
	}
}
