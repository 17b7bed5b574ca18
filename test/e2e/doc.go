// Package e2e drives the built programs against real guests. `make test` prepares what it needs.
package e2e
