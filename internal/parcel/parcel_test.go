package parcel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func packed(t rapid.TB, path string) (File, []byte) {
	t.Helper()
	f, err := new(Surveyor).Describe(context.Background(), path, "disk")
	var stream bytes.Buffer
	check(t, errors.Join(err, Pack(context.Background(), &stream, path)))
	return f, stream.Bytes()
}

func sample(t testing.TB, content []byte) (File, []byte) {
	path := filepath.Join(t.TempDir(), "sample")
	check(t, os.WriteFile(path, content, 0o600))
	return packed(t, path)
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestFilesComeBackWhateverTheirHoles(t *testing.T) {
	dir, data := t.TempDir(), noise(2*fsutil.PageBytes+2)
	nearEdge := rapid.Custom(func(t *rapid.T) int {
		return max(0, rapid.IntRange(0, 2).Draw(t, "windows")*windowBytes+rapid.IntRange(-2, 2).Draw(t, "pages")*fsutil.PageBytes+rapid.IntRange(-1, 1).Draw(t, "bytes"))
	})
	sparse, dense, copied := filepath.Join(dir, "sparse"), filepath.Join(dir, "dense"), filepath.Join(dir, "copied")
	rapid.Check(t, func(t *rapid.T) {
		content, mode := make([]byte, nearEdge.Draw(t, "size")), rapid.SampledFrom([]fs.FileMode{0o600, 0o644, 0o755}).Draw(t, "mode")
		file, err := os.Create(sparse)
		check(t, err)
		for _, at := range rapid.SliceOfN(nearEdge, 0, 5).Draw(t, "offsets") {
			at = min(at, len(content))
			written := copy(content[at:], data[:rapid.IntRange(1, len(data)).Draw(t, "length")])
			_, err := file.WriteAt(data[:written], int64(at))
			check(t, err)
		}
		check(t, errors.Join(file.Truncate(int64(len(content))), file.Chmod(mode), file.Close(), os.WriteFile(dense, content, 0o600)))
		f, stream := packed(t, sparse)
		if twin, err := new(Surveyor).Describe(t.Context(), dense, "disk"); err != nil || twin.Content != f.Content {
			t.Fatalf("with holes it is %v, and without %v, %v", f.Content, twin.Content, err)
		} else if f.Bytes > 21*fsutil.PageBytes {
			t.Fatalf("five short runs take %d bytes", f.Bytes)
		}
		var passed bytes.Buffer
		check(t, errors.Join(Copy(&passed, bytes.NewReader(stream), f.Content), Unpack(&passed, copied, f)))
		got, err := os.ReadFile(copied)
		info, statErr := os.Stat(copied)
		if check(t, errors.Join(err, statErr)); !bytes.Equal(got, content) || info.Mode() != mode {
			t.Fatalf("the copy differs, with %d bytes and the mode %v", len(got), info.Mode())
		}
	})
}

func FuzzUnpack(f *testing.F) {
	content := slices.Concat([]byte("head"), make([]byte, 2*fsutil.PageBytes), []byte("tail"))
	file, stream := sample(f, content)
	unpacker, _ := zstd.NewReader(nil)
	packer, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	patch, err := unpacker.DecodeAll(stream, nil)
	check(f, err)
	for _, seed := range [][]byte{stream, nil, stream[:len(stream)-1], append(slices.Clone(stream), 0), slices.Repeat(stream, 2)} {
		f.Add(seed, false)
	}
	for _, seed := range [][]byte{patch, patch[:len(patch)-1], bytes.Replace(patch, []byte("tail"), []byte("tall"), 1), []byte("hutch patch 1\n\xff\xff\xff\xff\xff\xff\xff\x7f\x00\x00\x00\x00\x00")} {
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, input []byte, compress bool) {
		if compress {
			input = packer.EncodeAll(input, nil)
		}
		dir := t.TempDir()
		var passed bytes.Buffer
		copyErr, unpackErr := Copy(&passed, bytes.NewReader(input), file.Content), Unpack(bytes.NewReader(input), filepath.Join(dir, "copy"), file)
		got, _ := os.ReadFile(filepath.Join(dir, "copy"))
		left, _ := os.ReadDir(dir)
		accepted := copyErr == nil && unpackErr == nil && bytes.Equal(got, content) && bytes.Equal(passed.Bytes(), input)
		if refused := errors.Is(copyErr, ErrDamaged) && errors.Is(unpackErr, ErrDamaged) && len(left) == 0; !accepted && !refused {
			t.Errorf("Copy gave %v and Unpack %v, which left %v", copyErr, unpackErr, left)
		}
	})
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestOtherFailuresAreNoDamage(t *testing.T) {
	f, stream := sample(t, noise(3*windowBytes))
	path := filepath.Join(t.TempDir(), "copy")
	altered := slices.Clone(stream)
	altered[0]++
	for name, start := range map[string][]byte{"nothing": nil, "half": stream[:len(stream)/2], "all": stream, "damage": altered} {
		if err := Unpack(io.MultiReader(bytes.NewReader(start), iotest.ErrReader(errs.Unavailable)), path, f); !errors.Is(err, errs.Unavailable) || fsutil.Exists(path) {
			t.Errorf("a source that fails after %s gave %v", name, err)
		}
	}
	if err := Copy(fullDisk{}, bytes.NewReader(stream), f.Content); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a target that fails gave %v", err)
	}
}

