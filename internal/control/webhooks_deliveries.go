package control

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/webhook"
)

// testWait is enough for a test's attempt, unless others are ahead of it.
const testWait = webhook.Timeout + 5*time.Second

// WebhookOptions say how deliveries are made.
type WebhookOptions struct {
	Network *gateway.Host
	// Server is the name under which they are claimed, as webhook.NewDispatcher describes.
	Server string
}

var whyInactive = map[apiv1.WebhookState]string{
	apiv1.WebhookDisabled:   "the webhook is disabled",
	apiv1.WebhookTokenEnded: "the webhook's token has expired or was revoked",
}

// Deliveries lists a webhook's whose numbers are below one, or all, newest first. With a state it lists only those in it.
func (c *Control) Deliveries(
	ctx context.Context, id string, state apiv1.DeliveryState, beforeSeq int64, limit int,
) (page []store.Delivery, more bool, err error) {
	who, _, err := c.permitOnWebhook(ctx, id)
	if err != nil {
		return nil, false, err
	} else if state != "" && !slices.Contains(state.Values(), state) {
		return nil, false, errs.Field("state", "must be one of %s", state.Values())
	} else if err := who.require(apiv1.ScopeRead); err != nil {
		return nil, false, err
	}
	page, err = c.store.Deliveries(ctx, id, state, cmp.Or(beforeSeq, math.MaxInt64), limit+1)
	return firstOf(page, limit, err)
}

// TestWebhook sends one an event, and returns that delivery once it has ended, or else as it is after testWait.
func (c *Control) TestWebhook(ctx context.Context, id string) (store.Delivery, error) {
	_, w, err := c.usableWebhook(ctx, id)
	if err != nil {
		return store.Delivery{}, err
	} else if w.State != apiv1.WebhookActive {
		return store.Delivery{}, errs.New(errs.Conflict, "%s: enable it first", whyInactive[w.State]).With("reason", string(w.State))
	}
	seq, err := c.store.AddDelivery(ctx, id, newEvent(apiv1.WebhookTest, apiv1.WebhookEventData{ProjectID: w.ProjectID}))
	if err != nil {
		return store.Delivery{}, err
	}
	c.record(ctx, w.SandboxID, "webhook.test", nil, webhookFacts(w.Webhook))
	for giveUp := time.After(testWait); ; {
		settled := c.deliveries.Settled()
		d, err := c.store.Delivery(ctx, id, seq)
		if err != nil || d.State != apiv1.DeliveryPending {
			return d, err
		}
		select {
		case <-settled:
		case <-giveUp:
			return d, nil
		case <-c.serving.Done():
			return d, nil
		case <-ctx.Done():
			return d, context.Cause(ctx)
		}
	}
}

// owesFirstAttempt is false in doubt, or a damaged database would keep a server for ever.
func (c *Control) owesFirstAttempt() bool {
	owes, _ := c.store.HasUntriedDelivery(c.lifetime)
	return owes
}

// attemptDelivery is a webhook.Attempt. It goes by the webhook and its token as they are now.
func (c *Control) attemptDelivery(ctx context.Context, d store.Delivery) (store.Delivery, error) {
	record, err := c.store.Webhook(ctx, d.WebhookID)
	if errors.Is(err, errs.NotFound) {
		return d, nil // it has gone with its webhook
	} else if err != nil {
		return d, err
	}
	w, err := c.describeWebhook(ctx, record)
	if err != nil {
		return d, err
	}
	result := c.sendEvent(ctx, w, d.Event)
	if result.Status == 0 && ctx.Err() != nil {
		return d, ctx.Err()
	}
	if d = webhook.Settle(d, result, store.Now()); d.State != apiv1.DeliveryFailed || d.Event.Type == apiv1.WebhookTest {
		return d, nil
	}
	given := c.compose(w.ProjectID, w.SandboxID, store.Author{}, "webhook.deliver", nil, webhookFacts(record))
	given.Outcome = apiv1.AuditFailed
	if c.options.Audit.AddBounded(given); result.Status == http.StatusGone {
		err = c.disableWebhook(ctx, record)
	}
	return d, err
}

func (c *Control) sendEvent(ctx context.Context, w Webhook, event apiv1.WebhookEvent) webhook.Result {
	if w.State != apiv1.WebhookActive {
		result := webhook.Unsent(whyInactive[w.State])
		result.Final = true
		return result
	}
	target, err := webhook.ParseURL(w.URL)
	if err != nil {
		return webhook.Unsent(err.Error())
	}
	key, err := c.options.Vault.Open(sealedForWebhook(w.ID), w.Sealed)
	if err != nil {
		c.log.Warn("cannot open a webhook's secret", "webhook", w.ID, "error", err)
		return webhook.Unsent("the server cannot open the webhook's secret: restore its key, or rotate the secret")
	}
	network := c.options.Webhooks.Network
	receiver := webhook.Receiver{
		URL: w.URL, Keys: [][]byte{[]byte(key)}, Roots: network.Roots(),
		Dial: func(ctx context.Context) (net.Conn, error) { return network.Dial(ctx, c.webhookJudge(w.Token), target) },
	}
	if time.Now().Before(w.OverlapEndsAt) {
		// The rotation may have been for a key that was lost.
		if old, err := c.options.Vault.Open(sealedForWebhook(w.ID), w.OldSealed); err == nil {
			receiver.Keys = append(receiver.Keys, []byte(old))
		}
	}
	return receiver.Send(ctx, event)
}

// disableWebhook is for a receiver that has said that it is gone, and spares a webhook that has been given another since.
func (c *Control) disableWebhook(ctx context.Context, gone store.Webhook) error {
	var changed bool
	_, err := c.store.ChangeWebhook(ctx, gone.ID, func(w *store.Webhook) {
		if changed = w.URL == gone.URL && !w.Disabled; changed {
			w.Disabled = true
		}
	})
	if errors.Is(err, errs.NotFound) {
		return nil
	} else if err == nil && changed {
		facts := overlay(webhookFacts(gone), details{"disabled": "true", "status": decimal(http.StatusGone)})
		c.options.Audit.Add(c.compose(gone.ProjectID, gone.SandboxID, store.Author{}, "webhook.update", nil, facts))
	}
	return err
}
