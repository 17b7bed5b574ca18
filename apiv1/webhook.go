package apiv1

import "time"

// The headers of a delivery, as Standard Webhooks names them.
const (
	HeaderWebhookID        = "Webhook-Id"
	HeaderWebhookTimestamp = "Webhook-Timestamp"
	HeaderWebhookSignature = "Webhook-Signature"
)

// WebhookSecretPrefix comes before the key, which is in base64.
const WebhookSecretPrefix = "whsec_"

// WebhookEventType says what happened.
type WebhookEventType string

// The types of event.
const (
	WebhookSandboxCreated    WebhookEventType = "sandbox.created"
	WebhookSandboxPaused     WebhookEventType = "sandbox.paused"
	WebhookSandboxSuspended  WebhookEventType = "sandbox.suspended"
	WebhookSandboxWoken      WebhookEventType = "sandbox.woken" // it runs again, after any other state
	WebhookSandboxStopped    WebhookEventType = "sandbox.stopped"
	WebhookSandboxFailed     WebhookEventType = "sandbox.failed"
	WebhookSandboxRolledBack WebhookEventType = "sandbox.rolled_back"
	WebhookSandboxDeleted    WebhookEventType = "sandbox.deleted"
	WebhookSnapshotCreated   WebhookEventType = "snapshot.created"
	WebhookSnapshotDeleted   WebhookEventType = "snapshot.deleted"
	WebhookTest              WebhookEventType = "webhook.test" // sent on request, whatever the webhook's events are
)

// Values lists the types.
func (WebhookEventType) Values() []WebhookEventType {
	return []WebhookEventType{
		WebhookSandboxCreated, WebhookSandboxPaused, WebhookSandboxSuspended, WebhookSandboxWoken, WebhookSandboxStopped, WebhookSandboxFailed,
		WebhookSandboxRolledBack, WebhookSandboxDeleted, WebhookSnapshotCreated, WebhookSnapshotDeleted, WebhookTest,
	}
}

// CreateWebhookRequest asks for a webhook, which works for as long as the caller's token does. Unknown keys are refused.
type CreateWebhookRequest struct {
	URL       string             `json:"url" doc:"http or https."`
	Events    []WebhookEventType `json:"events,omitempty" doc:"The default is all, also those of later releases."`
	SandboxID string             `json:"sandbox_id,omitempty" doc:"Only this one's events. The default is the token's bound."`
	Disabled  bool               `json:"disabled,omitempty"`
}

// UpdateWebhookRequest changes the settings that it has. Unknown keys are refused.
type UpdateWebhookRequest struct {
	URL      *string            `json:"url,omitempty" doc:"Also ties the webhook to the caller's token."`
	Events   []WebhookEventType `json:"events,omitzero" doc:"Replaces them. An empty list means all."`
	Disabled *bool              `json:"disabled,omitempty" doc:"false also ties the webhook to the caller's token."`
}

// RotateWebhookRequest gives a webhook a new secret.
type RotateWebhookRequest struct {
	Overlap Duration `json:"overlap,omitempty" doc:"How long deliveries are signed with the old secret too: 7 days at most, and by default not at all."`
}

// Webhook describes one.
type Webhook struct {
	ID        string             `json:"id"`
	URL       string             `json:"url"`
	Events    []WebhookEventType `json:"events" doc:"Empty for all."`
	SandboxID *string            `json:"sandbox_id" doc:"Null for all of the project's."`
	State     WebhookState       `json:"state"`
	TokenID   *string            `json:"token_id" doc:"The token whose bounds it keeps to, and with which it ends. Null for the admin token."`
	Secret    string             `json:"secret,omitempty" doc:"Only in the reply that makes it."`
	Pending   int64              `json:"pending" doc:"How many deliveries wait."`
	Dropped   int64              `json:"dropped" doc:"How many have been pushed out of a full backlog."`

	CreatedAt     time.Time  `json:"created_at"`
	UpdatedAt     time.Time  `json:"updated_at"`
	ExpiresAt     *time.Time `json:"expires_at" doc:"When its token does."`
	OverlapEndsAt *time.Time `json:"overlap_ends_at" doc:"When the secret before the last rotation stops signing."`
}

// WebhookState says whether a webhook gets events.
type WebhookState string

// The states of a webhook. Only an active one gets events.
const (
	WebhookActive     WebhookState = "active"
	WebhookDisabled   WebhookState = "disabled"
	WebhookTokenEnded WebhookState = "token_ended"
)

// Values lists the states.
func (WebhookState) Values() []WebhookState {
	return []WebhookState{WebhookActive, WebhookDisabled, WebhookTokenEnded}
}

// WebhookEvent is the body of a delivery.
type WebhookEvent struct {
	ID        string           `json:"id" doc:"Also in webhook-id, and the same at every attempt."`
	Type      WebhookEventType `json:"type"`
	Timestamp time.Time        `json:"timestamp" doc:"When it happened."`
	Sequence  int64            `json:"sequence" doc:"Counts from 1 for each webhook, in the order in which things happened."`
	Data      WebhookEventData `json:"data"`
}

// WebhookEventData is what an event is about. A test has only the project.
type WebhookEventData struct {
	ProjectID   string         `json:"project_id"`
	SandboxID   string         `json:"sandbox_id,omitempty"`
	State       SandboxState   `json:"state,omitempty" doc:"The sandbox's, afterwards."`
	Cause       string         `json:"cause,omitempty" doc:"request, or why it happened unasked: idle, deadline, out_of_memory and so on."`
	OperationID string         `json:"operation_id,omitempty"`
	SnapshotID  string         `json:"snapshot_id,omitempty" doc:"The one that was made, deleted, rolled back to, or created from."`
	ParentID    string         `json:"parent_id,omitempty" doc:"The sandbox that this one is a copy of."`
	Name        string         `json:"name,omitempty"`
	Template    string         `json:"template,omitempty"`
	Metadata    map[string]any `json:"metadata,omitempty"`
}

// WebhookDelivery is one event, on its way to one webhook.
type WebhookDelivery struct {
	Event         WebhookEvent     `json:"event"`
	State         DeliveryState    `json:"state"`
	Attempts      []WebhookAttempt `json:"attempts" doc:"Oldest first."`
	NextAttemptAt *time.Time       `json:"next_attempt_at" doc:"Null while one is under way, and after the last."`
}

// DeliveryState is how far a delivery has come.
type DeliveryState string

// The states of a delivery. All but the first are final.
const (
	DeliveryPending   DeliveryState = "pending"
	DeliverySucceeded DeliveryState = "succeeded"
	DeliveryFailed    DeliveryState = "failed"
)

// Values lists the states.
func (DeliveryState) Values() []DeliveryState {
	return []DeliveryState{DeliveryPending, DeliverySucceeded, DeliveryFailed}
}

// WebhookAttempt has the receiver's status, or else why there is none.
type WebhookAttempt struct {
	StartedAt  time.Time `json:"started_at"`
	DurationMS int64     `json:"duration_ms"`
	Status     int       `json:"status,omitempty"`
	Error      string    `json:"error,omitempty"`
}
