package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func webhookPath(id string) string { return "/webhooks/" + segment(id) }

// CreateWebhook makes one, which works for as long as the client's token does. Only this reply has its secret.
func (c *Client) CreateWebhook(ctx context.Context, r apiv1.CreateWebhookRequest) (apiv1.Webhook, error) {
	return call[apiv1.Webhook](ctx, c, request{method: http.MethodPost, path: "/webhooks", body: r})
}

// Webhooks yields the project's, oldest first.
func (c *Client) Webhooks(ctx context.Context) iter.Seq2[apiv1.Webhook, error] {
	return all[apiv1.Webhook](ctx, c, "/webhooks")
}

// Webhook describes one.
func (c *Client) Webhook(ctx context.Context, id string) (apiv1.Webhook, error) {
	return call[apiv1.Webhook](ctx, c, request{method: http.MethodGet, path: webhookPath(id)})
}

// UpdateWebhook changes the settings that r has.
func (c *Client) UpdateWebhook(ctx context.Context, id string, r apiv1.UpdateWebhookRequest) (apiv1.Webhook, error) {
	return call[apiv1.Webhook](ctx, c, request{method: http.MethodPatch, path: webhookPath(id), body: r})
}

// RotateWebhook gives one a new secret.
func (c *Client) RotateWebhook(ctx context.Context, id string, r apiv1.RotateWebhookRequest) (apiv1.Webhook, error) {
	return call[apiv1.Webhook](ctx, c, request{method: http.MethodPost, path: webhookPath(id) + ":rotate", body: r})
}

// DeleteWebhook deletes one, with the deliveries that wait.
func (c *Client) DeleteWebhook(ctx context.Context, id string) error {
	_, err := call[apiv1.Webhook](ctx, c, request{method: http.MethodDelete, path: webhookPath(id)})
	return err
}

// TestWebhook sends one a test event. A receiver's failure is no error: the delivery's State tells.
func (c *Client) TestWebhook(ctx context.Context, id string) (apiv1.WebhookDelivery, error) {
	return call[apiv1.WebhookDelivery](ctx, c, request{method: http.MethodPost, path: webhookPath(id) + ":test"})
}

// DeliveryFilter has the zero value for what is not to match.
type DeliveryFilter struct {
	State apiv1.DeliveryState
}

// WebhookDeliveries yields those of a webhook's that wait or have ended lately, newest first.
func (c *Client) WebhookDeliveries(ctx context.Context, id string, filter DeliveryFilter) iter.Seq2[apiv1.WebhookDelivery, error] {
	query := url.Values{}
	if filter.State != "" {
		query.Set("state", string(filter.State))
	}
	return allWhere[apiv1.WebhookDelivery](ctx, c, webhookPath(id)+"/deliveries", query)
}
