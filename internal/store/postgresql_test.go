package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestOnPostgreSQL(t *testing.T) {
	server := testpg.Start(t)
	t.Run("all other tests", func(t *testing.T) { server.RunSuite(t, "") })
	t.Run("replicas and a single server exclude each other", func(t *testing.T) { testReplicasAgainstAServer(t, server) })
	for name, test := range map[string]func(*testing.T, *testpg.Relay, string){
		"each column holds what SQLite's does":          testColumns,
		"a lock holds up no other project":              testLocksAreNarrow,
		"a commit without an answer is looked up":       testLostCommits,
		"an outage fails calls, but for patient ones":   testOutage,
		"silence is an outage":                          testSilence,
		"a server that stops leaves a commit unsettled": testUnsettledCommit,
		"one server has the database":                   testClaims,
		"others' tables are left alone":                 testForeignTables,
		"a move is whole or nothing":                    testMove,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, err := testpg.NewSchema(server.URL())
			check(t, err)
			test(t, server.Relay(t), url)
		})
	}
}

// restore returns the location of a dump's database, still at the dump's version.
func restore(t *testing.T, name, statements string) string {
	path := filepath.Join(t.TempDir(), "db")
	if execute(t, path, statements); !testpg.Active() {
		return path
	}
	var version int
	_, err := fmt.Sscanf(filepath.Base(name), "version%d.sql", &version)
	check(t, err)
	db, err := sql.Open("sqlite", path)
	check(t, err)
	defer db.Close()
	url := testpg.Location(t)
	check(t, setUp(t.Context(), url, func(tx transaction) error {
		found, err := tx.db.postgres.Prepare(tx.ctx, tx.Tx)
		check(t, errors.Join(err, tx.migrate(found, migrationFiles()[:version])))
		_, err = tx.copyTables(&Store{db: &database{DB: db, statements: map[string]*sql.Stmt{}}})
		return err
	}))
	return url
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, and not %v", what, got, want)
	}
}

func testColumns(t *testing.T, _ *testpg.Relay, url string) {
	expectNone(t, open(t, url), `information_schema.columns WHERE table_schema = current_schema() AND table_name !~ '^(hutch|goose)_'
		AND data_type NOT IN ('bigint', 'boolean') AND (data_type <> 'text' OR collation_name IS DISTINCT FROM 'C')`)
}

func testLocksAreNarrow(t *testing.T, _ *testpg.Relay, url string) {
	s, ctx := open(t, url), t.Context()
	check(t, s.AddProject(ctx, project))
	check(t, s.writeLocked(ctx, projectLock, DefaultProject, func(tx transaction) error {
		return errors.Join(tx.lock(chainLock, DefaultProject), tx.requireProject(project.ID), s.AddSandbox(ctx, marked, markedCreate, nil),
			s.AppendAudit(ctx, []apiv1.AuditRecord{audited}, func(apiv1.AuditRecord) string { return "" }))
	}))
}

// failNextCommit also takes the database down, and returns a channel that is closed once it has.
func failNextCommit(relay *testpg.Relay, fault testpg.Fault) <-chan struct{} {
	failed := make(chan struct{})
	relay.OnCommit(func() testpg.Fault {
		relay.OnCommit(func() testpg.Fault { return testpg.Pass })
		relay.Down.Store(true)
		close(failed)
		return fault
	})
	return failed
}

func inBackground(call func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	return outcome
}

func appendTo(ctx context.Context, s *Store, chain string) error {
	return s.AppendAudit(ctx, []apiv1.AuditRecord{{Chain: chain}}, func(apiv1.AuditRecord) string { return "" })
}

func testLostCommits(t *testing.T, relay *testpg.Relay, url string) {
	s := open(t, relay.Through(url))
	for name, c := range map[string]struct {
		ctx     context.Context
		fault   testpg.Fault
		outcome error
		records uint64
	}{
		"a lost answer":              {t.Context(), testpg.LoseAnswer, nil, 1},
		"a lost commit":              {t.Context(), testpg.LoseMessage, ErrUnavailable, 0},
		"a patient call's answer":    {Patient(t.Context()), testpg.LoseAnswer, nil, 1},
		"a patient call's lost work": {Patient(t.Context()), testpg.LoseMessage, nil, 1},
	} {
		check(t, appendTo(Patient(t.Context()), s, "an earlier receipt"))
		failed := failNextCommit(relay, c.fault)
		outcome := inBackground(func() error { return appendTo(c.ctx, s, name) })
		<-failed
		expect(t, "another write meanwhile", appendTo(t.Context(), s, name), ErrUnavailable)
		relay.Down.Store(false)
		expect(t, name, <-outcome, c.outcome)
		if head, err := s.AuditHead(Patient(t.Context()), name); err != nil || head.Seq != c.records {
			t.Errorf("%s left %d records, %v", name, head.Seq, err)
		}
	}
}

func testOutage(t *testing.T, relay *testpg.Relay, url string) {
	s, ctx := open(t, relay.Through(url)), t.Context()
	relay.Down.Store(true)
	brief, giveUp := context.WithCancel(ctx)
	list := func(ctx context.Context) error {
		_, err := s.Projects(ctx, "", 1)
		return err
	}
	waiting := []<-chan error{
		inBackground(func() error { return s.AddProject(Patient(ctx), project) }),
		inBackground(func() error { return s.Ready(Patient(ctx)) }), inBackground(func() error { return list(Patient(ctx)) }),
	}
	abandoned := inBackground(func() error { return s.Ready(context.WithoutCancel(Patient(brief))) })
	for what, err := range map[string]error{"a row": s.Ready(ctx), "a list": list(ctx), "a write": s.SetAdminToken(ctx, "")} {
		if expect(t, what, err, ErrUnavailable); errs.From(err) != ErrUnavailable || strings.Contains(err.Error(), testpg.Password) {
			t.Errorf("%s tells too much: %v", what, err)
		}
	}
	giveUp()
	expect(t, "a call whose patience has ended", <-abandoned, ErrUnavailable)
	relay.Down.Store(false)
	for _, outcome := range waiting {
		check(t, <-outcome)
	}
}

