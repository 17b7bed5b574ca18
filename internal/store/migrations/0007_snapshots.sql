-- +goose Up
CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    label      TEXT NOT NULL,
    settings   TEXT NOT NULL,
    kept       BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX snapshots_by_project ON snapshots (kept, project_id, id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, id);

ALTER TABLE operations ADD COLUMN snapshot_id TEXT NOT NULL DEFAULT '';
