package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const auditColumns = `chain, seq, created_at, actor, action, outcome, sandbox_id, details, prev, hash`

func auditColumnsOf(r *apiv1.AuditRecord) []any {
	return []any{&r.Chain, &r.Seq, moment{&r.Time}, &r.Actor, &r.Action, &r.Outcome, &r.SandboxID, document{&r.Details}, &r.Prev, &r.Hash}
}

// AuditHash gives the hash of a record that has its place in a chain.
type AuditHash func(apiv1.AuditRecord) string

// AppendAudit gives records their places at the ends of their chains.
func (s *Store) AppendAudit(ctx context.Context, records []apiv1.AuditRecord, hash AuditHash) error {
	return s.writeUnfenced(ctx, func(tx transaction) error { return tx.appendAudit(records, hash) })
}

func (tx transaction) appendAudit(records []apiv1.AuditRecord, hash AuditHash) error {
	chains := make([]string, len(records))
	for i, r := range records {
		chains[i] = r.Chain
	}
	if err := tx.lock(chainLock, chains...); err != nil {
		return err
	}
	heads, placed := map[string]apiv1.AuditHead{}, tx.inserter("audit", auditColumns)
	for _, r := range records {
		head, known := heads[r.Chain]
		if !known {
			var err error
			if head, err = auditHead(tx.ctx, tx.QueryRowContext, r.Chain); err != nil {
				return err
			}
		}
		r.Seq, r.Prev = head.Seq+1, head.Hash
		r.Hash = hash(r)
		if err := placed.add(auditColumnsOf(&r)); err != nil {
			return err
		}
		heads[r.Chain] = apiv1.AuditHead{Seq: r.Seq, Hash: r.Hash}
	}
	return placed.flush()
}

// CutAudit removes the start of a chain, together with appending the record that says so.
func (s *Store) CutAudit(ctx context.Context, throughSeq uint64, notice apiv1.AuditRecord, hash AuditHash) error {
	return s.write(ctx, func(tx transaction) error {
		if err := tx.appendAudit([]apiv1.AuditRecord{notice}, hash); err != nil {
			return err
		}
		return tx.exec(`DELETE FROM audit WHERE chain = $1 AND seq <= $2`, notice.Chain, throughSeq)
	})
}

// AuditQuery chooses records of one chain. The other fields may be left out.
type AuditQuery struct {
	Chain    string
	AfterSeq uint64
	Since    time.Time
	// NewestFirst turns the list round. BeforeSeq, unless it is 0, is then where it goes on.
	NewestFirst bool
	BeforeSeq   uint64
	// Action also matches those that start with it and a dot.
	SandboxID, Actor, Outcome, Action string
}

// Audit returns records, by default oldest first.
func (s *Store) Audit(ctx context.Context, q AuditQuery, limit int) ([]apiv1.AuditRecord, error) {
	conditions := []string{`chain = $2`, `seq > $3`, `created_at >= $4`}
	args := []any{limit, q.Chain, q.AfterSeq, moment{&q.Since}}
	for _, filter := range []struct{ condition, value string }{
		{`sandbox_id = $%d`, q.SandboxID}, {`actor = $%d`, q.Actor}, {`outcome = $%d`, q.Outcome},
		{startsWith(`action || '.'`, `$%[1]d || '.'`), q.Action},
	} {
		if filter.value != "" {
			args = append(args, filter.value)
			conditions = append(conditions, fmt.Sprintf(filter.condition, len(args)))
		}
	}
	if q.BeforeSeq > 0 {
		args = append(args, q.BeforeSeq)
		conditions = append(conditions, fmt.Sprintf(`seq < $%d`, len(args)))
	}
	order := `seq`
	if q.NewestFirst {
		order = `seq DESC`
	}
	return query(ctx, s, auditColumnsOf,
		`SELECT `+auditColumns+` FROM audit WHERE `+strings.Join(conditions, ` AND `)+` ORDER BY `+order+` LIMIT $1`, args...)
}

// AuditHeads returns those of the chains whose names sort after one.
func (s *Store) AuditHeads(ctx context.Context, afterChain string, limit int) (heads []apiv1.AuditHead, err error) {
	// One step through the index for each chain. A GROUP BY would read every record.
	for len(heads) < limit {
		var next sql.NullString
		err := s.db.QueryRowContext(ctx, `SELECT MIN(chain) FROM audit WHERE chain > $1`, afterChain).Scan(&next)
		if err != nil || !next.Valid {
			return heads, err
		}
		head, err := s.AuditHead(ctx, next.String)
		if err != nil {
			return heads, err
		}
		heads, afterChain = append(heads, head), next.String
	}
	return heads, nil
}

// AuditHead returns one chain's. Its Seq is 0 if the chain has no record.
func (s *Store) AuditHead(ctx context.Context, chain string) (apiv1.AuditHead, error) {
	return auditHead(ctx, s.db.QueryRowContext, chain)
}

func auditHead(ctx context.Context, queryRow func(context.Context, string, ...any) *sql.Row, chain string) (apiv1.AuditHead, error) {
	head := apiv1.AuditHead{Chain: chain}
	err := queryRow(ctx, `SELECT seq, hash FROM audit WHERE chain = $1 ORDER BY seq DESC LIMIT 1`, chain).Scan(&head.Seq, &head.Hash)
	if errors.Is(err, sql.ErrNoRows) {
		return head, nil
	}
	return head, err
}
