package depot

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hutch-sandbox/hutch/internal/blob"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestEqualFilesAreStoredOnceAndGoWithTheirLastBundle(t *testing.T) {
	s := newSite(t, nil)
	d := s.replica("one")
	check(t, d.Save(t.Context(), map[string]Shipment{"a": s.shipment("same", "same", ""), "b": s.shipment("same", "other")}))
	check(t, d.Copy(t.Context(), "c", must(d.store.Bundle(t.Context(), "a"))))
	s.expectAfterSweep(d, 3)
	check(t, errors.Join(d.dropBundle(t.Context(), "a"), save(d, "b", s.shipment("same"))))
	s.expectAfterSweep(d, 2)
	s.expectBundle(d, "c", "same", "same", "")
	check(t, errors.Join(d.dropBundle(t.Context(), "b"), d.dropBundle(t.Context(), "c")))
	s.expectAfterSweep(d, 0)
}

func TestAFailedSaveChangesNothingAndLeaksNothing(t *testing.T) {
	for name, key := range keys {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, key)
			d := s.replica("one")
			check(t, save(d, "a", s.shipment("old")))
			fails := func(bad Shipment, want error) {
				t.Helper()
				if err := d.Save(t.Context(), map[string]Shipment{"a": s.shipment("new"), "b": bad}); !errors.Is(err, want) {
					t.Fatalf("it gave %v, and not %v", err, want)
				} else if _, err := d.store.Bundle(t.Context(), "b"); !errors.Is(err, errs.NotFound) {
					t.Fatalf("the other bundle gave %v", err)
				}
				s.expectAfterSweep(d, 1)
				s.expectBundle(d, "a", "old")
			}
			claimed := s.shipment("old", "claimed").Contents
			fails(Shipment{claimed, s.shipment("old", "another").Open}, parcel.ErrDamaged)
			fails(Shipment{claimed, func(_ parcel.File, read func(io.Reader) error) error { return read(iotest.ErrReader(errs.Guest)) }}, errs.Guest)
			fails(Shipment{Contents: claimed}, errs.Precondition)
			fails(Shipment{}, errs.Precondition)
			outcomes := []error{nil, blob.Unavailable(io.ErrClosedPipe)}
			d.bucket = hooked{d.bucket, func() (err error) {
				err, outcomes = outcomes[0], outcomes[1:]
				return err
			}}
			fails(s.shipment("second"), errs.Unavailable)
		})
	}
}

func TestDamageIsNamedAndTheNextSaveMendsIt(t *testing.T) {
	const packageBytes = 64<<10 + 32 // of DARE
	flip := func(at int) func(own, _ []byte) []byte {
		return func(own, _ []byte) []byte {
			own[(at+len(own))%len(own)] ^= 1
			return own
		}
	}
	damages := map[string]func(own, other []byte) []byte{
		"its header altered": flip(6), "its start altered": flip(len(plainHeader) + 16), "its middle altered": flip(100_000), "its end altered": flip(-1),
		"emptied":              func(own, _ []byte) []byte { return own[:0] },
		"cut after the header": func(own, _ []byte) []byte { return own[:len(plainHeader)] },
		"cut after a package":  func(own, _ []byte) []byte { return own[:len(plainHeader)+packageBytes] },
		"cut by a byte":        func(own, _ []byte) []byte { return own[:len(own)-1] },
		"extended":             func(own, _ []byte) []byte { return append(own, "more"...) },
		"swapped":              func(_, other []byte) []byte { return other },
		"missing":              func(_, _ []byte) []byte { return nil },
	}
	for name, key := range keys {
		t.Run(name, func(t *testing.T) {
			s, text := newSite(t, key), noise(1, 400_000)
			d, shipment := s.replica("one"), s.shipment(text, noise(2, 400_000))
			check(t, save(d, "a", shipment))
			pathOf := func(i int) string {
				return s.folder + "/" + must(d.store.ObjectOf(t.Context(), shipment.Files[i].Digest)).Name
			}
			if legible := strings.Contains(string(must(os.ReadFile(pathOf(0)))), text[5000:5032]); legible != (key == nil) {
				t.Errorf("legible is %t", legible)
			}
			for how, damage := range damages {
				if content := damage(must(os.ReadFile(pathOf(0))), must(os.ReadFile(pathOf(1)))); content == nil {
					check(t, os.Remove(pathOf(0)))
				} else {
					check(t, os.WriteFile(pathOf(0), content, 0o600))
				}
				if got, err := s.unpack(d, shipment.Files[0]); err == nil || errs.From(err).Detail("reason") != "blob_damaged" || got != "" {
					t.Fatalf("%s: it gave %v", how, err)
				}
				check(t, save(d, "b", shipment))
				s.expectBundle(d, "a", text)
			}
			check(t, errors.Join(d.dropBundle(t.Context(), "a"), d.dropBundle(t.Context(), "b")))
			s.expectAfterSweep(d, 0)
		})
	}
}