func testSilence(t *testing.T, relay *testpg.Relay, url string) {
	var s *Store
	eventually(t, "a connection within the short timeout", func() bool {
		s, _ = Open(t.Context(), strings.Replace(relay.Through(url), "connect_timeout=60", "connect_timeout=1", 1))
		return s != nil
	})
	defer s.Close()
	check(t, s.Ready(Patient(t.Context())))
	relay.Silent.Store(true)
	var calls sync.WaitGroup
	for range 100 { // more than there are connections
		calls.Go(func() { expect(t, "a call", s.Ready(t.Context()), ErrUnavailable) })
	}
	calls.Wait()
	relay.Silent.Store(false)
	check(t, s.Ready(Patient(t.Context())))
}

func testUnsettledCommit(t *testing.T, relay *testpg.Relay, url string) {
	s := open(t, relay.Through(url))
	failed := failNextCommit(relay, testpg.LoseAnswer)
	outcome := inBackground(func() error { return appendTo(Patient(t.Context()), s, "c") })
	<-failed
	s.StopWaiting()
	if err := <-outcome; !errors.Is(err, errs.Unavailable) || errors.Is(err, ErrUnavailable) {
		t.Errorf("it gave %v", err)
	}
	relay.Down.Store(false)
	expect(t, "a repeat", appendTo(t.Context(), s, "c"), ErrUnavailable)
}

func claimFor(t *testing.T, url, folder string) (*Store, error) {
	return Claim(t.Context(), url, slog.New(slog.DiscardHandler), func(theirs string) (string, error) {
		if theirs != "" && theirs != folder {
			return "", errs.Precondition
		}
		return folder, nil
	})
}

func testClaims(t *testing.T, relay *testpg.Relay, url string) {
	first, err := claimFor(t, relay.Through(url), "folder")
	check(t, err)
	defer first.Close()
	_, err = claimFor(t, url, "folder")
	expect(t, "a second server", err, errs.Conflict)
	check(t, first.SetAdminToken(t.Context(), "first"))

	relay.Down.Store(true)
	eventually(t, "the first to lose its hold", func() bool {
		_, err = claimFor(t, url, "another")
		return !errors.Is(err, errs.Conflict)
	})
	expect(t, "another folder's server", err, errs.Precondition)
	second, err := claimFor(t, url, "folder")
	check(t, err)
	check(t, second.Close())
	relay.Down.Store(false)
	// What the first has in memory is out of date, though the second is gone again.
	expect(t, "the first, on its return", first.SetAdminToken(Patient(t.Context()), "stale"), ErrUnavailable)
}

func testForeignTables(t *testing.T, _ *testpg.Relay, url string) {
	execute(t, url, `CREATE TABLE tokens (theirs TEXT)`)
	_, err := claimFor(t, url, "folder")
	expect(t, "a claim", err, errs.Precondition)
	execute(t, url, `DROP TABLE tokens`)
	open(t, url)
}

// auditCount stands for a verifier.
type auditCount struct{ left int }

func (c *auditCount) Add(apiv1.AuditRecord) error {
	c.left--
	return nil
}

func (c *auditCount) Finish() ([]apiv1.AuditHead, error) {
	if c.left != 0 {
		return nil, errs.Invalid
	}
	return nil, nil
}

func testMove(t *testing.T, _ *testpg.Relay, url string) {
	from, ctx := filled(t), t.Context()
	addNetworkSamples(t, from)
	addAccessSamples(t, from)
	addSnapshotSamples(t, from)
	addWebhookSamples(t, from)
	many := make([]apiv1.AuditRecord, moveAuditPage+1)
	for i := range many {
		many[i] = apiv1.AuditRecord{Chain: "many", Actor: "\x00\xff"}
	}
	check(t, from.AppendAudit(ctx, many, func(apiv1.AuditRecord) string { return "" }))
	move := func(folder string, records int, beforeCommit error) (map[string]int64, error) {
		return from.MoveTo(ctx, Destination{URL: url, Folder: folder, Audit: &auditCount{records}, BeforeCommit: func() error { return beforeCommit }})
	}
	_, err := move("folder", 0, nil)
	expect(t, "a chain that does not verify", err, errs.Invalid)
	_, err = move("folder", len(many)+1, errs.Exhausted)
	expect(t, "a failure at the last step", err, errs.Exhausted)
	if rows, err := move("folder", len(many)+1, nil); err != nil || rows["audit"] != int64(len(many)+1) || rows["projects"] != 2 {
		t.Fatalf("it moved %v, %v", rows, err)
	} else if rows, err := move("folder", 0, nil); err != nil || rows != nil {
		t.Errorf("a repeat moved %v, %v", rows, err)
	}
	_, err = move("another", len(many)+1, nil)
	expect(t, "a database that is not empty", err, errs.Precondition)

	s, err := claimFor(t, url, "folder")
	check(t, err)
	defer s.Close()
	expectSamples(t, s)
	expectNetworkSamples(t, s)
	expectAccessSamples(t, s)
	expectSnapshotSamples(t, s)
	expectWebhookSamples(t, s)
	if got, err := s.Audit(ctx, AuditQuery{Chain: "many", Actor: many[0].Actor}, len(many)); err != nil || len(got) != len(many) {
		t.Errorf("%d of the odd records, %v", len(got), err)
	}
}
