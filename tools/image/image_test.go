package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestTheArchiveIsBothDockersAndOCIs(t *testing.T) {
	work, files, unpacked := t.TempDir(), t.TempDir(), t.TempDir()
	root, archive := filepath.Join(work, "root.tar"), filepath.Join(work, "image.tar")
	check(t, os.WriteFile(root, make([]byte, 1024), 0o600), os.WriteFile(filepath.Join(files, "program"), []byte("x"), 0o700),
		os.WriteFile(filepath.Join(files, "text"), nil, 0o600), os.Symlink("program", filepath.Join(files, "link")))
	var written bytes.Buffer
	tag := must(name.NewTag("localhost/hutch:test"))
	check(t, writeArchive(&written, filepath.Join(work, "layout"), tag, must(assemble(work, root, files))))
	check(t, os.WriteFile(archive, written.Bytes(), 0o600), exec.Command("tar", "-xf", archive, "-C", unpacked).Run())
	index := must(layout.ImageIndexFromPath(unpacked))
	asOCI, asDocker := must(index.Image(must(index.IndexManifest()).Manifests[0].Digest)), must(tarball.ImageFromPath(archive, &tag))
	if must(asOCI.ConfigName()) != must(asDocker.ConfigName()) {
		t.Error("the two manifests name different images")
	}

	content := mutate.Extract(asDocker)
	defer content.Close()
	var listed []string
	for entries := tar.NewReader(content); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		listed = append(listed, header.FileInfo().Mode().String()+" "+header.Name+" "+header.Linkname)
	}
	if got, want := strings.Join(listed, ","), "Lrwxr-xr-x link program,-rwxr-xr-x program ,-rw-r--r-- text "; got != want {
		t.Errorf("the image has %q, not %q", got, want)
	}
}

func TestAnImageTakesNothingOfAServersButWhatSetupMade(t *testing.T) {
	data := testhost.Data(t)
	source, root := image.NewStore(data.Templates()), filepath.Join(string(data), "staged")
	private := must(source.AddLayer(t.Context(), bytes.NewReader(make([]byte, 1024))))
	check(t, source.Tag("private", must(source.Add([]string{private}, image.Config{})).Digest), os.WriteFile(data.AdminToken(), nil, 0o600),
		os.MkdirAll(filepath.Dir(data.Firecracker()), 0o700), os.WriteFile(data.Firecracker(), nil, 0o700))
	check(t, stageData(t.Context(), data, root))

	got := testhost.Output(t, exec.Command("sh", "-c", `cd "$1"; echo usr/local/bin/* $(ls "$2")`, "sh", root, preparedPath))
	if want := "usr/local/bin/firecracker kernels templates"; got != want {
		t.Errorf("it has %q, not %q", got, want)
	}
	staged := image.NewStore(filepath.Join(root, preparedPath, "templates"))
	base := must(staged.Resolve("base"))
	if len(must(staged.Names())) != 2 || staged.HasLayer(private) || base.Digest != must(source.Resolve("base")).Digest || !staged.HasLayer(base.Layers[0]) {
		t.Errorf("its templates are %v", must(staged.Names()))
	}
}
