-- +goose Up
-- A link to the console, or the session that it became. Either stands for the secret of the token that asked for it.
CREATE TABLE sign_ins (
    hash        TEXT PRIMARY KEY,
    project_id  TEXT NOT NULL,
    token_id    TEXT NOT NULL,
    secret_hash TEXT NOT NULL,
    expires_at  BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_token ON sign_ins (token_id, expires_at);
