package control

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var auditWord = regexp.MustCompile(`^[a-z0-9._-]{0,64}$`)

func checkAuditQuery(q store.AuditQuery) error {
	for field, value := range map[string]string{"chain": q.Chain, "actor": q.Actor, "action": q.Action} {
		if !auditWord.MatchString(value) {
			return errs.Field(field, "has up to 64 lower-case letters, digits, dots, hyphens and underscores")
		}
	}
	if known := []string{apiv1.AuditOK, apiv1.AuditFailed, apiv1.AuditRefused}; q.Outcome != "" && !slices.Contains(known, q.Outcome) {
		return errs.Field("outcome", "must be one of %s", known)
	} else if q.SandboxID != "" {
		return sandboxID.check("sandbox_id", q.SandboxID)
	}
	return nil
}

// Audit lists the records of a chain, by default the caller's project's, oldest first. If there is none, it waits that long
// for one.
func (c *Control) Audit(ctx context.Context, q store.AuditQuery, limit int, wait time.Duration) (page []apiv1.AuditRecord, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeAudit)
	if err := firstError(err, checkAuditQuery(q)); err != nil {
		return nil, false, err
	}
	q.Chain, q.SandboxID = cmp.Or(q.Chain, who.project.ID), cmp.Or(q.SandboxID, who.token.Grant.SandboxID)
	if q.Chain != who.project.ID && !who.admin {
		return nil, false, hidden("chain", q.Chain)
	} else if !who.sees(who.project.ID, q.SandboxID) {
		return nil, false, hidden("sandbox", q.SandboxID)
	}
	// What cannot be stored now is tried again, and must not keep the rest from being read.
	_ = c.options.Audit.Flush(ctx)
	for giveUp := time.After(wait); ; {
		written := c.options.Audit.Written()
		if page, err = c.store.Audit(ctx, q, limit+1); err != nil || len(page) > 0 {
			return firstOf(page, limit, err)
		}
		select {
		case <-written:
		case <-giveUp:
			return nil, false, nil
		case <-c.lifetime.Done():
			return nil, false, ErrClosing
		case <-ctx.Done():
			return nil, false, context.Cause(ctx)
		}
	}
}

// AuditHeads lists those of the chains that the caller may read, by name. For the admin token that is all, also of deleted projects.
func (c *Control) AuditHeads(ctx context.Context, afterChain string, limit int) (page []apiv1.AuditHead, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeAudit)
	if err != nil {
		return nil, false, err
	} else if only := who.token.Grant.SandboxID; only != "" {
		return nil, false, beyond("sandbox_id", "the token reads the records of %s alone, and not a whole chain", only)
	}
	_ = c.options.Audit.Flush(ctx) // as in Audit
	if who.admin {
		page, err = c.store.AuditHeads(ctx, afterChain, limit+1)
		return firstOf(page, limit, err)
	}
	head, err := c.store.AuditHead(ctx, who.project.ID)
	if head.Seq > 0 && head.Chain > afterChain {
		page = append(page, head)
	}
	return page, false, err
}
