-- One machine without a bucket has no use for these tables.

-- +goose Up

-- A replica starts on a later version than its own, down to this one. A migration that would break the release before it raises this,
-- which ends rolling upgrades across it.
CREATE TABLE compatibility (oldest_version BIGINT NOT NULL);
INSERT INTO compatibility (oldest_version) VALUES (12);

-- What such a machine keeps as small files: templates' names and manifests, and builds' records.
CREATE TABLE documents (
    folder     TEXT NOT NULL,
    name       TEXT NOT NULL,
    content    TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (folder, name)
);

-- A replica may write only while it has a row. silent lists the nodes that it has not heard from.
CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    beats   BIGINT NOT NULL,
    silent  TEXT NOT NULL
);

CREATE TABLE stewards (
    project_id TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL,
    term       BIGINT NOT NULL
);

CREATE TABLE nodes (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    description TEXT NOT NULL,
    epoch       BIGINT NOT NULL,
    standing    TEXT NOT NULL,
    drain       TEXT NOT NULL,
    joined_at   BIGINT NOT NULL
);

-- The ID is a sandbox's or a snapshot's.
CREATE TABLE placements (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    node_id    TEXT NOT NULL,
    holds      TEXT NOT NULL
);
CREATE INDEX placements_by_node ON placements (node_id, id);
CREATE INDEX placements_by_project ON placements (project_id, id);

-- A bundle that is being sent has a replica, and goes with it.
CREATE TABLE bundles (
    name       TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL,
    contents   TEXT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE INDEX bundles_being_sent ON bundles (replica_id) WHERE replica_id <> '';

CREATE TABLE bundle_digests (
    bundle TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (bundle, digest)
);
CREATE INDEX bundle_digests_by_digest ON bundle_digests (digest);

CREATE TABLE objects (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL,
    state      TEXT NOT NULL,
    replica_id TEXT NOT NULL
);
CREATE INDEX objects_by_digest ON objects (digest);
CREATE INDEX objects_unsettled ON objects (state) WHERE state <> 'whole';

CREATE INDEX commands_open ON commands (project_id) WHERE state = 'open';
