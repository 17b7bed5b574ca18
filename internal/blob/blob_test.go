package blob

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/minio/minio-go/v7"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

func TestMain(m *testing.M) { os.Exit(tests3.Main(m)) }

// subject is a Bucket, and the ways to fail it.
type subject struct {
	Bucket
	down, up   func()
	abandon    func(key string)
	unfinished func() int
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	bucket, err := Open("file://"+dir, "")
	check(t, err)
	runSuite(t, subject{
		Bucket: bucket,
		down:   func() { check(t, os.Rename(dir, dir+".away")) },
		up:     func() { check(t, os.Rename(dir+".away", dir)) },
		abandon: func(key string) {
			check(t, os.WriteFile(filepath.Join(dir, uploadsFolder, uploadPrefix(key)+"1"), nil, 0o600))
		},
		unfinished: func() int {
			uploads, err := os.ReadDir(filepath.Join(dir, uploadsFolder))
			check(t, err)
			return len(uploads)
		},
	})
}

func TestS3(t *testing.T) {
	server := tests3.Start(t)
	bucket, err := Open(server.URL("some/prefix"), server.Credentials)
	check(t, err)
	runSuite(t, subject{
		Bucket: bucket, down: func() { server.FailAfter(0) }, up: server.Mend,
		abandon: func(key string) {
			_, err := server.Client.NewMultipartUpload(t.Context(), tests3.Bucket, "some/prefix/"+key, minio.PutObjectOptions{})
			check(t, err)
		},
		unfinished: func() int {
			found, err := server.Client.ListMultipartUploads(t.Context(), tests3.Bucket, "", "", "", "", 100)
			check(t, err)
			return len(found.Uploads)
		},
	})
	t.Run("a download that breaks", func(t *testing.T) {
		check(t, bucket.Put(t.Context(), "cut", noise(4<<20)))
		server.FailAfter(1 << 20)
		defer server.Mend()
		_, err := read(t.Context(), bucket, "cut")
		expect(t, err, errs.Unavailable)
	})
	t.Run("keys that are replaced", func(t *testing.T) {
		check(t, os.WriteFile(server.Credentials, []byte("AWS_ACCESS_KEY_ID="+tests3.AccessKey+"\nAWS_SECRET_ACCESS_KEY=wrong"), 0o600))
		expect(t, bucket.Put(t.Context(), "refused", noise(1)), errs.Precondition)
	})
}

func runSuite(t *testing.T, b subject) {
	ctx := t.Context()
	t.Run("sizes", func(t *testing.T) {
		for _, size := range []int64{2*partBytes + 1, partBytes, 1, 0} {
			check(t, b.Put(ctx, "sized", noise(size)))
			got, err := read(ctx, b, "sized")
			if want, _ := io.ReadAll(noise(size)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d bytes came back as %d others: %v", size, len(got), err)
			}
		}
	})
	t.Run("listing and deleting", func(t *testing.T) {
		for _, key := range []string{"a/1", "a/b/2", "ab"} {
			check(t, b.Put(ctx, key, noise(1)))
		}
		expectKeys(t, b, "a/", "a/1", "a/b/2")
		check(t, errors.Join(b.Delete(ctx, "a/1"), b.Delete(ctx, "a/1")))
		expectKeys(t, b, "", "a/b/2", "ab", "sized")
		for key, want := range map[string]bool{"a/1": false, "ab": true} {
			if has, err := b.Has(ctx, key); has != want || err != nil {
				t.Errorf("has %s: %v, %v", key, has, err)
			}
		}
		_, err := b.Get(ctx, "a/1")
		expect(t, err, ErrNotFound)
	})
	t.Run("bad keys", func(t *testing.T) {
		for _, key := range []string{"", "../x", "/x", "a//b", "a/", ".uploads/x", "a?b"} {
			if b.Put(ctx, key, noise(1)) == nil || b.Delete(ctx, key) == nil {
				t.Errorf("%q was taken", key)
			}
		}
	})
	t.Run("uploads that end early", func(t *testing.T) {
		for _, size := range []int64{1, partBytes + 1} {
			expect(t, b.Put(ctx, "early", io.MultiReader(noise(size), iotest.ErrReader(io.ErrUnexpectedEOF))), io.ErrUnexpectedEOF)
			brief, cancel := context.WithCancel(ctx)
			expect(t, b.Put(brief, "early", io.MultiReader(noise(size), cancelling(cancel))), context.Canceled)
		}
		expectKeys(t, b, "early")
		b.abandon("killed")
		b.abandon("killed-too")
		check(t, b.Delete(ctx, "killed"))
		if left := b.unfinished(); left != 1 {
			t.Errorf("%d uploads are unfinished, not 1", left)
		}
	})
	t.Run("an outage", func(t *testing.T) {
		b.down()
		_, getErr := b.Get(ctx, "ab")
		_, hasErr := b.Has(ctx, "ab")
		for _, err := range []error{getErr, hasErr, b.Put(ctx, "ab", noise(2)), b.Delete(ctx, "ab"), b.List(ctx, "", func(string) bool { return true })} {
			expect(t, err, errs.Unavailable)
		}
		b.up()
		expectKeys(t, b, "ab", "ab")
	})
}

