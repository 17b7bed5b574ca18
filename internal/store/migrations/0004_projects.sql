-- +goose Up
CREATE TABLE projects (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    quota      TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
-- The default project is as old as the admin token, if there is one yet.
INSERT INTO projects (id, name, quota, created_at) SELECT 'default', 'default', '{}', COALESCE(MIN(created_at), 0) FROM tokens;

ALTER TABLE sandboxes ADD COLUMN project_id TEXT NOT NULL DEFAULT 'default';
CREATE INDEX sandboxes_by_project ON sandboxes (project_id, id);

ALTER TABLE operations ADD COLUMN project_id TEXT NOT NULL DEFAULT 'default';

ALTER TABLE commands ADD COLUMN project_id TEXT NOT NULL DEFAULT 'default';
ALTER TABLE commands ADD COLUMN issuer_id TEXT NOT NULL DEFAULT '';
CREATE INDEX commands_by_token ON commands (token_hash);

ALTER TABLE secrets ADD COLUMN project_id TEXT NOT NULL DEFAULT 'default';
DROP INDEX secrets_by_name;
CREATE UNIQUE INDEX secrets_by_name ON secrets (project_id, name);

CREATE TABLE project_tokens (
    id              TEXT PRIMARY KEY,
    project_id      TEXT NOT NULL,
    lineage         TEXT NOT NULL,
    name            TEXT NOT NULL,
    rights          TEXT NOT NULL,
    hash            TEXT NOT NULL UNIQUE,
    old_hash        TEXT NOT NULL,
    overlap_ends_at BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    revoked_at      BIGINT NOT NULL
);
CREATE INDEX project_tokens_by_project ON project_tokens (project_id, id);
CREATE INDEX project_tokens_by_old_hash ON project_tokens (old_hash);
