package server

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// expect takes "" for success.
func expect(t *testing.T, what string, err error, want string) {
	t.Helper()
	if text := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(text, want) || strings.Contains(text, testpg.Password) {
		t.Fatalf("%s gave %v, and not %q", what, err, want)
	}
}

func TestAFolderOpensOnlyItsOwnDatabaseInPostgreSQL(t *testing.T) {
	server := testpg.Start(t)
	database := func() string {
		url, err := testpg.NewSchema(server.URL())
		expect(t, "a new schema", err, "")
		return url
	}
	start := func(data datadir.Dir, url string) error {
		records, err := openRecords(t.Context(), data, url, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		return records.Close()
	}
	migrate := func(data datadir.Dir, url string) error {
		_, err := Migrate(t.Context(), Migration{Data: data, Database: url})
		return err
	}
	dieAtTheCommit := func(data datadir.Dir) {
		p, err := readPairing(data)
		expect(t, "the pairing", errors.Join(err, p.write(data, p.Database, true)), "")
	}

	first, its, empty := datadir.Dir(t.TempDir()), database(), database()
	expect(t, "a wrong password", start(first, strings.Replace(its, testpg.Password, testpg.Password+"2", 1)), "password authentication failed")
	expect(t, "a move of nothing", migrate(first, its), "nothing to move")
	expect(t, "a first start", start(first, its), "")
	expect(t, "no URL", start(first, ""), "are in PostgreSQL, at "+server.Dir)
	expect(t, "an empty database", start(first, empty), "does not have the records")
	expect(t, "a new folder", start(datadir.Dir(t.TempDir()), its), "belongs to another data folder")
	dieAtTheCommit(first)
	expect(t, "a start after a first that was committed", start(first, its), "")
	dieAtTheCommit(first)
	expect(t, "a start after a first that was not", start(first, database()), "")

	second := datadir.Dir(t.TempDir())
	expect(t, "SQLite", start(second, ""), "")
	expect(t, "a URL with no move", start(second, empty), "hutch migrate")
	expect(t, "a restored folder with the original's URL", start(second, its), "are in SQLite")
	expect(t, "a move to another's database", migrate(second, its), "not empty")
	expect(t, "SQLite after those", start(second, ""), "")

	relay := server.Relay(t)
	for _, fault := range []testpg.Fault{testpg.LoseMessage, testpg.LoseAnswer} {
		relay.OnCommit(func() testpg.Fault { return fault })
		expect(t, "a move that is cut short", migrate(second, relay.Through(empty)), "unavailable")
		expect(t, "SQLite, which may be out of date", start(second, ""), "hutch migrate")
	}
	expect(t, "the move again", migrate(second, empty), "")
	expect(t, "a second move", migrate(second, database()), "in PostgreSQL already")
	expect(t, "another folder's database", start(second, its), "does not have the records")

	passwords := filepath.Join(t.TempDir(), "passwords")
	expect(t, "the file of passwords", os.WriteFile(passwords, []byte("*:*:*:hutch:"+testpg.Password+"\n"), 0o600), "")
	expect(t, "its own, with a file in the URL", start(second, strings.Replace(empty, ":"+testpg.Password, "", 1)+"&passfile="+passwords), "")
	t.Setenv("PGPASSFILE", passwords)
	expect(t, "its own, with the password in a file", start(second, strings.Replace(empty, ":"+testpg.Password, "", 1)), "")
	if fsutil.Exists(first.Database()) || !fsutil.Exists(second.Database()) {
		t.Error("a SQLite file was made or removed")
	}
}

func TestAServerLeavesTheFolderOfANodeAlone(t *testing.T) {
	var o Options
	o.Runtimes.Data = datadir.Dir(t.TempDir())
	data := o.Runtimes.Data
	records, err := o.openStore(t.Context())
	expect(t, "a start before the machine joins", err, "")
	expect(t, "the joining", errors.Join(records.Close(), os.WriteFile(data.NodeIdentity(), []byte("{}"), 0o600)), "")
	_, err = o.openStore(t.Context())
	expect(t, "a start with the old records", err, "folder of a cluster's node")
	_, err = Migrate(t.Context(), Migration{Data: data, Blobs: Blobs{URL: "file://" + t.TempDir()}})
	expect(t, "a move of the old records", err, "folder of a cluster's node")
	expect(t, "their removal", os.Remove(data.Database()), "")
	expect(t, "a start without them", o.checkFolder(), "folder of a cluster's node")
}
