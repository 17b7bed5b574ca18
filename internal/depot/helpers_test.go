package depot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/hutch-sandbox/hutch/internal/blob"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var keys = map[string]Key{"plain": nil, "encrypted": Key("0123456789abcdef0123456789abcdef")}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a database and a bucket.
type site struct {
	*testing.T
	database, folder string
	key              Key
}

func newSite(t *testing.T, key Key) site { return site{t, testpg.Location(t), t.TempDir(), key} }

func (s site) replica(id string) *Depot {
	records := must(store.Open(s.Context(), s.database))
	s.Cleanup(func() { check(s.T, records.Close()) })
	check(s.T, records.Enlist(s.Context(), store.Replica{ID: id, Address: id}, false))
	return New(records, must(blob.Open("file://"+s.folder, "")), s.key)
}

// objects returns their paths, and those of unfinished uploads.
func (s site) objects() []string { return must(filepath.Glob(filepath.Join(s.folder, "*", "*"))) }

func (s site) expectAfterSweep(d *Depot, objects int) {
	s.Helper()
	if check(s.T, d.sweep(s.Context())); len(s.objects()) != objects {
		s.Fatalf("the bucket has %d objects, and not %d", len(s.objects()), objects)
	} else if drafts := must(d.store.OldBundles(s.Context(), "draft/", store.Now().AddDate(1, 0, 0))); len(drafts) > 0 {
		s.Fatalf("drafts are left: %q", drafts)
	}
}

// shipment has a file for each text, named by its place.
func (s site) shipment(texts ...string) Shipment {
	dir := s.TempDir()
	var c store.Contents
	for i, text := range texts {
		name := fmt.Sprint(i)
		check(s.T, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		c.Files = append(c.Files, must(new(parcel.Surveyor).Describe(s.Context(), filepath.Join(dir, name), name)))
	}
	return ShipFolder(s.Context(), c, func(name string) string { return filepath.Join(dir, name) })
}

func save(d *Depot, name string, s Shipment) error {
	return d.Save(context.Background(), map[string]Shipment{name: s})
}

// unpack reads a file as a node does, while it is being fetched.
func (s site) unpack(d *Depot, f parcel.File) (string, error) {
	path := filepath.Join(s.TempDir(), "copy")
	err := piped(func(w io.Writer) error { return d.Fetch(s.Context(), w, f) }, func(r io.Reader) error { return parcel.Unpack(r, path, f) })
	content, _ := os.ReadFile(path)
	return string(content), err
}

func (s site) expectBundle(d *Depot, name string, texts ...string) {
	s.Helper()
	files := must(d.store.Bundle(s.Context(), name)).Files
	for i, want := range texts {
		if got, err := s.unpack(d, files[i]); err != nil || got != want {
			s.Fatalf("file %d of %s is %.20q, %v", i, name, got, err)
		}
	}
}

// noise does not compress.
func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// hooked is a bucket that calls a function once it has read an upload, and before it stores that.
type hooked struct {
	blob.Bucket
	midway func() error
}

func (b hooked) Put(ctx context.Context, key string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err = errors.Join(err, b.midway()); err != nil {
		return err
	}
	return b.Bucket.Put(ctx, key, bytes.NewReader(data))
}
