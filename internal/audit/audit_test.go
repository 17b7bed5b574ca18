package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *Log {
	records, err := store.Open(t.Context(), testpg.Location(t))
	check(t, err)
	l := Open(records, slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		l.Close()
		check(t, records.Close())
	})
	return l
}

func TestAllOnPostgreSQL(t *testing.T) { testpg.Start(t).RunSuite(t, "") }

func sample(i int) apiv1.AuditRecord {
	return apiv1.AuditRecord{Chain: "p", Actor: Guest, Action: "a", Outcome: apiv1.AuditOK, SandboxID: "s", Details: map[string]string{"n": fmt.Sprint(i)}}
}

func (l *Log) fill(count int) {
	for i := range count {
		l.Add(sample(i))
	}
}

// exported reads the chain p, by way of JSON.
func (l *Log) exported(t *testing.T) (records []apiv1.AuditRecord) {
	check(t, l.Flush(t.Context()))
	stored, err := l.store.Audit(t.Context(), store.AuditQuery{Chain: "p"}, math.MaxInt)
	check(t, err)
	text, err := json.Marshal(stored)
	check(t, err)
	check(t, json.Unmarshal(text, &records))
	return records
}

func verify(records []apiv1.AuditRecord, kept ...apiv1.AuditHead) ([]apiv1.AuditHead, error) {
	v := NewVerifier(kept)
	for _, r := range records {
		if err := v.Add(r); err != nil {
			return nil, err
		}
	}
	return v.Finish()
}

// The hash is a stored format. This one was made by sha256sum, from the text that docs/audit.md describes.
func TestTheHashNeverChanges(t *testing.T) {
	r := sample(7)
	r.Prev, r.Seq, r.Time, r.Details["é"] = "ab", 2, time.UnixMicro(1_798_000_000_000_001), "x,y"
	if got := Hash(r); got != "27a7209ede544745ab3ca6172d082d1ebbd3d5795c21b8f3a109d578be1307a9" {
		t.Error(got)
	}
}

func TestEveryChangeToAChainShows(t *testing.T) {
	l := open(t)
	l.fill(8)
	whole := l.exported(t)
	heads, err := verify(whole)
	check(t, err)
	rapid.Check(t, func(t *rapid.T) {
		records, i := slices.Clone(whole), rapid.IntRange(0, len(whole)-1).Draw(t, "record")
		r := &records[i]
		changes := map[string]func(){
			"actor": func() { r.Actor += "x" }, "action": func() { r.Action += "x" }, "outcome": func() { r.Outcome += "x" },
			"sandbox": func() { r.SandboxID = "" }, "chain": func() { r.Chain += "x" }, "time": func() { r.Time = r.Time.Add(time.Microsecond) },
			"details":  func() { r.Details = map[string]string{"": "n" + r.Details["n"]} },
			"border":   func() { r.Actor, r.Action = r.Actor+r.Action, "" },
			"removal":  func() { records = slices.Delete(records, i, i+1) },
			"its tail": func() { records = records[:i] },
			"its head": func() { records = records[i+1:] },
			"order":    func() { *r, records[(i+1)%len(whole)] = records[(i+1)%len(whole)], *r },
		}
		changes[rapid.SampledFrom(slices.Sorted(maps.Keys(changes))).Draw(t, "change")]()
		if rapid.Bool().Draw(t, "the hashes are made again") {
			for k, previous := 0, ""; k < len(records); k++ {
				records[k].Seq, records[k].Prev = uint64(k+1), previous
				records[k].Hash = Hash(records[k])
				previous = records[k].Hash
			}
		}
		if _, err := verify(records, heads...); err == nil {
			t.Fatalf("this passed: %+v", records)
		}
	})
	if _, err := verify(whole[3:]); err == nil {
		t.Error("a chain without its start passed")
	}
}

