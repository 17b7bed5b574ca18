package store

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestAnyBytesComeBack(t *testing.T) {
	s, ctx := filled(t), t.Context()
	pieces := rapid.SampledFrom([]string{"\x00", "\xff", "\xc3", "é", "\ufffd", "\U0010ff00", "\U0010ffff", "\xed\xa0\x80", `\`, "'", "%", "a"})
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for _, piece := range rapid.SliceOf(pieces).Draw(t, "text") {
			text += piece
		}
		err := s.SetCondition(ctx, sandbox.ID, Condition{Message: text})
		if got, readErr := s.Sandbox(ctx, sandbox.ID); err != nil || readErr != nil || got.Message != text {
			t.Fatalf("got %q, %v, %v", got.Message, err, readErr)
		} else if _, err := s.Sandbox(ctx, sandbox.ID+"\x00"+text); !errors.Is(err, errs.NotFound) {
			t.Fatalf("a look for it gave %v", err)
		}
	})
}

func TestPagesGoByBytes(t *testing.T) {
	s, names := filled(t), []string{"A", "B-2", "B1", "B_0", "a", "a-b", "aB", "a_a", "ab"}
	for _, name := range slices.Backward(names) {
		_, err := s.SetSecret(t.Context(), Secret{ID: name, ProjectID: DefaultProject, Name: name}, true)
		check(t, err)
	}
	for i, after := range append([]string{""}, names[:len(names)-1]...) {
		if page, err := s.Secrets(t.Context(), DefaultProject, after, 1); err != nil || len(page) != 1 || page[0].Name != names[i] {
			t.Errorf("after %q comes %+v, %v", after, page, err)
		}
	}
}

func TestPrefixesAreExact(t *testing.T) {
	s, ctx := filled(t), t.Context()
	var records []apiv1.AuditRecord
	for _, name := range []string{"a_b", "a_b.c", "a.b", "A_B", "a_bc", `a\_b`} {
		records = append(records, apiv1.AuditRecord{Chain: "c", Action: name})
		check(t, s.AddToken(ctx, tokenIn(DefaultProject, name, ""), math.MaxInt))
	}
	check(t, s.AppendAudit(ctx, records, func(apiv1.AuditRecord) string { return "" }))
	if got, err := s.Audit(ctx, AuditQuery{Chain: "c", Action: "a_b"}, math.MaxInt); err != nil || len(got) != 2 || got[1].Action != "a_b.c" {
		t.Errorf("the records are %+v, %v", got, err)
	}
	check(t, s.RevokeToken(ctx, tokenIn(DefaultProject, "a_b", "")))
	expectNone(t, s, `project_tokens WHERE (revoked_at > 0) <> (id = 'a_b')`)
	if got, err := s.Tokens(ctx, DefaultProject, "a_b/", "", math.MaxInt); err != nil || len(got) != 1 {
		t.Errorf("the tokens are %+v, %v", got, err)
	}
}
