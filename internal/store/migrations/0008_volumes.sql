-- +goose Up
CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    size_mib   BIGINT NOT NULL,
    runtime    TEXT NOT NULL,
    kept       BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX volumes_by_name ON volumes (project_id, name);
