package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// State is a sandbox's.
type State string

// The states in which a sandbox rests.
const (
	Running   State = "running"
	Paused    State = "paused"
	Suspended State = "suspended"
	Stopped   State = "stopped"
	Failed    State = "failed"
)

// The states during an operation, and after the last.
const (
	Creating   State = "creating"
	Starting   State = "starting"
	Pausing    State = "pausing"
	Resuming   State = "resuming"
	Suspending State = "suspending"
	Restoring  State = "restoring"
	Stopping   State = "stopping"
	Deleting   State = "deleting"
	Deleted    State = "deleted"
)

// Sandbox is the record of one.
type Sandbox struct {
	ID, ProjectID string
	Settings
	Condition
	CreatedAt, UpdatedAt time.Time
}

// Condition is a state, and how the sandbox came to it if nobody asked for it.
type Condition struct {
	State           State
	Reason, Message string
}

// Settings are what a sandbox was created or updated with. The JSON is a stored format.
type Settings struct {
	Name     string         `json:"name,omitempty"`
	Metadata map[string]any `json:"metadata,omitempty"`

	Template       string       `json:"template"`
	TemplateDigest string       `json:"template_digest"`
	Runtime        runtime.Kind `json:"runtime"`
	Size           runtime.Size `json:"size"`
	// Requested is Size, with 0 for what was left to the default.
	Requested runtime.Size   `json:"requested"`
	Limits    runtime.Limits `json:"limits,omitzero"`

	// NodeSelector has the labels that its node must have.
	NodeSelector map[string]string `json:"node_selector,omitempty"`
	// ParentID is the sandbox that it is a copy of. FromSnapshot is by way of which snapshot, unless it was by a fork.
	ParentID     string `json:"parent_id,omitempty"`
	FromSnapshot string `json:"from_snapshot,omitempty"`

	// User, WorkDir and Env are the template's, with the sandbox's own over them.
	User            string            `json:"user,omitempty"`
	WorkDir         string            `json:"workdir,omitempty"`
	Env             map[string]string `json:"env,omitempty"`
	NoNewPrivileges bool              `json:"no_new_privileges,omitempty"`

	Volumes []VolumeMount `json:"volumes,omitempty"`
	// Carrier is for a sandbox that hutch has made, to reach a volume's files.
	Carrier bool `json:"carrier,omitempty"`

	// Marked has the values to redact, sealed. If there are any, Env is in there too.
	Marked string `json:"marked,omitempty"`

	Lifetime Lifetime       `json:"lifetime"`
	Network  *egress.Policy `json:"network,omitempty"`

	PassHolders []PassHolder `json:"pass_holders,omitempty"`
	Ingress     Ingress      `json:"ingress,omitzero"`

	// OnlyFiles is a snapshot's. New sandboxes boot from it.
	OnlyFiles bool `json:"only_files,omitempty"`
}

// PassHolder is a token, as of one secret, that has passes to a sandbox. The admin token has no ID.
type PassHolder struct {
	TokenID    string `json:"token_id,omitempty"`
	SecretHash string `json:"secret_hash"`
}

// PortInHost stands for the port in Ingress.Host.
const PortInHost = "${PORT}"

// Ingress says how HTTP reaches a sandbox's ports without a session.
type Ingress struct {
	// Public needs no pass.
	Public   bool     `json:"public,omitempty"`
	TLSPorts []uint16 `json:"tls_ports,omitempty"`
	// Host is what the guest sees in place of the request's.
	Host string `json:"host,omitempty"`
}

// Policy is the sandbox's, or else the one that allows nothing.
func (s Settings) Policy() egress.Policy { return *cmp.Or(s.Network, &egress.Policy{}) }

// Lifetime says when hutch acts on a sandbox by itself. Zero values mean never.
type Lifetime struct {
	Deadline time.Time `json:"deadline,omitzero"`
	Idle
	Lease Lease `json:"lease,omitzero"`
	// Ephemeral sandboxes belong to one request, and so end with the server.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// WithSandbox is a snapshot's alone: that ends when its sandbox does.
	WithSandbox bool `json:"with_sandbox,omitempty"`
}

// Lease is a time until which a sandbox may run. Unlike a deadline, it leaves one that was put to rest alone.
type Lease struct {
	Until  time.Time `json:"until,omitzero"`
	Action Action    `json:"action,omitempty"`
	// Renewal is the least that is left of it after a wake.
	Renewal time.Duration `json:"renewal_ns,omitempty"`
	// Retention is how long the sandbox may rest, unchanged, before it is deleted.
	Retention time.Duration `json:"retention_ns,omitempty"`
}

