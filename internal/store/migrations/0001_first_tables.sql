-- A released migration never changes. The SQL is what SQLite and PostgreSQL share.
-- Times are Unix microseconds, and 0 is "not yet". Columns that no query looks into are JSON.

-- +goose Up
CREATE TABLE sandboxes (
    id         TEXT PRIMARY KEY,
    settings   TEXT NOT NULL,
    state      TEXT NOT NULL,
    reason     TEXT NOT NULL,
    message    TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);

-- An operation outlives its sandbox.
CREATE TABLE operations (
    id           TEXT PRIMARY KEY,
    sandbox_id   TEXT NOT NULL,
    action       TEXT NOT NULL,
    options      TEXT NOT NULL,
    state        TEXT NOT NULL,
    outcome      TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    started_at   BIGINT NOT NULL,
    completed_at BIGINT NOT NULL
);
CREATE INDEX operations_by_completion ON operations (completed_at, sandbox_id, id);

CREATE TABLE commands (
    id               TEXT PRIMARY KEY,
    sandbox_id       TEXT NOT NULL,
    state            TEXT NOT NULL,
    progress         TEXT NOT NULL,
    token_hash       TEXT NOT NULL,
    token_expires_at BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    updated_at       BIGINT NOT NULL
);
CREATE INDEX commands_by_age ON commands (created_at);
CREATE INDEX commands_by_sandbox ON commands (sandbox_id);

CREATE TABLE idempotency_keys (
    hash        TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    created_at  BIGINT NOT NULL
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);
