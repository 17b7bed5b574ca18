package blob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	defaultRegion = "us-east-1"
	// An upload holds one part in memory. S3 takes 10,000, so they grow by partBytes after each partsPerSize, to 820 GiB in all.
	partBytes    = 8 << 20
	partsPerSize = 500
	attempts     = 3
	abortTimeout = 5 * time.Second
)

type s3 struct {
	core                     *minio.Core
	endpoint, bucket, prefix string
}

func openS3(u *url.URL, credentialsFile string) (Bucket, error) {
	query, err := url.ParseQuery(u.RawQuery)
	for name, values := range query {
		if name != "endpoint" && name != "region" || len(values) > 1 {
			return nil, badURL("takes only the parameters endpoint and region, once each")
		}
	}
	endpoint, endpointErr := url.Parse(strings.TrimSuffix(query.Get("endpoint"), "/"))
	prefix, region := strings.Trim(u.Path, "/"), cmp.Or(query.Get("region"), defaultRegion)
	switch {
	case err != nil || endpointErr != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" ||
		endpoint.Host == "" || query.Get("endpoint") == "" || *endpoint != url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host}:
		return nil, badURL("needs ?endpoint=https://HOST[:PORT], with no user or path")
	case s3utils.CheckValidBucketNameStrict(u.Host) != nil:
		return nil, badURL("has no valid name of a bucket after s3://")
	case prefix != "" && checkKey(prefix) != nil, checkKey(region) != nil:
		return nil, badURL("may have only letters, digits, '-', '_' and inner dots in its prefix and its region")
	case prefix != "":
		prefix += "/"
	}
	keys := keySource(credentialsFile)
	if _, err := keys.Retrieve(); err != nil {
		return nil, err
	}
	// With a region and a style given, the client looks neither up.
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: credentials.New(keys), Secure: endpoint.Scheme == "https", Region: region, BucketLookup: minio.BucketLookupPath,
		Transport: newTransport(endpoint.Hostname()), MaxRetries: attempts,
	})
	if err != nil {
		return nil, badURL("has an endpoint that is no host's name or address")
	}
	core.SetS3EnableDualstack(false)
	return &s3{core, endpoint.String(), u.Host, prefix}, nil
}

func (s *s3) String() string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s", s.bucket, strings.TrimSuffix(s.prefix, "/"), s.endpoint)
}

// Put makes the parts itself, since the client leaves those of a cancelled upload behind.
func (s *s3) Put(ctx context.Context, key string, content io.Reader) error {
	if err := checkKey(key); err != nil {
		return err
	}
	var part bytes.Buffer
	if _, err := part.ReadFrom(io.LimitReader(content, partBytes)); err != nil {
		return err
	} else if part.Len() < partBytes {
		_, err := s.core.PutObject(ctx, s.bucket, s.prefix+key, bytes.NewReader(part.Bytes()), int64(part.Len()), "", checksum(&part),
			minio.PutObjectOptions{DisableContentSha256: true})
		return explainS3(ctx, err)
	}
	upload, err := s.core.NewMultipartUpload(ctx, s.bucket, s.prefix+key, minio.PutObjectOptions{})
	if err != nil {
		return explainS3(ctx, err)
	}
	if err = s.putParts(ctx, s.prefix+key, upload, &part, content); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = s.core.AbortMultipartUpload(ctx, s.bucket, s.prefix+key, upload) // Delete tries again
	}
	return err
}

func (s *s3) putParts(ctx context.Context, object, upload string, part *bytes.Buffer, rest io.Reader) error {
	var parts []minio.CompletePart
	for number := 1; part.Len() > 0; number++ {
		stored, err := s.core.PutObjectPart(ctx, s.bucket, object, upload, number, bytes.NewReader(part.Bytes()), int64(part.Len()),
			minio.PutObjectPartOptions{Sha256Hex: checksum(part), DisableContentSha256: true})
		if err != nil {
			return explainS3(ctx, err)
		}
		parts = append(parts, minio.CompletePart{PartNumber: number, ETag: stored.ETag})
		part.Reset()
		if _, err := part.ReadFrom(io.LimitReader(rest, partBytes*int64(1+number/partsPerSize))); err != nil {
			return err
		}
	}
	_, err := s.core.CompleteMultipartUpload(ctx, s.bucket, object, upload, parts, minio.PutObjectOptions{})
	return explainS3(ctx, err)
}

// checksum is signed with the request, so that the server refuses a body that was changed on its way.
func checksum(body *bytes.Buffer) string { return fmt.Sprintf("%x", sha256.Sum256(body.Bytes())) }

func (s *s3) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	body, _, _, err := s.core.GetObject(ctx, s.bucket, s.prefix+key, minio.GetObjectOptions{})
	if err != nil {
		return nil, explainS3(ctx, err)
	}
	return reader{body, ctx, explainS3}, nil
}

func (s *s3) Link(ctx context.Context, key string, lifetime time.Duration) (string, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	link, err := s.core.PresignedGetObject(ctx, s.bucket, s.prefix+key, lifetime, nil)
	if err != nil {
		return "", explainS3(ctx, err)
	}
	return link.String(), nil
}

func (s *s3) Has(ctx context.Context, key string) (bool, error) {
	if err := checkKey(key); err != nil {
		return false, err
	}
	_, err := s.core.StatObject(ctx, s.bucket, s.prefix+key, minio.StatObjectOptions{})
	if err = explainS3(ctx, err); errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (s *s3) Delete(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	} else if err := s.core.RemoveObject(ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{}); err != nil {
		return explainS3(ctx, err)
	}
	return explainS3(ctx, s.core.RemoveIncompleteUpload(ctx, s.bucket, s.prefix+key))
}

func (s *s3) List(ctx context.Context, prefix string, visit func(key string) bool) error {
	for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true}) {
		if object.Err != nil {
			return explainS3(ctx, object.Err)
		} else if !strings.HasSuffix(object.Key, "/") && !visit(strings.TrimPrefix(object.Key, s.prefix)) {
			break
		}
	}
	return ctx.Err()
}

// explainS3 leaves out the server's message, which may quote the access key or the token.
func explainS3(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	if checkKey(answer.Code) != nil {
		answer.Code = http.StatusText(answer.StatusCode)
	}
	switch status := answer.StatusCode; {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errs.Precondition):
		return errs.From(err)
	case !answered:
		return Unavailable(err)
	case answer.Code == minio.NoSuchKey:
		return ErrNotFound
	case status < 300 || status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || answer.Code == "RequestTimeout":
		return Unavailable(fmt.Errorf("%d %.60s", status, answer.Code))
	}
	return errs.New(errs.Precondition, "S3 answers %d %.60s: check the bucket's name, its region, the credentials and the host's clock",
		answer.StatusCode, answer.Code).With("reason", "blobs_refused")
}
