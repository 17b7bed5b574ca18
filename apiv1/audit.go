package apiv1

import "time"

// ServerChain holds the records that are no project's. Every other chain is named by its project's ID.
const ServerChain = "server"

// The outcomes of an AuditRecord.
const (
	AuditOK      = "ok"
	AuditFailed  = "failed"
	AuditRefused = "refused"
)

// AuditRecord is one thing that happened. Its hash covers every other field, so new facts only ever go into Details.
type AuditRecord struct {
	Chain     string            `json:"chain" doc:"A project's ID, or server."`
	Seq       uint64            `json:"seq" doc:"Counts from 1 in each chain."`
	Time      time.Time         `json:"time"`
	Actor     string            `json:"actor" doc:"A token's ID, admin, guest, anonymous, or hutch itself."`
	Action    string            `json:"action"`
	Outcome   string            `json:"outcome" doc:"ok, failed or refused."`
	SandboxID string            `json:"sandbox_id,omitempty"`
	Details   map[string]string `json:"details,omitempty"`
	Prev      string            `json:"prev" doc:"The hash of the record before, and empty for the first."`
	Hash      string            `json:"hash"`
}

// AuditHead is the last record of a chain. One that is kept elsewhere shows later whether the chain was cut or rewritten.
type AuditHead struct {
	Chain string `json:"chain"`
	Seq   uint64 `json:"seq"`
	Hash  string `json:"hash"`
}
