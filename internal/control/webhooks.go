package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/webhook"
)

// A webhook acts for the token that last chose its URL or turned it on. It hears what that token could read, reaches what the
// token's sandboxes could, and ends with it.

// maxWebhooks is for each project. docs/webhooks.md gives it.
const maxWebhooks = 32

// Webhook is a record, and what follows from its token.
type Webhook struct {
	store.Webhook
	State apiv1.WebhookState
	// Token is the zero value for the admin token, and for one that has been forgotten.
	Token store.Token
}

// CreateWebhook makes one, and returns its secret.
func (c *Control) CreateWebhook(ctx context.Context, r apiv1.CreateWebhookRequest) (_ Webhook, secret string, err error) {
	who, err := permit(ctx, apiv1.ScopeWebhooks)
	if err != nil {
		return Webhook{}, "", err
	} else if err := firstError(checkEventTypes(r.Events), c.admitWebhookURL(who, r.URL), who.require(apiv1.ScopeRead)); err != nil {
		return Webhook{}, "", err
	}
	now := store.Now()
	record := store.Webhook{
		ID: webhookID.new(), ProjectID: who.project.ID, TokenID: who.token.ID, SandboxID: cmp.Or(r.SandboxID, who.token.Grant.SandboxID),
		URL: r.URL, Events: sortedSet(r.Events), Disabled: r.Disabled, CreatedAt: now, UpdatedAt: now,
	}
	if record.SandboxID != "" {
		if _, err := c.visible(ctx, who, record.SandboxID); err != nil {
			return Webhook{}, "", err
		}
	}
	if record.Sealed, secret, err = c.newWebhookSecret(record.ID); err == nil {
		err = c.store.AddWebhook(ctx, record, maxWebhooks)
	}
	if errors.Is(err, store.ErrTooManyWebhooks) {
		err = errs.New(errs.OverQuota, "the project has %d webhooks, which is the limit: delete some", maxWebhooks)
	}
	made, err := c.changedWebhook(ctx, "webhook.create", record, err)
	return made, secret, err
}

func checkEventTypes(types []apiv1.WebhookEventType) error {
	known := apiv1.WebhookEventType("").Values()
	for _, asked := range types {
		if !slices.Contains(known, asked) {
			return errs.Field("events", "%.64q is not one of %s", asked, known)
		}
	}
	return nil
}

// admitWebhookURL refuses early what every attempt would. Where a name leads is known only at each of those.
func (c *Control) admitWebhookURL(who *caller, url string) error {
	target, err := webhook.ParseURL(url)
	if err != nil {
		return err
	} else if err := c.mayReach(who, target); err != nil {
		return err
	}
	if d := gateway.Decide(c.webhookJudge(who.token), target); d.Outcome == egress.Denied {
		return errs.New(errs.Forbidden, "url: %s", d.Message()).With("field", "url").With("reason", string(d.Reason))
	}
	return nil
}

func (c *Control) mayReach(who *caller, target egress.Target) error {
	if !c.webhookJudge(who.token).PolicyAllows(target) {
		return beyond("url", "%s is beyond the token's egress ceiling", target.Decision().Destination())
	}
	return nil
}

func (c *Control) webhookJudge(token store.Token) *egress.Judge {
	return c.options.Webhooks.Network.Operator.JudgeWebhook(token.Grant.Egress)
}

func (c *Control) newWebhookSecret(id string) (sealed, secret string, err error) {
	key, secret := webhook.NewKey()
	sealed, err = c.options.Vault.Seal(sealedForWebhook(id), string(key))
	return sealed, secret, err
}

// sealedForWebhook has a space, which no secret's name has.
func sealedForWebhook(id string) string { return "of " + id }

// changedWebhook records a change that was made, and describes its result.
func (c *Control) changedWebhook(ctx context.Context, action string, record store.Webhook, failure error) (Webhook, error) {
	if failure != nil {
		return Webhook{}, failure
	}
	facts := webhookFacts(record)
	facts["token"], facts["disabled"] = record.TokenID, strconv.FormatBool(record.Disabled)
	if len(record.Events) > 0 {
		facts["events"] = inJSON(record.Events)
	}
	if action == "webhook.rotate" {
		facts["overlap_ends_at"] = record.OverlapEndsAt.Format(time.RFC3339)
	}
	c.record(ctx, record.SandboxID, action, nil, facts)
	return c.describeWebhook(context.WithoutCancel(ctx), record)
}

// webhookFacts leave out the URL's path and query, which may be a credential.
func webhookFacts(record store.Webhook) details {
	target, _ := webhook.ParseURL(record.URL) // it was checked when it was set
	return details{"webhook": record.ID, "destination": target.Decision().Destination()}
}

