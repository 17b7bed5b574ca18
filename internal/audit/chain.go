// Package audit keeps the record of what was done, in chains in which each record has the hash of the one before. Each
// project has a chain, so that it can verify its own and learns nothing of the others.
//
// The hash has no key: whoever can write the database can rewrite a chain. A head that was kept elsewhere shows that.
package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// A record of actionPrune has the number and the hash of the last record that retention took.
const (
	actionPrune       = "audit.prune"
	detailThroughSeq  = "through_seq"
	detailThroughHash = "through_hash"
)

// Hash is SHA-256 over a record's fields as netstrings, since JSON has many spellings. docs/audit.md states it.
func Hash(r apiv1.AuditRecord) string {
	fields := []string{
		r.Prev, r.Chain, strconv.FormatUint(r.Seq, 10), strconv.FormatInt(r.Time.UnixMicro(), 10), r.Actor, r.Action, r.Outcome, r.SandboxID,
	}
	for _, key := range slices.Sorted(maps.Keys(r.Details)) {
		fields = append(fields, key, r.Details[key])
	}
	sum := sha256.New()
	for _, field := range fields {
		fmt.Fprintf(sum, "%d:%s,", len(field), field)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// Verifier checks whole chains, each in order. They may be interleaved.
type Verifier struct {
	kept   []apiv1.AuditHead
	chains map[string]*chain
}

// chain is what has been seen of one.
type chain struct {
	// base is what comes before its first record.
	base, head apiv1.AuditHead
	// explained says that it starts at 1, or where a record says that retention cut it.
	explained bool
	// hashes has an entry for each kept head's number.
	hashes map[uint64]string
}

// NewVerifier returns one that also holds the chains to heads that were kept from earlier.
func NewVerifier(kept []apiv1.AuditHead) *Verifier {
	return &Verifier{kept: kept, chains: map[string]*chain{}}
}

// Add checks the next record of its chain.
func (v *Verifier) Add(r apiv1.AuditRecord) error {
	c := v.chains[r.Chain]
	if c == nil {
		c = v.begin(apiv1.AuditHead{Chain: r.Chain, Seq: r.Seq - 1, Hash: r.Prev})
	}
	switch {
	case r.Hash != Hash(r):
		return fmt.Errorf("%s: record %d was changed: it does not have its hash", r.Chain, r.Seq)
	case r.Seq != c.head.Seq+1:
		return fmt.Errorf("%s: record %d follows record %d: some were removed or moved", r.Chain, r.Seq, c.head.Seq)
	case r.Prev != c.head.Hash:
		return fmt.Errorf("%s: record %d was replaced: the next one follows another", r.Chain, c.head.Seq)
	}
	c.reach(apiv1.AuditHead{Chain: r.Chain, Seq: r.Seq, Hash: r.Hash})
	if r.Action == actionPrune && r.Details[detailThroughSeq] == strconv.FormatUint(c.base.Seq, 10) && r.Details[detailThroughHash] == c.base.Hash {
		c.explained = true
	}
	return nil
}

func (v *Verifier) begin(base apiv1.AuditHead) *chain {
	c := &chain{base: base, explained: base.Seq == 0 && base.Hash == "", hashes: map[uint64]string{}}
	for _, kept := range v.kept {
		if kept.Chain == base.Chain {
			c.hashes[kept.Seq] = ""
		}
	}
	c.reach(base)
	v.chains[base.Chain] = c
	return c
}

func (c *chain) reach(head apiv1.AuditHead) {
	c.head = head
	if _, wanted := c.hashes[head.Seq]; wanted {
		c.hashes[head.Seq] = head.Hash
	}
}

// Finish makes the checks that need whole chains, and returns their heads, by name.
func (v *Verifier) Finish() (heads []apiv1.AuditHead, failures error) {
	fail := func(format string, args ...any) { failures = errors.Join(failures, fmt.Errorf(format, args...)) }
	for _, name := range slices.Sorted(maps.Keys(v.chains)) {
		c := v.chains[name]
		if heads = append(heads, c.head); !c.explained {
			fail("%s: the records up to %d are missing, and none says that retention took them", name, c.base.Seq)
		}
	}
	for _, kept := range v.kept {
		switch c := v.chains[kept.Chain]; {
		case c == nil:
			fail("%s: the chain is missing, though a head of it was kept", kept.Chain)
		case kept.Seq > c.head.Seq:
			fail("%s: the chain was cut short: it ends at record %d, and the kept head is record %d", kept.Chain, c.head.Seq, kept.Seq)
		case kept.Seq < c.base.Seq:
			fail("%s: the kept head, record %d, is from before the oldest record, so it proves nothing: keep heads more often", kept.Chain, kept.Seq)
		case c.hashes[kept.Seq] != kept.Hash:
			fail("%s: the chain was rewritten: record %d is not the kept head", kept.Chain, kept.Seq)
		}
	}
	return heads, failures
}
