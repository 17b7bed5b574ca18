package image

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

var smallLimits = limits{bytes: 1 << 20, entries: 100}

func readLayer(t *testing.T, s *Store, digest string) (data []byte, err error) {
	err = s.ReadLayer(t.Context(), digest, func(r io.Reader) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

func TestLayerIsNamedByItsUncompressedBytes(t *testing.T) {
	s := NewStore(t.TempDir())
	plain := tarOf(folder("./"), regular("./a", "text"))
	for _, plain := range [][]byte{plain, slices.Concat(plain, make([]byte, 10240-len(plain)))} {
		for _, method := range methods {
			digest, err := s.AddLayer(t.Context(), iotest.DataErrReader(bytes.NewReader(pack(method, plain))))
			if err != nil || digest != fmt.Sprintf("sha256:%x", sha256.Sum256(plain)) || !s.HasLayer(digest) {
				t.Fatalf("%s: got %s, %v", method, digest, err)
			}
			if got, err := readLayer(t, s, digest); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%s: read back %d bytes, %v", method, len(got), err)
			}
		}
	}
	if got := stored(t, s); len(got) != 2 {
		t.Errorf("the store holds %v", got)
	}
}

func refusedArchives() map[string]struct {
	data []byte
	want string
} {
	good := tarOf(regular("a", "text"))
	badSum := pack("gzip", good)
	badSum[len(badSum)-8]++
	return map[string]struct {
		data []byte
		want string
	}{
		"empty":           {nil, "not a tar"},
		"text":            {bytes.Repeat([]byte("text"), 500), "not a tar"},
		"no end marker":   {good[:1024], "no end marker"},
		"two tars":        {slices.Concat(good, good), "follows its end marker"},
		"gzip checksum":   {badSum, "damaged"},
		"climbs":          {tarOf(regular("../a", "")), `has ".."`},
		"climbs midway":   {tarOf(folder("/a/../../b/")), `has ".."`},
		"climbs by PAX":   {tarOf(regular(strings.Repeat("a", 200)+"/../../b", "")), `has ".."`},
		"hard link":       {tarOf(hardLink("a", "../b")), `hard link through ".."`},
		"root as symlink": {tarOf(symlink(".", "..")), "replaces the root"},
		"unknown type":    {tarOf(special('M', "a", "")), "unsupported type"},
		"owner -1":        {tarOf(folder("a").with(func(h *tar.Header) { h.Uid = 1<<32 - 1 })), "owner out of range"},
		"large major":     {tarOf(device(tar.TypeChar, "a", 1<<12+1, 3)), "device number out of range"},
		"large minor":     {tarOf(device(tar.TypeBlock, "a", 1, 1<<32+3)), "device number out of range"},
	}
}

func TestRefusedArchiveLeavesNothing(t *testing.T) {
	for name, c := range refusedArchives() {
		t.Run(name, func(t *testing.T) {
			s := NewStore(t.TempDir())
			_, err := s.AddLayer(t.Context(), bytes.NewReader(c.data))
			wantError(t, err, errs.Invalid, c.want)
			if left := stored(t, s); left != nil {
				t.Errorf("left %v", left)
			}
		})
	}
}

func TestNoTruncatedArchiveIsAccepted(t *testing.T) {
	plain := tarOf(regular("a", "text"), folder(strings.Repeat("é", 60)))
	for _, method := range methods {
		data := pack(method, plain)
		for length := range data {
			if method == "plain" && (length+1)%256 > 2 {
				continue
			}
			if err := copyArchive(io.Discard, bytes.NewReader(data[:length]), smallLimits); !errors.Is(err, errs.Invalid) {
				t.Errorf("%s, %d of %d bytes: got %v", method, length, len(data), err)
			}
		}
	}
}

// sparseTar holds one file that is all hole. Package tar will not write the GNU.sparse records, so they are renamed.
func sparseTar(sizeBytes int64) []byte {
	data := tarOf(regular("holes", "").with(func(h *tar.Header) {
		h.PAXRecords = map[string]string{
			"GNU.xparse.size": fmt.Sprint(sizeBytes), "GNU.xparse.numblocks": "1", "GNU.xparse.map": "0,0",
		}
	}))
	return bytes.ReplaceAll(data, []byte("xparse"), []byte("sparse"))
}

func TestBombs(t *testing.T) {
	for name, plain := range map[string][]byte{
		"a file":  tarOf(regular("a", strings.Repeat("\x00", 2<<20))),
		"padding": make([]byte, 2<<20),
		"entries": tarOf(slices.Repeat([]entry{folder("a")}, smallLimits.entries+1)...),
		"headers": tarOf(slices.Repeat([]entry{folder("a").withXattr("user.a", strings.Repeat("a", 60_000))}, 20)...),
		"holes":   slices.Concat(sparseTar(600 << 10)[:1536], sparseTar(600<<10)),
	} {
		if err := copyArchive(io.Discard, bytes.NewReader(pack("zstd", plain)), smallLimits); !errors.Is(err, errs.TooLarge) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	s := NewStore(t.TempDir())
	_, err := s.AddLayer(t.Context(), bytes.NewReader(sparseTar(MaxLayerBytes+1)))
	wantError(t, err, errs.TooLarge, "32768 MiB")
	if left := stored(t, s); left != nil {
		t.Errorf("left %v", left)
	}
}

func FuzzCopyArchive(f *testing.F) {
	for _, method := range methods {
		f.Add(pack(method, tarOf(regular("a", "text"), symlink("b", "a"))))
	}
	for _, c := range refusedArchives() {
		f.Add(c.data)
	}
	f.Add(sparseTar(4096))
	f.Fuzz(func(t *testing.T, data []byte) {
		var plain bytes.Buffer
		err := copyArchive(&plain, bytes.NewReader(data), smallLimits)
		if err != nil && !errors.Is(err, errs.Invalid) && !errors.Is(err, errs.TooLarge) {
			t.Fatalf("unclassified: %v", err)
		}
		if err == nil && (plain.Len() < 1024 || int64(plain.Len()) > smallLimits.bytes) {
			t.Fatalf("accepted a tar of %d bytes", plain.Len())
		}
	})
}

type cancelOnRead context.CancelFunc

func (cancel cancelOnRead) Read([]byte) (int, error) {
	cancel()
	return 0, io.EOF
}

func TestCancelledLayerLeavesNothing(t *testing.T) {
	s, data := NewStore(t.TempDir()), tarOf(regular("a", "text"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := s.AddLayer(ctx, io.MultiReader(bytes.NewReader(data[:600]), cancelOnRead(cancel)))
	if left := stored(t, s); !errors.Is(err, context.Canceled) || errors.Is(err, errs.Invalid) || left != nil {
		t.Errorf("got %v, and left %v", err, left)
	}
}

func TestDamagedLayerIsFoundAndRepaired(t *testing.T) {
	s := NewStore(t.TempDir())
	layer := addTemplate(t, s, regular("a", "text")).Layers[0]
	intact := must(os.ReadFile(s.layerPath(layer)))
	for _, damaged := range [][]byte{nil, intact[:len(intact)-1], pack("zstd", tarOf(regular("a", "tent")))} {
		writeFile(t, s.layerPath(layer), string(damaged))
		wantError(t, s.ReadLayer(t.Context(), layer, func(io.Reader) error { return nil }), errs.Precondition, "damaged")
		addTemplate(t, s, regular("a", "text"))
		must(readLayer(t, s, layer))
	}
	for _, absent := range []string{digestOf(nil), "sha256:../layers/" + layer[len("sha256:"):]} {
		_, err := readLayer(t, s, absent)
		wantError(t, err, errs.Precondition, "missing")
		if s.HasLayer(absent) {
			t.Errorf("has %s", absent)
		}
	}
}

func TestSweepSparesOnlyOwnedScratch(t *testing.T) {
	s := NewStore(t.TempDir())
	owned, remove, err := s.scratch(t.Context())
	check(t, err)
	defer remove()
	writeFile(t, filepath.Join(s.dir, "tmp/killed/root/a"), "")
	addTemplate(t, s)
	if left := must(filepath.Glob(filepath.Join(s.dir, "tmp/*"))); !slices.Equal(left, []string{owned}) {
		t.Errorf("got %v, want only %s", left, owned)
	}
}
