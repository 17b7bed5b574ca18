-- +goose Up
ALTER TABLE commands ADD COLUMN traits TEXT NOT NULL DEFAULT '{}';
