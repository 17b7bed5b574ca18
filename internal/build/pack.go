package build

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
)

// PackedDockerfile is where a Folder's tar has the Dockerfile. No COPY sees it.
const PackedDockerfile = ".hutch.Dockerfile"

// Folder is a context on a client's own disk.
type Folder struct {
	dir        string
	dockerfile []byte
	ignored    dockerfile.Filter
}

// OpenFolder reads a context's Dockerfile and its patterns. That file may be anywhere, or "-" for stdin; with no path it
// is the folder's own.
func OpenFolder(dir, dockerfilePath string) (*Folder, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, fmt.Errorf("the context: %w", err)
	} else if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder: give the one that holds the files, and name the Dockerfile with --file", dir)
	}
	f := &Folder{dir: resolved}
	candidates := []string{dockerfilePath}
	if dockerfilePath == "" {
		candidates = nil
		for _, name := range defaultDockerfiles {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	named := dockerfilePath != ""
	if dockerfilePath, f.dockerfile, err = readFirstFile(candidates...); err != nil {
		return nil, fmt.Errorf("the Dockerfile: %w", err)
	} else if dockerfilePath == "" && named {
		return nil, fmt.Errorf("there is no %s: the path of --file starts at the current folder, not at the context", candidates[0])
	} else if dockerfilePath == "" {
		return nil, fmt.Errorf("there is no %s: name the Dockerfile with --file", candidates[0])
	}
	_, patterns, err := readFirstFile(dockerfilePath+dockerfile.IgnoreSuffix, filepath.Join(dir, dockerfile.IgnoreSuffix))
	if err == nil {
		f.ignored, err = dockerfile.ParseIgnore(patterns)
	}
	return f, err
}

func readFirstFile(paths ...string) (found string, text []byte, err error) {
	for _, path := range paths {
		if path == "-" {
			text, err = io.ReadAll(io.LimitReader(os.Stdin, dockerfile.MaxBytes+1))
			return path, text, err
		}
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", nil, err
		}
		text, err = io.ReadAll(io.LimitReader(file, dockerfile.MaxBytes+1))
		return path, text, errors.Join(err, file.Close())
	}
	return "", nil, nil
}

// Pack writes the context as a tar. What is ignored is never read, and no link is followed.
func (f *Folder) Pack(w io.Writer) error {
	archive := tar.NewWriter(w)
	// The empty patterns keep the server from applying the folder's own, which may not be the ones that count.
	for name, text := range map[string][]byte{PackedDockerfile: f.dockerfile, PackedDockerfile + dockerfile.IgnoreSuffix: nil} {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}); err != nil {
			return err
		}
		if _, err := archive.Write(text); err != nil {
			return err
		}
	}
	if err := f.packFolder(archive, "", func() error { return nil }); err != nil {
		return err
	}
	return archive.Close()
}

// packFolder calls announce before it packs anything, since a folder that is ignored is needed only for an exception.
func (f *Folder) packFolder(archive *tar.Writer, dir string, announce func() error) error {
	entries, err := os.ReadDir(filepath.Join(f.dir, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, packed := filepath.Join(dir, entry.Name()), false
		pack := func() error {
			if packed {
				return nil
			}
			packed = true
			if err := announce(); err != nil {
				return err
			}
			return f.packFile(archive, name)
		}
		excluded := f.ignored.Excludes(name) || entry.Type()&fs.ModeSocket != 0
		if !excluded {
			err = pack()
		}
		if err == nil && entry.IsDir() && (!excluded || f.ignored.MayInclude(name)) {
			err = f.packFolder(archive, name, pack)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) packFile(archive *tar.Writer, name string) error {
	path := filepath.Join(f.dir, name)
	info, err := os.Lstat(path)
	var target string
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		target, err = os.Readlink(path)
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header = &tar.Header{
		Format: tar.FormatPAX, Typeflag: header.Typeflag, Name: name, Linkname: target, Mode: header.Mode, Size: header.Size,
		ModTime: header.ModTime, Devmajor: header.Devmajor, Devminor: header.Devminor,
	}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read: build again, or add it to %s", path, dockerfile.IgnoreSuffix)
	}
	return err
}
