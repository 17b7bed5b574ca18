package main

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/hutch-sandbox/hutch/internal/setup"
)

var platform = v1.Platform{OS: "linux", Architecture: "amd64"}

// assemble lays each folder over the tar of a root, as a layer of its own.
func assemble(work, root string, folders ...string) (v1.Image, error) {
	archives := []string{root}
	for _, folder := range folders {
		file, err := os.CreateTemp(work, "layer-")
		if err != nil {
			return nil, err
		}
		if err := errors.Join(writeTar(file, folder), file.Close()); err != nil {
			return nil, err
		}
		archives = append(archives, file.Name())
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: time.Now().UTC()}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: setup.ContainerUser + ":" + setup.ContainerUser, Entrypoint: []string{"hutch"}, WorkingDir: "/",
			Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, archive := range archives {
		layer, err := tarball.LayerFromFile(archive, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

// writeArchive writes an OCI layout that also has Docker's manifest, so that tools of either kind load it.
func writeArchive(w io.Writer, folder string, tag name.Tag, image v1.Image) error {
	written, err := layout.Write(folder, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": tag.String(), "org.opencontainers.image.ref.name": tag.String()}
	if err := written.AppendImage(image, layout.WithAnnotations(names), layout.WithPlatform(platform)); err != nil {
		return err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	pathOf := func(blob v1.Descriptor) string { return path.Join("blobs", blob.Digest.Algorithm, blob.Digest.Hex) }
	entry := tarball.Descriptor{Config: pathOf(manifest.Config), RepoTags: []string{tag.String()}}
	for _, layer := range manifest.Layers {
		entry.Layers = append(entry.Layers, pathOf(layer))
	}
	text, err := json.Marshal(tarball.Manifest{entry})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(folder, "manifest.json"), text, 0o600); err != nil {
		return err
	}
	return writeTar(w, folder)
}

// writeTar gives every file to root, lets all read it, and leaves out its times.
func writeTar(w io.Writer, folder string) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Mode: 0o644, ModTime: time.Unix(0, 0)}
		if info.Mode()&0o100 != 0 {
			header.Mode = 0o755
		}
		if entry.Type().IsRegular() {
			header.Size = info.Size()
			return addFile(archive, header, filepath.Join(folder, name))
		}
		if entry.IsDir() {
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		} else {
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(filepath.Join(folder, name))
		}
		return errors.Join(err, archive.WriteHeader(header))
	})
	return errors.Join(err, archive.Close())
}

func addFile(archive *tar.Writer, header *tar.Header, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
