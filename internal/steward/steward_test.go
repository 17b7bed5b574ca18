package steward

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// timeout is so long that on the real clock only a test makes a replica beat.
const timeout, project = 100 * time.Hour, store.DefaultProject

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enlist(t *testing.T, database, address string) *Replica {
	records, err := store.Open(t.Context(), database)
	check(t, err)
	t.Cleanup(func() { check(t, records.Close()) })
	r, err := Enlist(t.Context(), records, Options{Address: address, Timeout: timeout, Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(r.Close)
	return r
}

func start(r *Replica) (adoptions *atomic.Int32) {
	adoptions = new(atomic.Int32)
	r.Start(func(context.Context, string) error {
		adoptions.Add(1)
		return nil
	})
	return adoptions
}

// diversion returns where a call sends a request that has come through some replicas, or "" if it lets that go on.
func diversion(t *testing.T, call func(context.Context) error, via ...string) string {
	t.Helper()
	d := &Detour{Via: via}
	if err := call(WithDetour(t.Context(), d)); !errors.Is(err, ErrElsewhere) {
		check(t, err)
		return ""
	} else if to := d.To.Load(); to != nil {
		return to.Address
	}
	return "nowhere"
}

func TestASilentStewardIsEvictedAndTakenOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := testpg.Location(t)
		first, second := enlist(t, database, "first"), enlist(t, database, "second")
		start(first)
		check(t, first.Attend(t.Context(), project))
		adoptions, attend := start(second), func(ctx context.Context) error { return second.Attend(ctx, project) }
		if time.Sleep(3 * timeout); diversion(t, attend) != "first" || diversion(t, attend, make([]string, maxHops)...) != "nowhere" {
			t.Fatal("a steward that beats has lost its project, or a request may go round for ever")
		}
		first.end(io.EOF)
		if time.Sleep(timeout * 8 / 10); diversion(t, attend) != "first" {
			t.Fatal("it was evicted early")
		}
		time.Sleep(timeout / 2)
		if synctest.Wait(); adoptions.Load() != 1 || second.Term(project) != 2 || diversion(t, attend) != "" || len(second.Peers()) != 1 {
			t.Errorf("%d adoptions, in term %d, among %d replicas", adoptions.Load(), second.Term(project), len(second.Peers()))
		}
	})
}

func TestAReplicaEndsOnceItIsEvictedOrCannotAdopt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database := testpg.Location(t)
		replaced, successor := enlist(t, database, "same"), enlist(t, database, "same")
		if time.Sleep(timeout / 2); !errors.Is(context.Cause(replaced.Life()), errs.Unavailable) || successor.Life().Err() != nil {
			t.Error("the replaced one lives, or its successor does not")
		}
		successor.Start(func(context.Context, string) error { return io.ErrNoProgress })
		if err := successor.Attend(t.Context(), project); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("a failed adoption gave %v", err)
		}
	})
}

func TestASearchVisitsEachLiveReplicaOnce(t *testing.T) {
	database := testpg.Location(t)
	a, b, c := enlist(t, database, "a"), enlist(t, database, "b"), enlist(t, database, "c")
	if diversion(t, c.AskNext, a.ID()) != "b" || diversion(t, c.AskNext, a.ID(), b.ID()) != "" {
		t.Error("it missed one, or went back")
	}
	if !c.Evict(t.Context(), b.ID(), "a test") || diversion(t, c.AskNext, a.ID()) != "" {
		t.Error("it went to one that was evicted")
	}
}

func TestAnOldListEndsNoPeerThatWasMetSince(t *testing.T) {
	r := enlist(t, testpg.Location(t), "old")
	askedAt, met := time.Now(), r.peer(store.Replica{ID: "new"})
	if r.note(nil, askedAt); met.Life.Err() != nil {
		t.Error("an earlier list ended it")
	}
	if r.note(nil, time.Now().Add(time.Second)); met.Life.Err() == nil {
		t.Error("a later list did not end it")
	}
}

// beatThrough has a replica beat as it would while a span of time passes.
func beatThrough(t *testing.T, r *Replica, span time.Duration) (err error) {
	const step = timeout / 4
	for ; span > 0; span -= step {
		r.mu.Lock()
		for _, p := range r.peers {
			p.changedAt = p.changedAt.Add(-step)
		}
		r.mu.Unlock()
		r.lastBeat = r.lastBeat.Add(-step)
		err = r.beat(t.Context())
	}
	return err
}

func TestOnPostgreSQL(t *testing.T) {
	server := testpg.Start(t)
	relay := server.Relay(t)
	watcher, quiet := enlist(t, relay.Through(server.URL()), "watcher"), enlist(t, server.URL(), "quiet")
	check(t, beatThrough(t, watcher, timeout/2))
	relay.Down.Store(true)
	if err := beatThrough(t, watcher, 2*timeout); !errors.Is(err, store.ErrUnavailable) {
		t.Fatalf("a beat in an outage gave %v", err)
	}
	relay.Down.Store(false)
	check(t, watcher.store.Ready(store.Patient(t.Context())))
	check(t, beatThrough(t, watcher, timeout*3/4))
	var peer Peer
	for _, p := range watcher.Peers() {
		if p.ID == quiet.ID() {
			peer = p
		}
	}
	if _, evicting := watcher.evicting.Load(quiet.ID()); evicting || peer.Life == nil {
		t.Fatal("an outage of the database was held against a replica")
	}

	// One that freezes within a change holds its eviction up, but not the other's beats.
	check(t, quiet.store.Documents("any").Change("name", func([]byte) ([]byte, error) {
		err := beatThrough(t, watcher, timeout)
		if _, evicting := watcher.evicting.Load(quiet.ID()); !evicting || peer.Life.Err() != nil {
			t.Error("no eviction waits for the open change")
		}
		return nil, err
	}))
	if <-peer.Life.Done(); !errors.Is(quiet.beat(t.Context()), store.ErrEvicted) {
		t.Error("it can still beat")
	}
}
