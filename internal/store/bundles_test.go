package store

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/parcel"
)

func contentsOf(digests ...string) *Contents {
	var c Contents
	for _, digest := range digests {
		c.Files = append(c.Files, parcel.File{Content: parcel.Content{Digest: digest}})
	}
	return &c
}

func TestChangesOfBundlesNeverDeadlock(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, _ string) {
		r.race(t, 12, nil, func(s *Store, i int) error {
			this, next := fmt.Sprint(i%3), fmt.Sprint((i+1)%3)
			switch i % 4 {
			case 0:
				return s.Unplace(ctx, "sandbox", next, this)
			case 1:
				return s.DropIfOld(ctx, this, never)
			default:
				return s.SetBundles(ctx, map[string]*Contents{this: contentsOf(this, next), next: contentsOf(next, this, this), "empty": contentsOf()})
			}
		})
		check(t, r[0].Unplace(ctx, "sandbox", "0", "1", "2", "empty"))
		expectNone(t, r[0], "bundles")
		expectNone(t, r[0], "bundle_digests")
	})
}

func TestAnObjectLastsAsLongAsItsBundles(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		c := contentsOf(name)
		check(t, errors.Join(r[0].SetBundles(ctx, map[string]*Contents{"0": c, "1": c}), r[0].BeginObject(ctx, name, name), r[0].EndObject(ctx, name, true)))
		var found error
		r.race(t, 3, nil, func(s *Store, i int) error {
			if i < 2 {
				return s.SetBundles(ctx, map[string]*Contents{fmt.Sprint(i): nil})
			}
			err := s.DraftBundle(ctx, "2", *c)
			_, found = s.ObjectOf(ctx, name)
			return err
		})
		if _, err := r[0].ObjectOf(ctx, name); (found == nil) != (err == nil) {
			t.Errorf("under a draft the object gave %v, and then %v", found, err)
		}
		check(t, r[0].SetBundles(ctx, map[string]*Contents{"0": c, "1": c, "2": nil}))
		r.race(t, 2, nil, func(s *Store, i int) error { return s.SetBundles(ctx, map[string]*Contents{fmt.Sprint(i): nil}) })
		_, err := r[0].ObjectOf(ctx, name)
		expect(t, "one whose last bundles went at once", err, errs.NotFound)
	})
}
