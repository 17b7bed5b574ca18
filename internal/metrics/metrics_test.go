package metrics

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestNoWordOfAGuestsBecomesALabel(t *testing.T) {
	m := New()
	count := func(word string, status int) (series int) {
		failure := errs.New(errs.Class(word), "%s", word)
		m.Exit(apiv1.ExitStatus(word), apiv1.ExitReason(word))
		m.Ending(word)
		m.Decision(egress.Decision{Outcome: egress.Denied, Reason: egress.Reason(word), Name: word, Rule: word})
		m.Operation(store.Sandbox{}, store.Operation{Action: store.Action(word), Outcome: store.Outcome{Failure: failure}}, time.Second)
		m.EndRequest(Request{Door: "api", Operation: "proxy", Status: status, Relayed: true, Failure: failure})
		m.EndRequest(Request{Door: "api", Operation: "proxy", Status: 600 + status%400, Failure: errs.New(errs.OverQuota, "").With("quota", word)})
		families, err := m.registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		for _, family := range families {
			series += len(family.Metric)
		}
		return series
	}
	want := count("first", 200)
	rapid.Check(t, func(t *rapid.T) {
		if got := count("?"+string(rapid.SliceOf(rapid.Byte()).Draw(t, "word")), rapid.IntRange(100, 999).Draw(t, "status")); got != want {
			t.Fatalf("%d series, after %d", got, want)
		}
	})
}
