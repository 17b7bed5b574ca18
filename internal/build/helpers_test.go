package build

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/image"
)

// tarOf takes entries such as "dir/", "file=text", "link->target" and "hard=>file". All belong to 7:8.
func tarOf(t testing.TB, entries ...string) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o750, Uid: 7, Gid: 8}
		name, text, isFile := strings.Cut(entry, "=")
		if link, target, isLink := strings.Cut(name, "->"); isLink {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, link, target
		} else if target, isHard := strings.CutPrefix(text, ">"); isHard {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if isFile {
			header.Typeflag, header.Name, header.Mode, header.Size = tar.TypeReg, name, 0o640, int64(len(text))
		}
		must(t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, text[:header.Size])
		must(t, err)
	}
	must(t, archive.Close())
	return packed.Bytes()
}

// newHost has the template "local", which has a layer for each list of entries, and cannot start a sandbox.
func newHost(t testing.TB, layers ...[]string) Host {
	store := image.NewStore(t.TempDir())
	var stored []string
	for _, entries := range layers {
		digest, err := store.AddLayer(t.Context(), bytes.NewReader(tarOf(t, entries...)))
		must(t, err)
		stored = append(stored, digest)
	}
	local, err := store.Add(stored, image.Config{})
	must(t, err)
	return Host{
		Store: store, Dir: t.TempDir(),
		Base:  func(context.Context, string) (image.Template, error) { return local, nil },
		Start: func(context.Context, image.Template) (Sandbox, error) { return Sandbox{}, errors.New("no sandbox") },
	}
}

type outcome struct {
	image.Template
	cached int
	err    error
}

func buildTar(t testing.TB, host Host, request Request, archive []byte) (o outcome) {
	b, err := Prepare(t.Context(), host, request, bytes.NewReader(archive))
	if err != nil {
		return outcome{err: err}
	}
	defer b.Close()
	o.Template, o.err = b.Run(t.Context(), func(e Event) {
		if e.Kind == EventCached {
			o.cached++
		}
	})
	return o
}

func buildWith(t testing.TB, host Host, dockerfile string, entries ...string) outcome {
	return buildTar(t, host, Request{}, tarOf(t, append(entries, "Dockerfile="+dockerfile)...))
}

// lastLayer lists a template's, in the notation of tarOf, with modes and owners where they are not those of the context.
func lastLayer(t testing.TB, host Host, o outcome) string {
	t.Helper()
	must(t, o.err)
	var entries []string
	must(t, host.Store.ReadLayer(t.Context(), o.Layers[len(o.Layers)-1], func(r io.Reader) error {
		return eachEntry(r, func(_ int, header *tar.Header, content io.Reader) error {
			text, err := io.ReadAll(content)
			entry := path.Clean(header.Name) + map[byte]string{
				tar.TypeDir: "/", tar.TypeReg: "=" + string(text), tar.TypeSymlink: "->", tar.TypeLink: "=>",
			}[header.Typeflag] + header.Linkname
			if !slices.Contains([]int64{0o640, 0o750}, header.Mode) {
				entry += fmt.Sprintf("(%o)", header.Mode)
			}
			if header.Uid != 0 || header.Gid != 0 {
				entry += fmt.Sprintf("(%d:%d)", header.Uid, header.Gid)
			}
			entries = append(entries, entry)
			return err
		})
	}))
	return strings.Join(entries, " ")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