func TestRetentionKeepsAChainVerifiable(t *testing.T) {
	l := open(t)
	l.fill(pruneBatch + 5)
	old := l.exported(t)
	time.Sleep(time.Millisecond)
	cutoff := store.Now()
	l.fill(2)
	heads, err := verify(l.exported(t))
	check(t, err)
	check(t, l.Prune(t.Context(), cutoff))
	left := l.exported(t)
	if _, err := verify(left, heads...); err != nil || len(left) != 4 || left[0].Seq != uint64(len(old)+1) {
		t.Errorf("%v, with %d records left", err, len(left))
	}
	if _, err := verify(left[1:]); err == nil {
		t.Error("one more record could go unseen")
	}
	if _, err := verify(left, apiv1.AuditHead{Chain: "p", Seq: 1, Hash: old[0].Hash}); err == nil {
		t.Error("a head that retention has taken proved something")
	}
	for range 2 {
		check(t, l.Prune(t.Context(), time.Now().Add(time.Hour)))
	}
	if last := l.exported(t); len(last) != 1 || last[0].Seq != left[3].Seq+1 {
		t.Errorf("an idle chain has %+v", last)
	} else if _, err := verify(last, apiv1.AuditHead{Chain: "p", Seq: left[3].Seq, Hash: left[3].Hash}); err != nil {
		t.Error(err)
	}
}

func TestAFloodIsCountedAndHidesNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t)
		for i := range 10_000 {
			r := sample(i / 2)
			r.Details[DetailRequestID] = fmt.Sprint(i)
			l.AddBounded(r)
		}
		otherKind, neighbour := sample(0), sample(0)
		otherKind.Outcome, neighbour.SandboxID = apiv1.AuditRefused, "neighbour"
		l.AddBounded(otherKind)
		l.AddBounded(neighbour)
		time.Sleep(windowLength + time.Second)
		l.AddBounded(sample(0))
		records := l.exported(t)
		if len(records) != maxPerWindow+4 {
			t.Fatalf("%d records", len(records))
		} else if summary := records[maxPerWindow+2].Details; summary["repeats"] != "128" || summary["omitted"] != "9744" {
			t.Errorf("the summary is %v", summary)
		}
		for i := range 2 * maxWindows {
			neighbour.SandboxID = fmt.Sprint(i)
			l.AddBounded(neighbour)
		}
		if len(l.windows) > maxWindows+1 {
			t.Errorf("%d windows", len(l.windows))
		}
	})
}

func TestWhatCannotBeStoredIsKeptOrCounted(t *testing.T) {
	l := open(t)
	check(t, l.Flush(t.Context()))
	broken, err := store.Open(t.Context(), testpg.Location(t))
	check(t, errors.Join(err, broken.Close()))
	swap := func() {
		l.writing.Lock()
		defer l.writing.Unlock()
		l.store, broken = broken, l.store
	}
	swap()
	l.fill(maxQueued + 3)
	if l.Flush(t.Context()) == nil {
		t.Error("a closed store took the records")
	}
	swap()
	check(t, l.Flush(t.Context()))
	last, err := l.store.Audit(t.Context(), store.AuditQuery{Chain: "p", AfterSeq: maxQueued}, 10)
	if err != nil || len(last) != 1 || last[0].Action != "audit.dropped" || last[0].Details["records"] != "3" {
		t.Errorf("after the kept ones come %+v, %v", last, err)
	}
}

func TestDetailsAreBoundedAndHoldNoToken(t *testing.T) {
	l, r, digits := open(t), sample(0), strings.Repeat("5a", 32)
	r.Details = map[string]string{
		"argv": "curl -H 'Bearer hutch_" + digits + "' ?t=dpt_" + digits, "odd": "\xff\x00\u2028<", "empty": "",
		"long": "x" + strings.Repeat("é", maxDetailBytes), "cut": strings.Repeat(" ", maxDetailBytes-40) + "hutch_" + digits,
	}
	l.Add(r)
	records := l.exported(t)
	_, err := verify(records)
	if text := fmt.Sprint(records[0].Details); err != nil || strings.Contains(text, "5a5a") || len(text) > 2*maxDetailBytes+200 || strings.Contains(text, "empty") {
		t.Errorf("%v: %s", err, text)
	}
}
