package store

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"testing"

	documents "github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestDocumentsAreTheSameInAFolderAndADatabase(t *testing.T) {
	s := open(t, testpg.Location(t))
	check(t, documents.Write(s.Documents("theirs"), "folder/other", []byte("other")))
	for name, set := range map[string]documents.Set{"folder": documents.Folder(t.TempDir()), "database": s.Documents("ours")} {
		t.Run(name, func(t *testing.T) { testDocuments(t, set) })
	}
}

func testDocuments(t *testing.T, set documents.Set) {
	holds := func(name, want string) {
		t.Helper()
		if got, err := set.Read(name); err != nil || got == nil || string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
	lists := func(folder string, want ...string) {
		t.Helper()
		if got, err := set.List(folder); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q has %q, %v", folder, got, err)
		}
	}
	for name, content := range map[string]string{"top": "\x00\xff é", "folder/b": "b", "folder/B": "", "folder/a": "a", "folder/deep/c": "c"} {
		check(t, documents.Write(set, name, []byte(content)))
		holds(name, content)
	}
	lists("", "top")
	lists("folder", "B", "a", "b")
	lists("fold")

	check(t, set.Change("folder/a", func([]byte) ([]byte, error) { return nil, nil }))
	expect(t, "a refused edit", set.Change("folder/a", func([]byte) ([]byte, error) { return []byte("no"), errs.Conflict }), errs.Conflict)
	holds("folder/a", "a")
	check(t, errors.Join(set.Remove("folder/a"), set.Remove("folder/a")))
	check(t, set.Change("folder/a", func(old []byte) ([]byte, error) { return old, nil }))
	_, err := set.Read("folder/a")
	expect(t, "one that was removed", err, fs.ErrNotExist)

	var editors sync.WaitGroup
	for range 8 {
		editors.Go(func() {
			expect(t, "an edit", set.Change("tally", func(old []byte) ([]byte, error) { return append(bytes.Clone(old), '|'), nil }), nil)
		})
	}
	editors.Wait()
	holds("tally", "||||||||")
}

func TestDocumentsKnowTheirAge(t *testing.T) {
	set := open(t, testpg.Location(t)).Documents("ours")
	check(t, documents.Write(set, "folder/old", []byte("old")))
	eventually(t, "the clock to move", func() bool { return Now().After(set.WrittenAt("folder/old")) })
	check(t, documents.Write(set, "folder/young", []byte("young")))
	since := set.WrittenAt("folder/young")
	if old, err := set.Before("folder", since); err != nil || !slices.Equal(old, []string{"old"}) {
		t.Errorf("the old ones are %q, %v", old, err)
	}
	check(t, errors.Join(set.RemoveBefore("folder/old", since), set.RemoveBefore("folder/young", since)))
	if !set.WrittenAt("folder/old").IsZero() || set.WrittenAt("folder/young").IsZero() {
		t.Error("the old one stayed, or the young one went")
	}
}
