package store

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// These are stored from version 10 on.
var (
	hook = Webhook{
		ID: "wh_1", ProjectID: project.ID, TokenID: token.ID, SandboxID: marked.ID, URL: "https://example.com/?a='",
		Events: []apiv1.WebhookEventType{apiv1.WebhookSandboxFailed}, Disabled: true, Sealed: "v1:ZA==", OldSealed: "v1:ZQ==",
		LastSeq: 3, Pending: 1, Dropped: 2, OverlapEndsAt: then, CreatedAt: then, UpdatedAt: then,
	}
	delivery = Delivery{
		WebhookID: hook.ID, State: apiv1.DeliveryPending, Attempts: []apiv1.WebhookAttempt{{StartedAt: then, DurationMS: 5, Status: 503}}, DueAt: then,
		Event: apiv1.WebhookEvent{ID: "evt_1", Type: apiv1.WebhookSandboxFailed, Timestamp: then, Sequence: 3, Data: apiv1.WebhookEventData{
			ProjectID: project.ID, SandboxID: marked.ID, State: apiv1.StateFailed, Cause: "killed", Metadata: map[string]any{"n": json.Number("9007199254740993")},
		}},
	}
)

func addWebhookSamples(t *testing.T, s *Store) {
	t.Helper()
	before := hook
	before.LastSeq, before.Pending = hook.LastSeq-1, 0
	check(t, s.AddWebhook(t.Context(), before, 1))
	_, err := s.AddDelivery(t.Context(), hook.ID, delivery.Event)
	check(t, err)
	claimed, err := s.ClaimDeliveries(t.Context(), []Delivery{delivery}, "one", then.Add(time.Minute))
	check(t, err)
	check(t, s.SettleDelivery(t.Context(), claimed[0], delivery))
}

