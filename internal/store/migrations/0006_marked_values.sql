-- +goose Up
ALTER TABLE commands ADD COLUMN marked TEXT NOT NULL DEFAULT '';
