package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// Migration says where a stopped machine's data is to go. One of Database and Blobs is required.
type Migration struct {
	Data                 datadir.Dir
	Database, SecretsKey string
	Blobs                Blobs
}

// Migrated is what a migration has done.
type Migrated struct {
	// Records says that they were moved. Rows is by table, and empty if only the end of that was left to do.
	Records bool
	Rows    map[string]int64
	// Files is nil without a bucket.
	Files *fleet.Moved
}

// Migrate may be repeated, if it is cut short.
func Migrate(ctx context.Context, m Migration) (done Migrated, err error) {
	data, foundation := m.Data, fleet.Foundation{Data: m.Data, Vault: secret.NewVault(cmp.Or(m.SecretsKey, m.Data.SecretsKey()))}
	if m.Database != "" {
		_, err = postgres.Describe(m.Database)
	}
	if m.Blobs.URL != "" && err == nil {
		foundation, err = m.Blobs.open(foundation)
	}
	p, pairingErr := readPairing(data)
	if err = cmp.Or(err, pairingErr); err != nil {
		return done, err
	} else if !fsutil.Exists(data.Database()) && (p.Folder == "" || m.Blobs.URL == "") {
		return done, errs.New(errs.Precondition, "there is no %s, and so nothing to move: give `hutch serve` the database", data.Database())
	}
	unlock, err := claim(ctx, data, false)
	if errors.Is(err, errs.Conflict) {
		return done, errs.New(errs.Conflict, "a server uses %s: stop it first, and its sandboxes will run on", data)
	} else if err != nil {
		return done, err
	}
	defer unlock()
	// A bucket that is of no use must not leave the move half made.
	if m.Blobs.URL != "" {
		if err := foundation.Bucket.List(ctx, "", func(string) bool { return false }); err != nil {
			return done, err
		}
	}
	if done.Records = m.Blobs.URL == "" || m.Database != "" && (p.Folder == "" || p.Pending); done.Records {
		if done.Rows, err = moveRecords(ctx, data, m.Database); err != nil || m.Blobs.URL == "" {
			return done, err
		}
	}
	if foundation.Store, err = openOwnRecords(ctx, data, m.Database, slog.New(slog.DiscardHandler)); err != nil {
		return done, err
	}
	defer foundation.Store.Close()
	// A machine that has had a bucket has only its records to move.
	if has, err := fleet.Exists(foundation.Store); err != nil || has && done.Records {
		return done, err
	}
	moved, err := fleet.MoveIn(ctx, foundation, func(cluster *fleet.Cluster) (string, error) {
		return enrolLocally(ctx, cluster, data, fleet.DefaultCertificateLifetime)
	})
	done.Files = &moved
	return done, err
}