func (c *Control) describeWebhook(ctx context.Context, record store.Webhook) (_ Webhook, err error) {
	w := Webhook{Webhook: record, State: apiv1.WebhookActive}
	if record.TokenID != "" {
		if w.Token, err = c.store.Token(ctx, record.TokenID); err != nil && !errors.Is(err, errs.NotFound) {
			return Webhook{}, err
		} else if _, ended := validUntil(w.Token, ""); ended != nil {
			w.State = apiv1.WebhookTokenEnded
		}
	}
	if record.Disabled {
		w.State = apiv1.WebhookDisabled
	}
	return w, nil
}

// Webhooks lists those whose IDs sort after one. A token for one sandbox sees only that one's own.
func (c *Control) Webhooks(ctx context.Context, afterID string, limit int) (page []Webhook, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeWebhooks)
	if err != nil {
		return nil, false, err
	}
	records, err := c.store.Webhooks(ctx, who.project.ID, afterID)
	for i := 0; i < len(records) && err == nil; i++ {
		if who.sees(records[i].ProjectID, records[i].SandboxID) {
			var w Webhook
			w, err = c.describeWebhook(ctx, records[i])
			page = append(page, w)
		}
	}
	return firstOf(page, limit, err)
}

// Webhook describes one.
func (c *Control) Webhook(ctx context.Context, id string) (Webhook, error) {
	_, w, err := c.permitOnWebhook(ctx, id)
	return w, err
}

func (c *Control) permitOnWebhook(ctx context.Context, id string) (*caller, Webhook, error) {
	who, err := permit(ctx, apiv1.ScopeWebhooks)
	if err != nil {
		return nil, Webhook{}, err
	} else if webhookID.check("webhook_id", id) != nil {
		// It is not repeated, since it may be the secret.
		return nil, Webhook{}, errs.Field("webhook_id", "must be a webhook's ID, which is %s and a UUID", webhookID)
	}
	record, err := c.store.Webhook(ctx, id)
	if err != nil {
		return nil, Webhook{}, err
	} else if !who.sees(record.ProjectID, record.SandboxID) {
		return nil, Webhook{}, hidden("webhook", id)
	}
	w, err := c.describeWebhook(ctx, record)
	return who, w, err
}

// usableWebhook refuses one that leads beyond the caller's egress ceiling. That it can describe, and no more.
func (c *Control) usableWebhook(ctx context.Context, id string) (*caller, Webhook, error) {
	who, w, err := c.permitOnWebhook(ctx, id)
	if err != nil {
		return nil, w, err
	}
	target, err := webhook.ParseURL(w.URL)
	return who, w, firstError(err, c.mayReach(who, target))
}

// UpdateWebhook also holds for the deliveries that wait, but for the choice of events.
func (c *Control) UpdateWebhook(ctx context.Context, id string, r apiv1.UpdateWebhookRequest) (Webhook, error) {
	who, _, err := c.usableWebhook(ctx, id)
	if err == nil {
		err = firstError(checkEventTypes(r.Events), who.require(apiv1.ScopeRead))
	}
	if err == nil && r.URL != nil {
		err = c.admitWebhookURL(who, *r.URL)
	}
	if err != nil {
		return Webhook{}, err
	}
	record, err := c.store.ChangeWebhook(ctx, id, func(w *store.Webhook) {
		w.URL, w.Disabled = *cmp.Or(r.URL, &w.URL), *cmp.Or(r.Disabled, &w.Disabled)
		if r.Events != nil {
			w.Events = sortedSet(r.Events)
		}
		if r.URL != nil || r.Disabled != nil && !w.Disabled {
			w.TokenID = who.token.ID
		}
	})
	return c.changedWebhook(ctx, "webhook.update", record, err)
}

// RotateWebhook gives one a new secret. The old one signs too for as long as the overlap, and any before it no more.
func (c *Control) RotateWebhook(ctx context.Context, id string, overlap time.Duration) (_ Webhook, secret string, err error) {
	_, _, err = c.usableWebhook(ctx, id)
	if err := firstError(err, checkOverlap(overlap)); err != nil {
		return Webhook{}, "", err
	}
	sealed, secret, err := c.newWebhookSecret(id)
	if err != nil {
		return Webhook{}, "", err
	}
	record, err := c.store.ChangeWebhook(ctx, id, func(w *store.Webhook) {
		w.Sealed, w.OldSealed, w.OverlapEndsAt = sealed, w.Sealed, store.Now().Add(overlap)
	})
	rotated, err := c.changedWebhook(ctx, "webhook.rotate", record, err)
	return rotated, secret, err
}

// RemoveWebhook deletes one, with the deliveries that wait.
func (c *Control) RemoveWebhook(ctx context.Context, id string) (Webhook, error) {
	_, w, err := c.usableWebhook(ctx, id)
	if err == nil {
		err = c.store.RemoveWebhook(ctx, id)
	}
	return c.changedWebhook(ctx, "webhook.remove", w.Webhook, err)
}
