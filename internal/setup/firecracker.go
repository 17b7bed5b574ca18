package setup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// FirecrackerVersion is the release that InstallFirecracker installs.
const FirecrackerVersion = "v1.16.1"

const (
	firecrackerReleases = "https://github.com/firecracker-microvm/firecracker/releases/download"
	firecrackerArchive  = FirecrackerVersion + "/firecracker-" + FirecrackerVersion + "-x86_64.tgz"
	firecrackerMember   = "release-" + FirecrackerVersion + "-x86_64/firecracker-" + FirecrackerVersion + "-x86_64"
	firecrackerSHA256   = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"
)

// FirecrackerOptions say where Firecracker comes from.
type FirecrackerOptions struct {
	Data     datadir.Dir
	Mirror   string    // replaces the makers' address, up to and including /download
	SHA256   string    // of the archive; replaces the pinned one
	Progress io.Writer // may be nil
}

type downloadLimits struct {
	bytes int64 // of the archive, and of the program in it
	stall time.Duration
}

// receipt lies beside the program, and lets a repeated install skip the download.
type receipt struct {
	Archive string `json:"archive_sha256"`
	Program string `json:"program_sha256"`
}

// InstallFirecracker puts the pinned release at o.Data.Firecracker(), unless it is there already.
func InstallFirecracker(ctx context.Context, o FirecrackerOptions) (path string, err error) {
	if runtime.GOARCH != "amd64" {
		return "", errs.New(errs.Precondition, "hutch's guests are x86-64, and this host is %s: use an x86-64 host", runtime.GOARCH)
	}
	if err := installFirecracker(ctx, o, downloadLimits{bytes: 128 << 20, stall: 30 * time.Second}); err != nil {
		return "", err
	}
	return o.Data.Firecracker(), nil
}

func installFirecracker(ctx context.Context, o FirecrackerOptions, limits downloadLimits) error {
	address, sum, err := o.resolve()
	if err != nil {
		return err
	}
	path, progress := o.Data.Firecracker(), newProgress(o.Progress)
	if isInstalled(path, sum) {
		progress.say("Firecracker %s is already at %s", FirecrackerVersion, path)
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return errs.New(errs.Precondition, "cannot write to the data folder (%w): run as root, or give --data", err)
	}
	archive, err := os.CreateTemp(filepath.Dir(path), ".tmp-*")
	if err != nil {
		return errs.New(errs.Precondition, "cannot write to the data folder (%w): run as root, or give --data", err)
	}
	defer archive.Close()
	// Without a name, the file cannot outlive a killed process.
	if err := os.Remove(archive.Name()); err != nil {
		return err
	}

	progress.say("downloading %s", redact(address))
	hash := sha256.New()
	if err := download(ctx, address, io.MultiWriter(archive, hash), limits); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return errs.New(errs.Unavailable, "cannot download %s (%w): try again, or give a mirror", redact(address), err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return errs.New(errs.Precondition, "the checksum of %s is %s, not %s: nothing was installed", redact(address), got, sum)
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}
	program, err := readProgram(archive, limits.bytes)
	if err != nil {
		return errs.New(errs.Invalid, "%s is not Firecracker %s: %w", redact(address), FirecrackerVersion, err)
	}
	if err := fsutil.WriteFile(path, program, 0o755); err != nil {
		return fmt.Errorf("install Firecracker: %w", err)
	}
	progress.say("installed Firecracker %s at %s", FirecrackerVersion, path)
	return fsutil.WriteJSON(path+".json", receipt{Archive: sum, Program: fmt.Sprintf("%x", sha256.Sum256(program))})
}

func (o FirecrackerOptions) resolve() (address, sum string, err error) {
	sum = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(cmp.Or(o.SHA256, firecrackerSHA256))), "sha256:")
	if !digestPattern.MatchString("sha256:" + sum) {
		return "", "", errs.Field("sha256", "%.80q is not 64 hexadecimal digits", o.SHA256)
	}
	base, err := url.Parse(cmp.Or(o.Mirror, firecrackerReleases))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return "", "", errs.Field("mirror", "%q is not an http or https address", redact(o.Mirror))
	}
	return base.JoinPath(firecrackerArchive).String(), sum, nil
}

func isInstalled(path, archiveSum string) bool {
	var r receipt
	if fsutil.ReadJSON(path+".json", &r) != nil || r.Archive != archiveSum {
		return false
	}
	info, statErr := os.Stat(path)
	sum, err := fsutil.SHA256(path)
	return statErr == nil && info.Mode()&0o100 != 0 && err == nil && sum == r.Program
}

func download(ctx context.Context, address string, w io.Writer, limits downloadLimits) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(limits.stall, func() { cancel(fmt.Errorf("stalled for %s", limits.stall)) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	// Go would otherwise unpack an archive that a server labels as gzip-encoded, and the checksum would not match.
	request.Header.Set("Accept-Encoding", "identity")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return cmp.Or(context.Cause(ctx), errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	// Only a whole chunk counts as progress, so a trickle is a stall too.
	const chunkBytes = 16 << 10
	for total := int64(0); ; watchdog.Reset(limits.stall) {
		n, err := io.CopyN(w, response.Body, chunkBytes)
		switch total += n; {
		case total > limits.bytes:
			return fmt.Errorf("it is larger than %d MiB", limits.bytes>>20)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

func readProgram(packed io.Reader, limitBytes int64) ([]byte, error) {
	plain, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("it has no file %s", firecrackerMember)
		case err != nil:
			return nil, err
		case filepath.Clean(header.Name) != firecrackerMember || header.Typeflag != tar.TypeReg:
		case header.Size > limitBytes:
			return nil, fmt.Errorf("its program is larger than %d MiB", limitBytes>>20)
		default:
			return io.ReadAll(archive)
		}
	}
}
