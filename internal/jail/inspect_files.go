package jail

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type fileID struct{ device, inode uint64 }

func idOf(file *unix.Stat_t) fileID { return fileID{file.Dev, file.Ino} }

func listFiles(paths []string) (files map[fileID]bool, err error) {
	files = map[fileID]bool{}
	visit := func(path string, _ fs.DirEntry, err error) error {
		var file unix.Stat_t
		if unix.Lstat(path, &file) == nil {
			files[idOf(&file)] = true
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	for _, path := range paths {
		err = errors.Join(err, filepath.WalkDir(path, visit))
	}
	return files, err
}

// inspectMounts also counts what they show among the process's own files.
func (p *process) inspectMounts() error {
	text, err := p.read("mountinfo")
	given := map[string]bool{"/": false}
	if p.cell.VMM != nil {
		given = p.cell.VMM.Mounts
	} else if p.gofer {
		for point, served := range p.cell.Served {
			given[point] = served.Writable
		}
	}
	if sameFile(procPath(p.pid, "root"), "/") {
		p.add(WallRoot, "it sees the host's files")
		return err
	}
	for line := range strings.Lines(text) {
		const pointField, optionsField = 4, 5
		fields := strings.Fields(line)
		point, writable := fields[pointField], !strings.HasPrefix(fields[optionsField], "ro")
		mayWrite, known := given[point]
		if !known {
			p.add(WallRoot, "it sees %.128q", point)
			continue
		}
		var file unix.Stat_t
		if unix.Lstat(procPath(p.pid, "root"+point), &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFREG {
			mayWrite = mayWrite && file.Nlink == 1 && p.own[idOf(&file)]
			p.own[idOf(&file)] = p.own[idOf(&file)] || !writable
		}
		if writable && !mayWrite {
			p.add(WallRoot, "it may write to %s", point)
		}
	}
	return err
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (p *process) inspectDescriptors() error {
	entries, err := os.ReadDir(procPath(p.pid, "fd"))
	for _, entry := range entries {
		path := procPath(p.pid, "fd/"+entry.Name())
		name, _ := os.Readlink(path) // it may have been closed
		flags, _ := strconv.ParseUint(readStatus(procPath(p.pid, "fdinfo/"+entry.Name()))["flags"], 8, 64)
		var file unix.Stat_t
		if unix.Stat(path, &file) != nil || !strings.HasPrefix(name, "/") || file.Nlink == 0 {
			continue
		}
		switch kind := file.Mode & unix.S_IFMT; {
		case kind == unix.S_IFCHR, kind == unix.S_IFDIR && p.gofer, kind != unix.S_IFDIR && p.cell.serves(file.Dev):
		case kind == unix.S_IFDIR || !p.own[idOf(&file)]:
			p.add(WallDescriptors, "it has %.256q open", name)
		case flags&unix.O_ACCMODE != unix.O_RDONLY && file.Nlink > 1:
			p.add(WallDescriptors, "it can write to %.256q, which has other names", name)
		}
	}
	return err
}
