package interpreter

import (
	"archive/tar"
	"bytes"
	"embed"
	"io/fs"
	"path"
	"strings"
	"time"
)

// TemplateAlias is the template's name in E2B's SDKs.
const TemplateAlias = "code-interpreter-v1"

// Stored templates have these paths, and the server in guest/ knows them too.
const (
	// Program serves the socket, and prints a line once that is served.
	Program  = "/usr/bin/hutch-interpreter"
	socket   = "/dev/shm/.hutch-interpreter/socket"
	warmMark = "/dev/shm/.hutch-interpreter/warm"

	modulesFolder = "usr/lib/python3/dist-packages"
)

// A template's commands, which leave the default Python context warm in its boot snapshot.
var (
	StartCommand = []string{Program, "--warm"}
	ReadyCommand = []string{"test", "-e", warmMark}
)

// Packages are those of Debian and Ubuntu that Layer needs, or that its users expect. With munkres, matplotlib's fonttools does
// without scipy, which would bring a C++ compiler.
var Packages = []string{
	"libopenblas0-pthread", "node-acorn", "node-typescript", "nodejs", "python3-ipykernel", "python3-matplotlib", "python3-munkres",
	"python3-numpy", "python3-pandas", "python3-requests",
}

//go:embed guest/hutch-interpreter guest/hutch_interpreter/*.py guest/hutch_interpreter/*.js
//go:embed guest/hutch_interpreter/*.R guest/hutch_interpreter/*.java
var guestFiles embed.FS

// Layer returns the tar of the interpreter's own files, which is the same for the same files.
func Layer() ([]byte, error) {
	var layer bytes.Buffer
	out := tar.NewWriter(&layer)
	err := fs.WalkDir(guestFiles, "guest", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "guest" {
			return err
		}
		header := &tar.Header{Name: modulesFolder + strings.TrimPrefix(name, "guest"), Mode: 0o644, ModTime: time.Unix(1, 0)}
		if entry.IsDir() {
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
			return out.WriteHeader(header)
		} else if entry.Name() == path.Base(Program) {
			header.Name, header.Mode = Program[1:], 0o755
		}
		content, err := guestFiles.ReadFile(name)
		if header.Size = int64(len(content)); err == nil {
			err = out.WriteHeader(header)
		}
		if err == nil {
			_, err = out.Write(content)
		}
		return err
	})
	if err == nil {
		err = out.Close()
	}
	return layer.Bytes(), err
}
