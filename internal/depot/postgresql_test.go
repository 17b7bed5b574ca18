package depot

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestOnPostgreSQL(t *testing.T) {
	server := testpg.Start(t)
	newSite := func(t *testing.T) site { return site{t, must(testpg.NewSchema(server.URL())), t.TempDir(), nil} }
	t.Run("two replicas lose and leak nothing", func(t *testing.T) { testTwoReplicas(newSite(t)) })
	t.Run("a save that the database fails leaks nothing", func(t *testing.T) { testOutageOfTheDatabase(newSite(t), server.Relay(t)) })
}

func testTwoReplicas(s site) {
	replicas := []*Depot{s.replica("one"), s.replica("two")}
	shipments := []Shipment{s.shipment("a"), s.shipment("b", "c"), s.shipment("c", "d"), s.shipment("e")}
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			// As with sandboxes, a bundle has one owner, and its files have many.
			d, names, random := replicas[worker%2], []string{fmt.Sprint(worker), fmt.Sprint(worker, "-copy")}, rand.New(rand.NewPCG(1, uint64(worker)))
			for step := range 40 {
				var err error
				switch random.IntN(5) {
				case 0:
					err = save(d, names[0], shipments[random.IntN(len(shipments))])
				case 1:
					if from, missing := d.store.Bundle(s.Context(), names[0]); missing == nil {
						err = d.Copy(s.Context(), names[1], from)
					}
				case 2:
					err = d.dropBundle(s.Context(), names[random.IntN(2)])
				case 3:
					err = d.store.Unplace(s.Context(), "sandbox", names...)
				default:
					err = d.sweep(s.Context())
				}
				if err = errors.Join(err, fetchAll(s, d, names[0]), fetchAll(s, d, names[1])); err != nil {
					s.Errorf("worker %d, step %d: %v", worker, step, err)
					return
				}
			}
			if err := d.store.Unplace(s.Context(), "sandbox", names...); err != nil {
				s.Error(err)
			}
		})
	}
	workers.Wait()
	s.expectAfterSweep(replicas[0], 0)
}

func fetchAll(s site, d *Depot, name string) error {
	b, err := d.store.Bundle(s.Context(), name)
	if errors.Is(err, errs.NotFound) {
		return nil
	}
	for _, f := range b.Files {
		err = errors.Join(err, d.Fetch(s.Context(), io.Discard, f))
	}
	return err
}

func testOutageOfTheDatabase(s site, relay *testpg.Relay) {
	s.database = relay.Through(s.database)
	d, uploads := s.replica("one"), 0
	d.bucket = hooked{d.bucket, func() error {
		uploads++
		relay.Down.Store(uploads == 2)
		return nil
	}}
	if err := save(d, "a", s.shipment("first", "second")); !errors.Is(err, store.ErrUnavailable) {
		s.Fatalf("the save gave %v", err)
	}
	relay.Down.Store(false)
	check(s.T, d.store.Ready(store.Patient(s.Context())))
	s.expectAfterSweep(d, 0)
}
