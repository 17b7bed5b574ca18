package api

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var auditRoutes = []route{
	manage(http.MethodGet, "/audit", "listAuditRecords", "List the audit record, oldest first. Prefer: wait holds an empty page back.",
		apiv1.ScopeAudit, paged|waits, http.StatusOK, listAuditRecords).withQuery(
		queryParameter{"chain", "string", "The default is the project's. The admin token may name any, such as server.", false},
		queryParameter{"after_seq", "integer", "Only those after this one.", false},
		queryParameter{"since", "string", "Only those from this time on, in RFC 3339.", false},
		queryParameter{"sandbox_id", "string", "Only this sandbox's.", false},
		queryParameter{"actor", "string", "Only this actor's.", false},
		queryParameter{"action", "string", "Only this action, such as file.read, or this kind, such as file.", false},
		queryParameter{"outcome", "string", "ok, failed or refused.", false},
		queryParameter{"newest_first", "boolean", "Turns the list round.", false},
	),
	manage(http.MethodGet, "/audit/heads", "listAuditHeads", "List the last record of each chain that the caller may read.",
		apiv1.ScopeAudit, paged, http.StatusOK, listAuditHeads),
}

func listAuditRecords(c *call, _ none) (page apiv1.Page[apiv1.AuditRecord], err error) {
	query := c.r.URL.Query()
	q := store.AuditQuery{
		Chain: query.Get("chain"), SandboxID: query.Get("sandbox_id"),
		Actor: query.Get("actor"), Action: query.Get("action"), Outcome: query.Get("outcome"),
	}
	if q.Since, err = time.Parse(time.RFC3339, query.Get("since")); err != nil && query.Has("since") {
		return page, errs.Field("since", "must be a time such as 2026-01-31T12:00:00Z")
	}
	if q.NewestFirst, err = strconv.ParseBool(query.Get("newest_first")); err != nil && query.Has("newest_first") {
		return page, errs.Field("newest_first", "must be true or false")
	}
	wait, err := c.preferredWait(0)
	if err != nil {
		return page, err
	}
	return list(c,
		func(after string, limit int) ([]apiv1.AuditRecord, bool, error) {
			if q.NewestFirst {
				q.BeforeSeq, _ = strconv.ParseUint(after, 10, 63) // there is none on the first page
				after = ""
			}
			if q.AfterSeq, err = strconv.ParseUint(cmp.Or(after, query.Get("after_seq"), "0"), 10, 63); err != nil {
				return nil, false, errs.Field("after_seq", "must be the seq of a record")
			}
			return c.Control.Audit(c.ctx, q, limit, wait)
		},
		func(r apiv1.AuditRecord) (string, apiv1.AuditRecord) { return strconv.FormatUint(r.Seq, 10), r })
}

func listAuditHeads(c *call, _ none) (apiv1.Page[apiv1.AuditHead], error) {
	return list(c,
		func(after string, limit int) ([]apiv1.AuditHead, bool, error) {
			return c.Control.AuditHeads(c.ctx, after, limit)
		},
		func(h apiv1.AuditHead) (string, apiv1.AuditHead) { return h.Chain, h })
}
