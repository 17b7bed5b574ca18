package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"

	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// pairing says that a data folder's records are in PostgreSQL. A server stops whatever its records do not name, so it must never
// start with any others. The JSON is a stored format.
type pairing struct {
	// Folder is an ID that the database has too. It is "" if there is no pairing.
	Folder string `json:"folder"`
	// Database is where that last was, for messages alone.
	Database string `json:"database"`
	// Pending holds from just before the database's commit until just after.
	Pending bool `json:"pending,omitempty"`
}

func readPairing(data datadir.Dir) (p pairing, err error) {
	if err = fsutil.ReadJSON(data.Pairing(), &p); errors.Is(err, fs.ErrNotExist) {
		return p, nil
	} else if err == nil && p.Folder == "" {
		err = errors.New("it has no folder's ID")
	}
	if err != nil {
		return p, fmt.Errorf("cannot tell from %s which database has the records: %w", data.Pairing(), err)
	}
	return p, nil
}

func (p *pairing) write(data datadir.Dir, database string, pending bool) error {
	if p.Database == database && p.Pending == pending {
		return nil
	}
	p.Database, p.Pending = database, pending
	return fsutil.WriteJSON(data.Pairing(), p)
}

func (o Options) openStore(ctx context.Context) (*store.Store, error) {
	if !o.runsSandboxes() {
		return store.Share(ctx, o.Database, o.Log)
	}
	return openOwnRecords(ctx, o.Runtimes.Data, o.Database, o.Log)
}

func errNodesFolder(data datadir.Dir) error {
	return errs.New(errs.Precondition, "%s is the folder of a cluster's node: give clients a replica's --url, and a server its own --data", data)
}

// checkFolder needs no lock, which a running node would keep it waiting for.
func (o Options) checkFolder() error {
	if data := o.Runtimes.Data; o.runsSandboxes() && fsutil.Exists(data.NodeIdentity()) && !fsutil.Exists(data.Database()) && !fsutil.Exists(data.Pairing()) {
		return errNodesFolder(data)
	}
	return nil
}

// openOwnRecords refuses the folder of a node that has joined by a token. Any records there are older than its sandboxes, which a server would stop.
func openOwnRecords(ctx context.Context, data datadir.Dir, url string, log *slog.Logger) (*store.Store, error) {
	if !fsutil.Exists(data.NodeIdentity()) {
		return openRecords(ctx, data, url, log)
	}
	records, err := openRecords(ctx, data, url, log)
	if err != nil {
		return nil, err
	} else if begun, err := fleet.Begun(records); !begun {
		return nil, cmp.Or[error](err, records.Close(), errNodesFolder(data))
	}
	return records, nil
}

// openRecords opens SQLite if url is "". It needs the data folder's lock.
func openRecords(ctx context.Context, data datadir.Dir, url string, log *slog.Logger) (*store.Store, error) {
	p, err := readPairing(data)
	switch {
	case err != nil:
		return nil, err
	case url == "" && p.Pending && fsutil.Exists(data.Database()):
		return nil, errs.New(errs.Precondition, "a move of the records of %s to %s was cut short: run `hutch migrate` again", data, p.Database)
	case url == "" && p.Folder != "":
		return nil, errs.New(errs.Precondition, "the records of %s are in PostgreSQL, at %s: "+
			"give its URL as database in the configuration file, or in HUTCH_DATABASE", data, p.Database)
	case url == "":
		return store.Open(ctx, data.Database())
	}
	name, err := postgres.Describe(url)
	if err != nil {
		return nil, err
	}
	records, err := store.Claim(ctx, url, log, func(theirs string) (string, error) {
		if theirs != "" && theirs == p.Folder {
			return theirs, nil
		} else if err := p.mayBegin(data, theirs); err != nil {
			return "", err
		}
		p = pairing{Folder: rand.Text()}
		return p.Folder, p.write(data, name, true)
	})
	if err != nil {
		return nil, err
	} else if err := p.write(data, name, false); err != nil {
		return nil, errors.Join(err, records.Close())
	}
	log.Info("the records are in PostgreSQL", "database", name)
	return records, nil
}

// mayBegin is for a database that is not the folder's yet. theirs is the folder that it has.
func (p pairing) mayBegin(data datadir.Dir, theirs string) error {
	switch {
	case p.Folder != "" && !p.Pending:
		return errs.New(errs.Precondition, "it does not have the records of %s, which were last at %s: give the database that has", data, p.Database)
	case fsutil.Exists(data.Database()):
		return errs.New(errs.Precondition, "the records of %s are in SQLite: give no database, or move them to an empty one with `hutch migrate`", data)
	case theirs != "":
		return errs.New(errs.Precondition, "it belongs to another data folder than %s: give that one as --data, or give this one a new database", data)
	default:
		return nil
	}
}

// moveRecords moves a data folder's records from SQLite to an empty PostgreSQL database, and returns the number of rows in each table.
// There are none if it only had to finish a move that was cut short. It needs the folder's lock.
func moveRecords(ctx context.Context, data datadir.Dir, url string) (rows map[string]int64, err error) {
	name, err := postgres.Describe(url)
	if err != nil {
		return nil, err
	}
	p, err := readPairing(data)
	switch {
	case err != nil:
		return nil, err
	case p.Folder != "" && !p.Pending:
		return nil, errs.New(errs.Conflict, "the records of %s are in PostgreSQL already, at %s", data, p.Database)
	case p.Folder == "":
		p.Folder = rand.Text()
	}
	records, err := store.Open(ctx, data.Database())
	if err != nil {
		return nil, err
	}
	defer records.Close()
	heads, err := records.AuditHeads(ctx, "", math.MaxInt)
	if err != nil {
		return nil, err
	}
	rows, err = records.MoveTo(ctx, store.Destination{
		URL: url, Folder: p.Folder, Audit: audit.NewVerifier(heads), BeforeCommit: func() error { return p.write(data, name, true) },
	})
	if err != nil {
		return nil, err
	}
	return rows, p.write(data, name, false)
}
