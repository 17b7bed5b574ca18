package setup

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func tgzOf(t *testing.T, files ...string) []byte { return gzipped(t, tarOf(t, files...)) }

func gzipped(t *testing.T, data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	check(t, errors.Join(err, w.Close()))
	return packed.Bytes()
}

func sumOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func serving(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }
}

// mirror returns the address, with credentials, of a server on loopback.
func mirror(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "://", "://me:password@", 1) + "/download/"
}

func TestInstallFirecracker(t *testing.T) {
	const version = FirecrackerVersion
	archive := tgzOf(t, "../escape", "x", "release-"+version+"-x86_64/firecracker-"+version+"-x86_64", "program")
	var downloads atomic.Int32
	var log strings.Builder
	o := FirecrackerOptions{Data: newData(t), SHA256: "SHA256:" + strings.ToUpper(sumOf(archive)) + "\n", Progress: &log}
	o.Mirror = mirror(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "password" ||
			r.URL.Path != "/download/"+version+"/firecracker-"+version+"-x86_64.tgz" {
			http.NotFound(w, r)
			return
		}
		downloads.Add(1)
		w.Header().Set("Content-Encoding", "gzip") // as some servers label a .tgz
		serving(archive)(w, r)
	})
	wantInstalled := func(wantDownloads int32) {
		t.Helper()
		path, err := InstallFirecracker(t.Context(), o)
		check(t, err)
		info, err := os.Stat(path)
		check(t, err)
		if string(readFile(t, path)) != "program" || info.Mode() != 0o755 || downloads.Load() != wantDownloads {
			t.Errorf("got %q with mode %v after %d downloads", readFile(t, path), info.Mode(), downloads.Load())
		}
		if got := filesIn(t, o.Data); !slices.Equal(got, []string{"bin/firecracker", "bin/firecracker.json"}) {
			t.Errorf("the folder holds %v", got)
		}
	}
	wantInstalled(1)
	wantInstalled(1)
	check(t, os.WriteFile(o.Data.Firecracker(), []byte("damaged"), 0o755))
	wantInstalled(2)
	check(t, os.Chmod(o.Data.Firecracker(), 0o644))
	wantInstalled(3)

	other := o
	other.SHA256 = sumOf(nil)
	_, err := InstallFirecracker(t.Context(), other)
	wantError(t, err, errs.Precondition, "checksum")
	wantInstalled(4)
	if strings.Contains(log.String(), "password") {
		t.Errorf("credentials in %s", &log)
	}
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	good, other := tgzOf(t, firecrackerMember, "program"), tgzOf(t, "README", "text")
	bomb := tgzOf(t, firecrackerMember, strings.Repeat("\x00", 2<<20))
	cut := gzipped(t, tarOf(t, firecrackerMember, "program")[:515])
	half := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(good)))
		_, _ = w.Write(good[:len(good)/2])
	}
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		sum     string
		class   errs.Class
		want    string
	}{
		"wrong checksum":  {serving(good), sumOf(other), errs.Precondition, "nothing was installed"},
		"pinned checksum": {serving(good), "", errs.Precondition, "not " + firecrackerSHA256},
		"bad checksum":    {serving(good), "abc", errs.Invalid, "sha256: "},
		"404":             {http.NotFound, sumOf(good), errs.Unavailable, "404"},
		"cut download":    {half, sumOf(good), errs.Unavailable, "unexpected EOF"},
		"cut archive":     {serving(cut), sumOf(cut), errs.Invalid, "unexpected EOF"},
		"no archive":      {serving([]byte("<html>")), sumOf([]byte("<html>")), errs.Invalid, "is not Firecracker"},
		"other archive":   {serving(other), sumOf(other), errs.Invalid, "it has no file"},
		"large download":  {serving(make([]byte, 2<<20)), sumOf(good), errs.Unavailable, "larger than 1 MiB"},
		"large program":   {serving(bomb), sumOf(bomb), errs.Invalid, "larger than 1 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			o := FirecrackerOptions{Data: newData(t), Mirror: mirror(t, c.handler), SHA256: c.sum}
			err := installFirecracker(t.Context(), o, downloadLimits{bytes: 1 << 20, stall: time.Minute})
			wantError(t, err, c.class, c.want)
			if left := filesIn(t, o.Data); left != nil || strings.Contains(err.Error(), "password") {
				t.Errorf("left %v, and said %q", left, err)
			}
		})
	}
}

func TestSilentMirror(t *testing.T) {
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	o := FirecrackerOptions{Data: newData(t), Mirror: mirror(t, silent)}
	wantError(t, installFirecracker(t.Context(), o, downloadLimits{1 << 20, time.Millisecond}), errs.Unavailable, "stalled")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	o.Mirror = mirror(t, func(w http.ResponseWriter, r *http.Request) {
		cancel()
		silent(w, r)
	})
	if _, err := InstallFirecracker(ctx, o); !errors.Is(err, context.Canceled) || filesIn(t, o.Data) != nil {
		t.Errorf("got %v, and left %v", err, filesIn(t, o.Data))
	}
}

func TestBadMirrors(t *testing.T) {
	for _, address := range []string{"localhost/download", "file:///download", "ftp://localhost", "http://", "http://["} {
		_, _, err := FirecrackerOptions{Mirror: address}.resolve()
		wantError(t, err, errs.Invalid, "mirror: ")
	}
}
