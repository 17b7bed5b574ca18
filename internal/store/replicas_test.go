package store

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// enlist makes each a new replica, as a restart would.
func (r rivals) enlist(t *testing.T, name string) {
	for i, s := range r {
		s.replica = ""
		check(t, s.Enlist(t.Context(), Replica{ID: fmt.Sprint(name, "-", i), Address: fmt.Sprint(i)}, false))
	}
}

func TestAnEvictedReplicaCanChangeNothing(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		r.enlist(t, name)
		var afterEviction int
		written := r.race(t, 8, ErrEvicted, func(_ *Store, i int) (err error) {
			if i != 4 {
				return r[0].Place(ctx, Placement{ID: fmt.Sprint(name, i), NodeID: name})
			}
			return errors.Join(r[1].Evict(ctx, r[0].replica),
				r[1].db.QueryRowContext(ctx, `SELECT COUNT(*) FROM placements WHERE node_id = $1`, name).Scan(&afterEviction))
		}) - 1
		if written != afterEviction {
			t.Errorf("%d changes were made, and %d of them before the eviction returned", written, afterEviction)
		}
		_, beatErr := r[0].Beat(ctx, nil)
		_, _, admitErr := r[0].AdmitNode(ctx, "node", NodeDescription{})
		_, stewardErr := r[0].StewardOf(ctx, DefaultProject)
		for i, err := range []error{
			beatErr, admitErr, stewardErr, r[0].Evict(ctx, r[1].replica), r[0].Evict(ctx, ""), r[0].AddSandbox(ctx, sandbox, operation, nil),
			r[0].SetBundles(ctx, nil), r[0].Documents("root").Remove("name"), r[0].SetAdminToken(ctx, "hash"),
		} {
			expect(t, fmt.Sprint("change ", i), err, ErrEvicted)
		}
	})
}

func TestOfReplicasThatEvictEachOtherOneStays(t *testing.T) {
	eachRound(t, func(r rivals, name string) {
		r.enlist(t, name)
		if won := r.race(t, 2, ErrEvicted, func(s *Store, i int) error { return s.Evict(t.Context(), r[1-i].replica) }); won != 1 {
			t.Errorf("%d succeeded", won)
		}
	})
}

func TestAProjectHasOneStewardAndTermsRise(t *testing.T) {
	var term int64
	eachRound(t, func(r rivals, name string) {
		r.enlist(t, name)
		unattended := func(want ...string) {
			if got, err := r[0].Unattended(t.Context()); err != nil || !slices.Equal(got, want) {
				t.Errorf("the unattended are %q, %v", got, err)
			}
		}
		unattended(DefaultProject)
		found := make([]Steward, 8)
		r.race(t, len(found), nil, func(s *Store, i int) (err error) {
			found[i], err = s.StewardOf(t.Context(), DefaultProject)
			return err
		})
		if term++; slices.ContainsFunc(found, func(s Steward) bool { return s.ReplicaID != found[0].ReplicaID || s.Term != term }) {
			t.Errorf("in term %d the replicas found %v", term, found)
		}
		unattended()
		_, err := r[0].StewardOf(t.Context(), "prj_missing")
		expect(t, "a missing project", err, errs.NotFound)
	})
}

func testReplicasAgainstAServer(t *testing.T, server *testpg.Server) {
	t.Parallel()
	share := func(t *testing.T, url string) (*Store, error) {
		return Share(t.Context(), url, slog.New(slog.DiscardHandler))
	}
	claim := func(t *testing.T, url string) (*Store, error) { return claimFor(t, url, "folder") }
	for name, order := range map[string][]func(*testing.T, string) (*Store, error){"replicas first": {share, share, claim}, "the server first": {claim, share}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, err := testpg.NewSchema(server.URL())
			check(t, err)
			var early []*Store
			for _, join := range order[:len(order)-1] {
				s, err := join(t, url)
				check(t, err)
				early = append(early, s)
			}
			late := order[len(order)-1]
			_, err = late(t, url)
			expect(t, "the late one", err, errs.Conflict)
			for _, s := range early {
				check(t, errors.Join(s.SetAdminToken(t.Context(), "hash"), s.Close()))
			}
			eventually(t, "the late one to get its turn", func() bool {
				s, err := late(t, url)
				return err == nil && s.Close() == nil
			})
		})
	}
}