func expectWebhookSamples(t *testing.T, s *Store) {
	t.Helper()
	gotHook, err1 := s.Webhook(t.Context(), hook.ID)
	gotDelivery, err2 := s.Delivery(t.Context(), hook.ID, delivery.Event.Sequence)
	check(t, errors.Join(err1, err2))
	if got, want := []any{gotHook, gotDelivery}, []any{hook, delivery}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func withWebhooks(t *testing.T, hooks ...Webhook) *Store {
	t.Helper()
	s := filled(t)
	for _, w := range hooks {
		if w.ProjectID == "" {
			w.ProjectID = DefaultProject
		}
		check(t, s.AddWebhook(t.Context(), w, len(hooks)))
	}
	return s
}

func pausing(sandboxID string) apiv1.WebhookEvent {
	return apiv1.WebhookEvent{Type: apiv1.WebhookSandboxPaused, Timestamp: then, Data: apiv1.WebhookEventData{ProjectID: DefaultProject, SandboxID: sandboxID}}
}

func announce(t *testing.T, s *Store, sandboxIDs ...string) {
	t.Helper()
	for _, id := range sandboxIDs {
		check(t, s.SetCondition(t.Context(), id, Condition{State: Paused}, pausing(id)))
	}
}

func expectNumbers(t *testing.T, what string, deliveries []Delivery, want ...int64) {
	t.Helper()
	var got []int64
	for _, d := range deliveries {
		got = append(got, d.Event.Sequence)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func stored(t *testing.T, s *Store, webhookID string) []Delivery {
	t.Helper()
	all, err := s.Deliveries(t.Context(), webhookID, "", math.MaxInt64, 2*keptDeliveries)
	check(t, err)
	return all
}

// claimDue claims for a minute.
func claimDue(t *testing.T, s *Store, server string, now time.Time) []Delivery {
	t.Helper()
	due, err := s.DueDeliveries(t.Context(), "wh", now, 10)
	check(t, err)
	claimed, err := s.ClaimDeliveries(t.Context(), due, server, now.Add(time.Minute))
	check(t, err)
	return claimed
}

func TestAnEventGoesToTheWebhooksThatTakeItAndOnlyWithItsChange(t *testing.T) {
	takers := []Webhook{{ID: "all"}, {ID: "own", SandboxID: "a"}, {ID: "chosen", Events: []apiv1.WebhookEventType{apiv1.WebhookSandboxPaused}}, {ID: "held", TokenID: "live"}}
	others := []Webhook{
		{ID: "off", Disabled: true}, {ID: "another's", SandboxID: "b"}, {ID: "unchosen", Events: []apiv1.WebhookEventType{apiv1.WebhookSandboxWoken}},
		{ID: "late", TokenID: "expired"}, {ID: "cut", TokenID: "revoked"}, {ID: "lost", TokenID: "forgotten"},
	}
	s, ctx, later := withWebhooks(t, slices.Concat(takers, others)...), t.Context(), then.Add(time.Hour)
	for _, issued := range []Token{{ID: "live", ExpiresAt: later}, {ID: "expired", ExpiresAt: then}, {ID: "revoked", ExpiresAt: later, RevokedAt: then}} {
		issued.ProjectID, issued.Hash = DefaultProject, issued.ID
		check(t, s.AddToken(ctx, issued, 3))
	}
	check(t, errors.Join(s.AddProject(ctx, project), s.AddWebhook(ctx, Webhook{ID: "foreign", ProjectID: project.ID}, 1)))
	if err := s.AddWebhook(ctx, Webhook{ID: "more", ProjectID: project.ID}, 1); !errors.Is(err, ErrTooManyWebhooks) {
		t.Errorf("one too many gave %v", err)
	}
	if err := s.DropSnapshot(ctx, "missing", pausing("a")); !errors.Is(err, errs.NotFound) {
		t.Errorf("a change that cannot be made gave %v", err)
	}
	announce(t, s, "a")
	for _, w := range takers {
		expectNumbers(t, w.ID, stored(t, s, w.ID), 1)
	}
	for _, w := range append(others, Webhook{ID: "foreign"}) {
		expectNumbers(t, w.ID, stored(t, s, w.ID))
	}
}

func TestOnlyFirstAttemptsAboutOneSandboxWaitForEachOther(t *testing.T) {
	s, ctx := withWebhooks(t, Webhook{ID: "wh"}), t.Context()
	announce(t, s, "a", "a", "b")
	first := claimDue(t, s, "one", then)
	expectNumbers(t, "at first", first, 1, 3)
	expectNumbers(t, "while those are under way", claimDue(t, s, "one", then))
	check(t, s.SettleDelivery(ctx, first[0], Delivery{State: apiv1.DeliveryPending, DueAt: then.Add(time.Second)}))
	expectNumbers(t, "after a failure", claimDue(t, s, "one", then), 2)
	backlogs, err := s.Backlogs(ctx, then)
	if want := (Backlog{WebhookID: "wh", NextAt: then.Add(time.Second)}); err != nil || !slices.Equal(backlogs, []Backlog{want}) {
		t.Errorf("the backlogs are %+v, %v", backlogs, err)
	}
	expectNumbers(t, "at the retry's time", claimDue(t, s, "one", then.Add(time.Second)), 1)
}

func TestAClaimIsOneServersUntilItRunsOutOrIsReleased(t *testing.T) {
	s, ctx := withWebhooks(t, Webhook{ID: "wh"}), t.Context()
	announce(t, s, "a")
	read := stored(t, s, "wh")
	lost := claimDue(t, s, "one", then)
	late, err := s.ClaimDeliveries(ctx, read, "two", then.Add(time.Minute))
	check(t, errors.Join(err, s.ReleaseDeliveries(ctx, "two")))
	expectNumbers(t, "a rival's", slices.Concat(late, claimDue(t, s, "two", then)))
	expectNumbers(t, "a minute later", claimDue(t, s, "two", then.Add(time.Minute)), 1)
	check(t, errors.Join(s.SettleDelivery(ctx, lost[0], Delivery{State: apiv1.DeliveryFailed}), s.ReleaseDeliveries(ctx, "two")))
	expectNumbers(t, "after a restart", claimDue(t, s, "two", then), 1)
}

func TestAFullBacklogLosesItsOldest(t *testing.T) {
	s, ctx := withWebhooks(t, Webhook{ID: "wh", Pending: maxBacklog - 2}), t.Context()
	announce(t, s, "a")
	check(t, s.SettleDelivery(ctx, claimDue(t, s, "one", then)[0], Delivery{State: apiv1.DeliverySucceeded}))
	announce(t, s, "a")
	underWay := claimDue(t, s, "one", then)
	announce(t, s, "a", "a", "a")
	check(t, s.SettleDelivery(ctx, underWay[0], Delivery{State: apiv1.DeliverySucceeded}))
	expectNumbers(t, "what is left", stored(t, s, "wh"), 5, 4, 1)
	if w, err := s.Webhook(ctx, "wh"); err != nil || w.Pending != maxBacklog || w.Dropped != 2 {
		t.Errorf("the webhook is %+v, %v", w, err)
	}
}

func TestDeliveriesThatHaveEndedAreBoundedInNumberAndAge(t *testing.T) {
	s, ctx := withWebhooks(t, Webhook{ID: "wh"}), t.Context()
	announce(t, s, "waits")
	claimDue(t, s, "one", then)
	check(t, s.write(ctx, func(tx transaction) error {
		return errors.Join(
			tx.exec(`WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n <= $1)
				INSERT INTO webhook_deliveries SELECT 'wh', n, '', '{"sequence":' || n || '}', 'succeeded', 'null', TRUE, '', 0, 1 FROM numbers`, keptDeliveries),
			tx.exec(`UPDATE webhooks SET last_seq = $1`, keptDeliveries+1),
		)
	}))
	announce(t, s, "a")
	check(t, s.SettleDelivery(ctx, claimDue(t, s, "one", then)[0], Delivery{State: apiv1.DeliveryFailed}))
	expectNumbers(t, "the oldest", stored(t, s, "wh")[keptDeliveries-1:], 3, 1)
	check(t, s.Prune(ctx, time.Now().AddDate(100, 0, 0)))
	expectNumbers(t, "much later", stored(t, s, "wh"), 1)
}

func TestWebhooksGoWithTheirProject(t *testing.T) {
	s, ctx := filled(t), t.Context()
	check(t, s.AddProject(ctx, project))
	addWebhookSamples(t, s)
	check(t, s.RemoveProject(ctx, project))
	expectNumbers(t, "its deliveries", stored(t, s, hook.ID))
	if _, err := s.Webhook(ctx, hook.ID); !errors.Is(err, errs.NotFound) {
		t.Errorf("looking for it gave %v", err)
	}
}