func TestAnOutageOfTheBucketIsNoDamage(t *testing.T) {
	s := newSite(t, nil)
	d, shipment := s.replica("one"), s.shipment("text")
	check(t, errors.Join(save(d, "a", shipment), save(d, "b", s.shipment("unused")), d.dropBundle(t.Context(), "b"), os.Rename(s.folder, s.folder+".away")))
	if _, err := s.unpack(d, shipment.Files[0]); !errors.Is(err, errs.Unavailable) || !errors.Is(d.sweep(t.Context()), errs.Unavailable) {
		t.Errorf("a fetch gave %v, or a sweep did not fail", err)
	}
	check(t, errors.Join(os.Rename(s.folder+".away", s.folder), save(d, "a", shipment)))
	s.expectAfterSweep(d, 1)
}

func TestADeadReplicasDraftsAreSweptAndALiveOnesAreNot(t *testing.T) {
	s := newSite(t, nil)
	dying, other := s.replica("dying"), s.replica("other")
	uploads := 0
	dying.bucket = hooked{dying.bucket, func() error {
		if uploads++; uploads == 1 {
			return nil
		} else if err := other.sweep(t.Context()); err != nil || len(s.objects()) != 1 {
			t.Errorf("a sweep beside a live replica gave %v, and left %q", err, s.objects())
		}
		check(t, other.store.Evict(t.Context(), "dying"))
		s.expectAfterSweep(other, 0)
		return nil
	}}
	if err := save(dying, "a", s.shipment("first", "late")); !errors.Is(err, store.ErrEvicted) {
		t.Errorf("the save gave %v", err)
	}
	s.expectAfterSweep(other, 0)
}

// The files in testdata are a stored format. Add to them, and never change them.
func TestFormat1Opens(t *testing.T) {
	text, listing := "head"+strings.Repeat("\x00", 1<<20)+"tail", must(os.ReadFile("testdata/bundle1.json"))
	var contents store.Contents
	check(t, json.Unmarshal(listing, &contents))
	for name, key := range keys {
		s := newSite(t, key)
		d, ctx := s.replica("one"), t.Context()
		check(t, errors.Join(
			d.bucket.Put(ctx, "objects/GOLDEN", bytes.NewReader(must(os.ReadFile("testdata/object1."+name)))),
			d.store.BeginObject(ctx, "objects/GOLDEN", contents.Files[0].Digest), d.store.EndObject(ctx, "objects/GOLDEN", true),
			d.Copy(ctx, "a", store.Bundle{Contents: contents}),
		))
		if s.expectBundle(d, "a", text); s.shipment(text).Files[0].Content != contents.Files[0].Content {
			t.Error("the file has another digest today")
		}
	}
	if today := must(json.Marshal(contents)); !slices.Equal(today, bytes.TrimSpace(listing)) {
		t.Errorf("the bundle is written as %s", today)
	} else if id := keys["encrypted"].ID(); id != "6248b573aed125d17186931670c9fcf059636ba6216283ece105ad5cad1ca445" {
		t.Errorf("the key's ID is %s", id)
	}
}