func TestOnlyTheEndpointIsAskedAndNoKeyIsShown(t *testing.T) {
	var strays atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer other.Close()
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RequestURI() != "/bucket/p/key" {
			strays.Add(1)
		}
		w.Header().Set("Location", other.URL)
		w.WriteHeader(http.StatusTemporaryRedirect)
		_, _ = fmt.Fprintf(w, "<Error><Code>TemporaryRedirect</Code><Message>%s</Message></Error>", tests3.AccessKey)
	}))
	defer endpoint.Close()
	t.Setenv(accessKeyVariable, tests3.AccessKey)
	t.Setenv(secretKeyVariable, "")
	_, err := Open("s3://bucket/p?endpoint="+endpoint.URL, "")
	expect(t, err, errs.Precondition)
	t.Setenv(secretKeyVariable, tests3.SecretKey)
	bucket, err := Open("s3://bucket/p?endpoint="+endpoint.URL, "")
	check(t, err)
	_, err = bucket.Get(t.Context(), "key")
	expect(t, err, errs.Precondition)
	_, err = (&http.Client{Transport: newTransport("127.0.0.2")}).Get(other.URL) //nolint:bodyclose // there is none
	expect(t, err, errs.Precondition)
	if strays.Load() != 0 {
		t.Errorf("%d requests went elsewhere", strays.Load())
	}
}

func TestBadURLs(t *testing.T) {
	const at = "?endpoint=http://127.0.0.1:1"
	for _, address := range []string{
		"", "/folder", "file://host/folder", "file:folder", "s3://bucket", "s3://bucket?endpoint=127.0.0.1:1", "s3://B" + at, "s3://bucket/../x" + at,
		"s3://bucket" + at + "/path", "s3://bucket" + at + "&secret=" + tests3.SecretKey, "s3://me:" + tests3.SecretKey + "@bucket" + at,
		"s3://me:" + tests3.SecretKey + "/@bucket" + at, "s3://bucket?endpoint=http://me:" + tests3.SecretKey + "@127.0.0.1:1",
	} {
		_, err := Open(address, "")
		expect(t, err, errs.Invalid)
	}
}

type cancelling context.CancelFunc

func (c cancelling) Read([]byte) (int, error) {
	c()
	return 0, io.EOF
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func read(ctx context.Context, b Bucket, key string) ([]byte, error) {
	body, err := b.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func expectKeys(t *testing.T, b Bucket, prefix string, want ...string) {
	t.Helper()
	var got []string
	check(t, b.List(t.Context(), prefix, func(key string) bool {
		got = append(got, key)
		return true
	}))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("under %q: got %q, want %q", prefix, got, want)
	}
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) || strings.Contains(err.Error(), "never-to-be-shown") {
		t.Errorf("got %v, want %v with no key in it", err, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