func TestPaddingIsBounded(t *testing.T) {
	f, stream := sample(t, []byte("content"))
	skippableFrame := append([]byte("\x50\x2a\x4d\x18\x00\x00\x01\x00"), make([]byte, 1<<16)...)
	padded := bytes.NewReader(append(slices.Repeat(skippableFrame, 64), stream...))
	if err := Unpack(padded, filepath.Join(t.TempDir(), "copy"), f); !errors.Is(err, ErrDamaged) || padded.Len() == 0 {
		t.Errorf("it gave %v, and left %d bytes", err, padded.Len())
	}
}

func TestCheck(t *testing.T) {
	good := Content{Digest: strings.Repeat("a", 64)}
	named := func(names ...string) (files []File) {
		for _, name := range names {
			files = append(files, File{name, 0o755, good})
		}
		return files
	}
	check(t, Check(named("disk.ext4", "vmm/run-sc_1", "vmm/other", strings.Repeat("n", 255))))
	var many []string
	for i := range maxFiles + 1 {
		many = append(many, fmt.Sprint(i))
	}
	bad := [][]File{
		nil, named(many...), named("a", "a"), named("a", "a/b"), named("a/b", "a"), {{"a", 0o666, good}}, {{"a", fs.ModeSetuid, good}},
		{{"a", 0, Content{"../x", 0}}}, {{"a", 0, Content{good.Digest, -1}}}, {{"a", 0, Content{good.Digest, maxFileBytes + 1}}},
	}
	for _, name := range []string{"", ".", "..", "../a", "a/..", "/a", "a/", "a//b", "a/b/c", ".hidden", "a b", "a\n", "a\x00", "é", strings.Repeat("n", 256)} {
		bad = append(bad, named(name))
	}
	for _, files := range bad {
		if err := Check(files); !errors.Is(err, errs.Precondition) {
			t.Errorf("%.20v gave %v", files, err)
		}
	}
}

func TestDescribeFollowsNoLinkAndSeesChanges(t *testing.T) {
	var s Surveyor
	path := filepath.Join(t.TempDir(), "file")
	check(t, errors.Join(os.WriteFile(path, []byte("one"), 0o600), os.Symlink(path, path+".link")))
	if _, err := s.Describe(t.Context(), path+".link", "link"); !errors.Is(err, errs.Precondition) {
		t.Errorf("a link gave %v", err)
	}
	before, err := s.Describe(t.Context(), path, "file")
	check(t, errors.Join(err, os.WriteFile(path, []byte("two"), 0o600)))
	if after, err := s.Describe(t.Context(), path, "file"); err != nil || after == before {
		t.Errorf("a file that has changed gave %v, %v", after, err)
	}
}
