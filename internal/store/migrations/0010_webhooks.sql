-- +goose Up
CREATE TABLE webhooks (
    id              TEXT PRIMARY KEY,
    project_id      TEXT NOT NULL,
    token_id        TEXT NOT NULL,
    sandbox_id      TEXT NOT NULL,
    url             TEXT NOT NULL,
    events          TEXT NOT NULL,
    disabled        BOOLEAN NOT NULL,
    sealed          TEXT NOT NULL,
    old_sealed      TEXT NOT NULL,
    overlap_ends_at BIGINT NOT NULL,
    last_seq        BIGINT NOT NULL,
    pending         BIGINT NOT NULL,
    dropped         BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    updated_at      BIGINT NOT NULL
);
CREATE INDEX webhooks_by_project ON webhooks (project_id, id);

-- While a server has claimed one, due_at is when that claim runs out. It is 0 once the delivery has ended.
CREATE TABLE webhook_deliveries (
    webhook_id TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    sandbox_id TEXT NOT NULL,
    event      TEXT NOT NULL,
    state      TEXT NOT NULL,
    attempts   TEXT NOT NULL,
    tried      BOOLEAN NOT NULL,
    claimed_by TEXT NOT NULL,
    due_at     BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (webhook_id, seq)
);
CREATE INDEX webhook_deliveries_by_due_time ON webhook_deliveries (webhook_id, due_at, seq);
CREATE INDEX webhook_deliveries_untried ON webhook_deliveries (webhook_id, sandbox_id, seq) WHERE NOT tried;
