// Package blob stores objects by key, in S3 or in a folder. It contacts no host but the one that its URL names.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// ErrNotFound is for a key that has no object.
var ErrNotFound = errors.New("no such object")

// Bucket is safe for concurrent use. A key is names of letters, digits, '-', '_' and inner dots, joined by slashes.
// An outage is an error of the class errs.Unavailable, and a refusal one of errs.Precondition.
type Bucket interface {
	// Put stores all of content, durably, or changes nothing. It returns an error of content's as it is.
	Put(ctx context.Context, key string, content io.Reader) error
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	Has(ctx context.Context, key string) (bool, error)
	// Delete removes the object, if there is one, and whatever a Put of it that was killed has left.
	Delete(ctx context.Context, key string) error
	// List visits the keys that start with prefix, in any order, until visit returns false.
	List(ctx context.Context, prefix string, visit func(key string) bool) error
	// Link returns a URL from which anyone may get the object for that long, or "" if the bucket has no such URLs.
	Link(ctx context.Context, key string, lifetime time.Duration) (string, error)
	// String says where it is, and holds no credential.
	String() string
}

var keyPattern = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

func checkKey(key string) error {
	if !keyPattern.MatchString(key) {
		return fmt.Errorf("%.80q is no object's key", key)
	}
	return nil
}

// Open takes s3://BUCKET/PREFIX?endpoint=URL&region=NAME or file:///FOLDER, and contacts nothing. S3's credentials are in
// credentialsFile or, if that is "", in the environment. No error repeats the URL, in which a user may have put a secret.
func Open(address, credentialsFile string) (Bucket, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "s3" && u.Scheme != "file" || u.Opaque != "" || u.Fragment != "":
		return nil, badURL("must be s3://BUCKET/PREFIX?endpoint=URL or file:///FOLDER")
	case u.User != nil:
		return nil, badURL("must hold no credentials: give those in %s and %s", accessKeyVariable, secretKeyVariable)
	case u.Scheme == "s3":
		return openS3(u, credentialsFile)
	case u.Host != "" || u.RawQuery != "" || !strings.HasPrefix(u.Path, "/"):
		return nil, badURL("must be file:// and an absolute path, with no parameter")
	case credentialsFile != "":
		return nil, badURL("is a folder's, which takes no credentials")
	}
	return folder(path.Clean(u.Path)), nil
}

func badURL(format string, args ...any) error {
	return errs.New(errs.Invalid, "the bucket's URL "+format, args...)
}

// Unavailable is the error of an outage. It shows only the innermost cause, which has no URL.
func Unavailable(cause error) error {
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return errs.New(errs.Unavailable, "the bucket is unavailable (%v): try again soon", cause).With("reason", "blobs_unavailable")
}

// reader ends with its context, and has explain classify its failures.
type reader struct {
	io.ReadCloser
	ctx     context.Context
	explain func(context.Context, error) error
}

func (r reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a connection that breaks gives it wrapped
		err = r.explain(r.ctx, err)
	}
	return n, err
}
