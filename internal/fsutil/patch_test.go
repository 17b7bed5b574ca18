package fsutil

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func patched(t interface{ Fatal(...any) }, path string, base, patch []byte) ([]byte, error) {
	if err := os.WriteFile(path, base, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := ApplyPatch(file, bytes.NewReader(patch)); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func TestPatchGivesWhatWasWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	rapid.Check(t, func(t *rapid.T) {
		const pages = 12
		base := bytes.Repeat([]byte{7}, pages*PageBytes)
		want := bytes.Clone(base)
		var patch bytes.Buffer
		if err := WritePatch(&patch, int64(len(base)), func(sink PageSink) (err error) {
			for range rapid.IntRange(0, 5).Draw(t, "runs") {
				first := rapid.IntRange(0, pages-1).Draw(t, "first")
				var data []byte
				for _, fill := range rapid.SliceOfN(rapid.ByteRange(0, 2), 1, pages-first).Draw(t, "fills") {
					data = append(data, bytes.Repeat([]byte{fill}, PageBytes)...)
				}
				copy(want[first*PageBytes:], data)
				err = errors.Join(err, sink(int64(first*PageBytes), data))
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
		if got, err := patched(t, path, base, patch.Bytes()); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the patched file differs (%v)", err)
		}
		cut := patch.Bytes()[:rapid.IntRange(0, patch.Len()-1).Draw(t, "cut")]
		if _, err := patched(t, path, base, cut); !errors.Is(err, errDamagedPatch) {
			t.Fatalf("a patch that was cut short gave %v", err)
		}
	})
}

func FuzzApplyPatch(f *testing.F) {
	var seed bytes.Buffer
	_ = WritePatch(&seed, 3*PageBytes, func(sink PageSink) error { return sink(PageBytes, append(make([]byte, PageBytes), 1)) })
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, patch []byte) {
		file, err := os.Create(filepath.Join(t.TempDir(), "file"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if ApplyPatch(file, bytes.NewReader(patch)) == nil && ApplyPatch(file, bytes.NewReader(append(patch, 0))) == nil {
			t.Error("bytes after a patch's end went unseen")
		}
	})
}

func TestCompressKeepsContentHolesAndMode(t *testing.T) {
	dir := t.TempDir()
	plain, packed, again := filepath.Join(dir, "plain"), filepath.Join(dir, "packed"), filepath.Join(dir, "again")
	want := append(make([]byte, 8<<20), bytes.Repeat([]byte("odd length"), 300_001)...)
	if err := errors.Join(os.WriteFile(plain, want, 0o444), Compress(plain, packed), Expand(packed, again)); err != nil {
		t.Fatal(err)
	}
	small, _ := os.ReadFile(packed)
	got, _ := os.ReadFile(again)
	info, _ := os.Stat(again)
	if onDisk := info.Sys().(*syscall.Stat_t).Blocks * 512; !bytes.Equal(got, want) || len(small) > 100<<10 || onDisk > 4<<20 || info.Mode() != 0o444 {
		t.Errorf("equal: %v; %d bytes compressed; %d on disk again; mode %v", bytes.Equal(got, want), len(small), onDisk, info.Mode())
	}
	small[len(small)-1]++
	if err := errors.Join(os.Remove(packed), os.WriteFile(packed, small, 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := Expand(packed, filepath.Join(dir, "damaged")); err == nil || Exists(filepath.Join(dir, "damaged")) {
		t.Errorf("expanding a damaged file gave %v", err)
	}
}
