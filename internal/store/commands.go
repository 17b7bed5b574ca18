package store

import (
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// CommandState is how far a command has come.
type CommandState string

// The states of a command.
const (
	CommandPending CommandState = "pending" // nobody has attached yet
	CommandOpen    CommandState = "open"    // the guest has, or may have, been told to start it
	CommandClosed  CommandState = "closed"  // it has ended
	CommandFailed  CommandState = "failed"  // the guest refused to start it
	CommandRevoked CommandState = "revoked" // it, or its sandbox, was deleted
)

// Command is the record of a session: a command, whose output is in the guest, or access to a port.
type Command struct {
	ID        string
	ProjectID string
	SandboxID string
	State     CommandState
	Progress  Progress
	Traits    Traits
	// Marked has the values to redact, sealed. They go with the sandbox.
	Marked string

	// IssuerID is that of the token with which the session's own was made, or empty for the admin token.
	IssuerID             string
	TokenHash            string
	TokenExpiresAt       time.Time
	CreatedAt, UpdatedAt time.Time
}

// Traits say what kind of session it is. The JSON is a stored format.
type Traits struct {
	Terminal bool `json:"terminal,omitempty"`
	// Port makes it a session with no command. Its Protocol is http or tcp.
	Port     uint16 `json:"port,omitempty"`
	Protocol string `json:"protocol,omitempty"`
}

// Progress holds what a command's state needs. The JSON is a stored format.
type Progress struct {
	Launch       *wire.Command `json:"launch,omitempty"`        // pending
	SealedLaunch string        `json:"sealed_launch,omitempty"` // in its place, if there are values to redact
	Exit         *wire.Exit    `json:"exit,omitempty"`          // closed, if it is known
	Failure      *errs.Error   `json:"failure,omitempty"`       // failed

	StartedAt time.Time `json:"started_at,omitzero"` // open and closed
	// NoInput says that it was opened by a stream that has none.
	NoInput bool `json:"no_input,omitempty"`
}

// HasLaunch is true of a command that is pending, and of one that was opened a moment ago.
func (p Progress) HasLaunch() bool { return p.Launch != nil || p.SealedLaunch != "" }

const commandColumns = `id, sandbox_id, state, progress, token_hash, token_expires_at, created_at, updated_at, traits, project_id, issuer_id, marked`

func (c *Command) columns() []any {
	return []any{
		&c.ID, &c.SandboxID, &c.State, document{&c.Progress}, &c.TokenHash,
		moment{&c.TokenExpiresAt}, moment{&c.CreatedAt}, moment{&c.UpdatedAt}, document{&c.Traits}, &c.ProjectID, &c.IssuerID, &c.Marked,
	}
}

// AddCommand records a command in a sandbox that exists. It fails with ErrKeyTaken if key is.
func (s *Store) AddCommand(ctx context.Context, command Command, key *Key) error {
	return s.write(ctx, func(tx transaction) error {
		if err := errors.Join(tx.claim(key, command.ID), tx.requireSandbox(command.SandboxID)); err != nil {
			return err
		}
		return tx.exec(`INSERT INTO commands (`+commandColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`, command.columns()...)
	})
}

// Command returns one record.
func (s *Store) Command(ctx context.Context, id string) (command Command, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+commandColumns+` FROM commands WHERE id = $1`, id).Scan(command.columns()...)
	return command, found(err, "session", id)
}

// CommandByToken returns the one whose token has that hash.
func (s *Store) CommandByToken(ctx context.Context, hash string) (command Command, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+commandColumns+` FROM commands WHERE token_hash = $1`, hash).Scan(command.columns()...)
	return command, found(err, "session", "with that token")
}

// Commands returns a sandbox's whose IDs sort after one.
func (s *Store) Commands(ctx context.Context, sandboxID, afterID string, limit int) ([]Command, error) {
	return query(ctx, s, (*Command).columns,
		`SELECT `+commandColumns+` FROM commands WHERE sandbox_id = $1 AND id > $2 ORDER BY id LIMIT $3`, sandboxID, afterID, limit)
}

// CommandMarks returns the Marked of those of a sandbox's commands that have one: the open ones, and then those that changed last.
func (s *Store) CommandMarks(ctx context.Context, sandboxID string, limit int) ([]string, error) {
	return query(ctx, s, func(marked *string) []any { return []any{marked} },
		`SELECT marked FROM commands WHERE sandbox_id = $1 AND marked <> '' ORDER BY state <> $2, updated_at DESC LIMIT $3`, sandboxID, CommandOpen, limit)
}

// RevokeCommand makes a session's token, and any later one, useless.
func (s *Store) RevokeCommand(ctx context.Context, id string) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE commands SET state = $2, progress = '{}', updated_at = $3 WHERE id = $1`, id, CommandRevoked, moment{new(Now())})
	})
}

// AdvanceCommand changes a command's state, if that is still from.
func (s *Store) AdvanceCommand(ctx context.Context, id string, from, to CommandState, progress Progress) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE commands SET state = $3, progress = $4, updated_at = $5 WHERE id = $1 AND state = $2`,
			id, from, to, document{&progress}, moment{new(Now())})
	})
}

// SetCommandToken replaces a command's token.
func (s *Store) SetCommandToken(ctx context.Context, id, issuerID, hash string, expiresAt time.Time) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE commands SET token_hash = $2, token_expires_at = $3, issuer_id = $4 WHERE id = $1`,
			id, hash, moment{&expiresAt}, issuerID)
	})
}
