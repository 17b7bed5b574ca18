package jail

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	libraryFolder = "/lib"
	// LibraryPath belongs in the environment of a program that has Libraries.
	LibraryPath = "LD_LIBRARY_PATH=" + libraryFolder

	loaderCache = "/etc/ld.so.cache"
	listTimeout = 10 * time.Second
)

var listedLibrary = regexp.MustCompile(`(?m)^\s*([^/\s]+) => (/.*) \(0x`)

// knownLibraries saves each start the loader's ten milliseconds. Its keys are pairs of fileVersion.
var knownLibraries sync.Map

// fileVersion is the same for every hard link.
type fileVersion struct {
	device, inode uint64
	modified      unix.Timespec
}

func versionOf(path string) fileVersion {
	var file unix.Stat_t
	_ = unix.Stat(path, &file) // that it is missing is a version too
	return fileVersion{file.Dev, file.Ino, file.Mtim}
}

// Libraries returns the loader and the libraries that a trusted program needs, and nothing for a static one.
func Libraries(program string) ([]Mount, error) {
	key := [2]fileVersion{versionOf(program), versionOf(loaderCache)}
	if known, found := knownLibraries.Load(key); found {
		return known.([]Mount), nil
	}
	mounts, err := listLibraries(program)
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s: %w", program, err)
	}
	knownLibraries.Store(key, slices.Clip(mounts))
	return slices.Clip(mounts), nil
}

func listLibraries(program string) ([]Mount, error) {
	program, err := filepath.EvalSymlinks(program) // it may find them relative to its own path
	if err != nil {
		return nil, err
	}
	loader, err := findLoader(program)
	if loader == "" {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	list := exec.CommandContext(ctx, loader, "--list", program)
	list.Env = []string{}
	listing, err := list.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(listing))
	}
	mounts := []Mount{{Source: loader, Target: loader, Access: Execute}}
	for _, match := range listedLibrary.FindAllStringSubmatch(string(listing), -1) {
		mounts = append(mounts, Mount{Source: match[2], Target: filepath.Join(libraryFolder, match[1]), Access: Execute})
	}
	return mounts, nil
}

func findLoader(program string) (string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return "", err
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			return unix.ByteSliceToString(path), err
		}
	}
	return "", nil
}

// IsStatic reports whether a program, which need not be trusted, runs without a loader.
func IsStatic(program string) bool {
	loader, err := findLoader(program)
	return loader == "" && err == nil
}
