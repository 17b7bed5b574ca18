package api

import (
	"net/http"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const webhookPath = "/webhooks/{webhook_id}"

var webhookRoutes = []route{
	manage(http.MethodPost, "/webhooks", "createWebhook", "Have events sent to a URL, for as long as the caller's token lasts. Also needs sandboxes:read.",
		apiv1.ScopeWebhooks, strict, http.StatusCreated, createWebhook),
	manage(http.MethodGet, "/webhooks", "listWebhooks", "List webhooks, oldest first.",
		apiv1.ScopeWebhooks, paged, http.StatusOK, listWebhooks),
	manage(http.MethodGet, webhookPath, "getWebhook", "Describe a webhook. No route returns its secret again.",
		apiv1.ScopeWebhooks, 0, http.StatusOK, getWebhook),
	manage(http.MethodPatch, webhookPath, "updateWebhook", "Change a webhook's URL or events, or turn it off or on. Also needs sandboxes:read.",
		apiv1.ScopeWebhooks, strict, http.StatusOK, updateWebhook),
	manage(http.MethodDelete, webhookPath, "deleteWebhook", "Delete a webhook, with the deliveries that wait.",
		apiv1.ScopeWebhooks, 0, http.StatusOK, deleteWebhook),
	manage(http.MethodPost, webhookPath+":rotate", "rotateWebhook", "Give a webhook a new secret.",
		apiv1.ScopeWebhooks, strict, http.StatusOK, rotateWebhook),
	manage(http.MethodPost, webhookPath+":test", "testWebhook", "Send a webhook a test event, once, and wait for the outcome.",
		apiv1.ScopeWebhooks, 0, http.StatusOK, testWebhook),
	manage(http.MethodGet, webhookPath+"/deliveries", "listWebhookDeliveries", "List a webhook's deliveries, newest first. Also needs sandboxes:read.",
		apiv1.ScopeWebhooks, paged, http.StatusOK, listDeliveries).withQuery(
		queryParameter{name: "state", kind: "string", description: "Only those in this state: pending, succeeded or failed."}),
}

func createWebhook(c *call, r apiv1.CreateWebhookRequest) (apiv1.Webhook, error) {
	w, secret, err := c.Control.CreateWebhook(c.ctx, r)
	return presentWebhook(w, secret), err
}

func listWebhooks(c *call, _ none) (apiv1.Page[apiv1.Webhook], error) {
	return list(c,
		func(after string, limit int) ([]control.Webhook, bool, error) {
			return c.Control.Webhooks(c.ctx, after, limit)
		},
		func(w control.Webhook) (string, apiv1.Webhook) { return w.ID, presentWebhook(w, "") })
}

func getWebhook(c *call, _ none) (apiv1.Webhook, error) {
	w, err := c.Control.Webhook(c.ctx, c.parameters["webhook_id"])
	return presentWebhook(w, ""), err
}

func updateWebhook(c *call, r apiv1.UpdateWebhookRequest) (apiv1.Webhook, error) {
	w, err := c.Control.UpdateWebhook(c.ctx, c.parameters["webhook_id"], r)
	return presentWebhook(w, ""), err
}

func deleteWebhook(c *call, _ none) (apiv1.Webhook, error) {
	w, err := c.Control.RemoveWebhook(c.ctx, c.parameters["webhook_id"])
	return presentWebhook(w, ""), err
}

func rotateWebhook(c *call, r apiv1.RotateWebhookRequest) (apiv1.Webhook, error) {
	w, secret, err := c.Control.RotateWebhook(c.ctx, c.parameters["webhook_id"], time.Duration(r.Overlap))
	return presentWebhook(w, secret), err
}

func testWebhook(c *call, _ none) (apiv1.WebhookDelivery, error) {
	d, err := c.Control.TestWebhook(c.ctx, c.parameters["webhook_id"])
	return presentDelivery(d), err
}

func listDeliveries(c *call, _ none) (apiv1.Page[apiv1.WebhookDelivery], error) {
	return list(c,
		func(after string, limit int) ([]store.Delivery, bool, error) {
			before, _ := strconv.ParseInt(after, 10, 64) // 0 with no cursor
			return c.Control.Deliveries(c.ctx, c.parameters["webhook_id"], apiv1.DeliveryState(c.r.URL.Query().Get("state")), before, limit)
		},
		func(d store.Delivery) (string, apiv1.WebhookDelivery) {
			return strconv.FormatInt(d.Event.Sequence, 10), presentDelivery(d)
		})
}

func presentWebhook(w control.Webhook, secret string) apiv1.Webhook {
	return apiv1.Webhook{
		ID: w.ID, URL: w.URL, Events: append([]apiv1.WebhookEventType{}, w.Events...), SandboxID: orNull(w.SandboxID), State: w.State,
		TokenID: orNull(w.TokenID), Secret: secret, Pending: w.Pending, Dropped: w.Dropped,
		CreatedAt: w.CreatedAt, UpdatedAt: w.UpdatedAt, ExpiresAt: orNull(w.Token.ExpiresAt), OverlapEndsAt: orNull(w.OverlapEndsAt),
	}
}

func presentDelivery(d store.Delivery) apiv1.WebhookDelivery {
	shown := apiv1.WebhookDelivery{Event: d.Event, State: d.State, Attempts: append([]apiv1.WebhookAttempt{}, d.Attempts...)}
	if d.ClaimedBy == "" {
		shown.NextAttemptAt = orNull(d.DueAt)
	}
	return shown
}