// Idle is what happens to a sandbox that is left alone: one action after a timeout, or else stages.
type Idle struct {
	IdleTimeout time.Duration `json:"idle_timeout_ns,omitempty"`
	IdleAction  Action        `json:"idle_action,omitempty"`
	Stages      []Stage       `json:"stages,omitempty"`
	// WakeOnUse and WakeOnCommand hold however the sandbox came to be paused or suspended.
	WakeOnUse     bool `json:"wake_on_use,omitempty"`
	WakeOnCommand bool `json:"wake_on_command,omitempty"`
}

// Stage is an action after some time without use.
type Stage struct {
	After  time.Duration `json:"after_ns"`
	Action Action        `json:"action"`
	// OnlyCommands means that no other use counts.
	OnlyCommands bool `json:"only_commands,omitempty"`
}

const sandboxColumns = `id, settings, state, reason, message, created_at, updated_at, project_id`

func (s *Sandbox) columns() []any {
	return []any{&s.ID, document{&s.Settings}, &s.State, &s.Reason, &s.Message, moment{&s.CreatedAt}, moment{&s.UpdatedAt}, &s.ProjectID}
}

// AddSandbox records a sandbox with the operation that creates it. It fails with ErrKeyTaken if key is.
func (s *Store) AddSandbox(ctx context.Context, sandbox Sandbox, create Operation, key *Key) error {
	return s.write(ctx, func(tx transaction) error {
		if err := errors.Join(tx.claim(key, create.ID), tx.requireProject(sandbox.ProjectID), tx.requireSnapshot(create.SnapshotID)); err != nil {
			return err
		}
		return tx.addSandbox(NewSandbox{sandbox, create})
	})
}

func (tx transaction) addSandbox(s NewSandbox) error {
	return errors.Join(
		tx.exec(`INSERT INTO sandboxes (`+sandboxColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`, s.columns()...),
		tx.addOperation(s.Create),
	)
}

// Sandbox returns one record.
func (s *Store) Sandbox(ctx context.Context, id string) (sandbox Sandbox, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+sandboxColumns+` FROM sandboxes WHERE id = $1`, id).Scan(sandbox.columns()...)
	return sandbox, found(err, "sandbox", id)
}

// AllProjects stands for a project's ID in a list.
const AllProjects = "*"

// Sandboxes returns a project's whose IDs sort before one, newest first. With no ID it starts at the newest of all.
func (s *Store) Sandboxes(ctx context.Context, projectID, beforeID string, limit int) ([]Sandbox, error) {
	statement, args := `SELECT `+sandboxColumns+` FROM sandboxes WHERE TRUE`, []any{limit}
	if beforeID != "" {
		args = append(args, beforeID)
		statement += fmt.Sprintf(` AND id < $%d`, len(args))
	}
	if projectID != AllProjects {
		args = append(args, projectID)
		statement += fmt.Sprintf(` AND project_id = $%d`, len(args))
	}
	return query(ctx, s, (*Sandbox).columns, statement+` ORDER BY id DESC LIMIT $1`, args...)
}

// SandboxesAfter returns a project's whose IDs sort after one, oldest first.
func (s *Store) SandboxesAfter(ctx context.Context, projectID, afterID string, limit int) ([]Sandbox, error) {
	return query(ctx, s, (*Sandbox).columns,
		`SELECT `+sandboxColumns+` FROM sandboxes WHERE project_id = $1 AND id > $2 ORDER BY id LIMIT $3`, projectID, afterID, limit)
}

// SetSettings replaces a sandbox's.
func (s *Store) SetSettings(ctx context.Context, id string, settings Settings) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE sandboxes SET settings = $2, updated_at = $3 WHERE id = $1`, id, document{&settings}, moment{new(Now())})
	})
}

// SetCondition records a change that no operation made, and any events.
func (s *Store) SetCondition(ctx context.Context, id string, condition Condition, events ...apiv1.WebhookEvent) error {
	return s.writeWith(ctx, events, func(tx transaction) error { return tx.setCondition(id, condition) })
}

// setCondition forgets a Deleted sandbox, and what its commands may hold of secrets.
func (tx transaction) setCondition(id string, c Condition) error {
	if c.State == Deleted {
		return errors.Join(
			tx.lock(sandboxLock, id),
			tx.exec(`DELETE FROM sandboxes WHERE id = $1`, id),
			tx.exec(`UPDATE commands SET progress = '{}', marked = '', state = $2 WHERE sandbox_id = $1`, id, CommandRevoked),
		)
	}
	return tx.exec(`UPDATE sandboxes SET state = $2, reason = $3, message = $4, updated_at = $5 WHERE id = $1`,
		id, c.State, c.Reason, c.Message, moment{new(Now())})
}

func (tx transaction) requireSandbox(id string) error {
	if err := tx.share(sandboxLock, id); err != nil {
		return err
	}
	return found(tx.QueryRowContext(tx.ctx, `SELECT id FROM sandboxes WHERE id = $1`, id).Scan(&id), "sandbox", id)
}
