package oci

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

func TestPullRecordsItsInputsAndSharesLayers(t *testing.T) {
	registry, store, index := newRegistry(t), newStore(t), indexOf(foreign, sample)
	must(0, remote.WriteIndex(registry.ref("team/app:1"), index))
	must(0, remote.Write(registry.ref("team/other"), imageOf(runtime.GOARCH, v1.Config{}, layerOf(lower))))
	reference := "team/app:1@" + must(index.Digest()).String()
	options := Options{DefaultRegistry: registry.host}
	want := []image.Input{
		{Kind: image.InputImage, Name: reference, Digest: must(index.Digest()).String()},
		{Kind: image.InputImage, Digest: must(sample.Digest()).String()},
		{Kind: image.InputImageConfig, Digest: must(sample.ConfigName()).String()},
	}
	if got := must(store.Inputs(must(Pull(t.Context(), store.Store, reference, options)))); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	var blobs atomic.Int32
	registry.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		blobs.Add(int32(strings.Count(r.URL.Path, "/blobs/")))
		return false
	}
	if must(Pull(t.Context(), store.Store, "team/other", options)); blobs.Load() != 1 {
		t.Errorf("fetched %d blobs, when only the settings were new", blobs.Load())
	}
}

func TestRequirePinned(t *testing.T) {
	registry, store := newRegistry(t), newStore(t)
	must(0, remote.Write(registry.ref("app"), sample))
	_, err := Pull(t.Context(), store.Store, registry.host+"/app:latest", Options{RequirePinned: true})
	store.refused(t, err, errs.Invalid, "names no digest")
	must(Pull(t.Context(), store.Store, registry.host+"/app@"+must(sample.Digest()).String(), Options{RequirePinned: true}))
}

func TestCredentials(t *testing.T) {
	registry, store := newRegistry(t), newStore(t)
	must(0, remote.Write(registry.ref("app"), sample))
	registry.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if user, password, _ := r.BasicAuth(); user == "me" && password == "a:b" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
	pull := func(credentials *Credentials) error {
		_, err := Pull(t.Context(), store.Store, registry.host+"/app", Options{Credentials: credentials})
		return err
	}
	store.refused(t, pull(nil), errs.Forbidden, "docker login "+registry.host)

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	file := filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json")
	must(0, os.WriteFile(file, []byte("{"), 0o600))
	store.refused(t, pull(nil), errs.Precondition, "config.json")
	must(0, os.WriteFile(file, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, registry.host, base64.StdEncoding.EncodeToString([]byte("me:a:b"))), 0o600))
	store.refused(t, pull(&Credentials{Username: "me", Password: "wrong"}), errs.Forbidden, "refused access")
	must(0, pull(nil))

	reference, found, err := FindCredentials(t.Context(), "app", registry.host)
	if err != nil || reference != registry.host+"/app:latest" || *found != (Credentials{Username: "me", Password: "a:b"}) {
		t.Errorf("got %s, %+v, %v", reference, found, err)
	}
	if _, found, err := FindCredentials(t.Context(), newRegistry(t).host+"/app", ""); found != nil || err != nil {
		t.Errorf("for another registry, got %+v, %v", found, err)
	}
}

func TestBadPullsLeaveNothing(t *testing.T) {
	layer := must(sample.Layers())[1]
	size, layerPath := must(layer.Size()), "/blobs/"+must(layer.Digest()).String()
	packed := layoutOf(t, indexOf(sample))[blobName(layer.Digest())]
	otherTime := packed[:4] + "\x01" + packed[5:] // still a whole gzip of the same tar
	for name, c := range map[string]struct {
		reference, path, body string
		class                 errs.Class
		want                  string
	}{
		"no such tag":     {reference: "app:none", class: errs.NotFound, want: "no such image"},
		"other platform":  {reference: "foreign", class: errs.Invalid, want: "is for linux/riscv64"},
		"upper case":      {reference: "App", class: errs.Invalid, want: "not an image's reference"},
		"climbing":        {reference: "a/../app", class: errs.Invalid, want: "not an image's reference"},
		"broken download": {"app", layerPath, packed[:30], errs.Unavailable, "layer 2 of 2: cannot fetch"},
		"corrupt layer":   {"app", layerPath, packed[:20] + strings.Repeat("x", int(size)-20), errs.Invalid, "layer 2 of 2"},
		"other layer":     {"app", layerPath, otherTime, errs.Invalid, "layer 2 of 2: digest mismatch"},
		"other manifest": {
			"app@" + must(sample.Digest()).String(), "/manifests/", string(must(foreign.RawManifest())), errs.Invalid, "digest mismatch",
		},
	} {
		t.Run(name, func(t *testing.T) {
			registry, store := newRegistry(t), newStore(t)
			must(0, remote.Write(registry.ref("app"), sample))
			must(0, remote.WriteIndex(registry.ref("foreign"), indexOf(foreign)))
			registry.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if c.path == "" || !strings.Contains(r.URL.Path, c.path) {
					return false
				} else if c.path == layerPath {
					w.Header().Set("Content-Length", fmt.Sprint(size))
				}
				fmt.Fprint(w, c.body)
				return true
			}
			_, err := Pull(t.Context(), store.Store, registry.host+"/"+c.reference, Options{})
			store.refused(t, err, c.class, c.want)
		})
	}
}

func TestPlainHTTPNeedsLoopbackOrLeave(t *testing.T) {
	for host, want := range map[string]bool{"127.0.0.1:5000": true, "[::1]": true, "localhost": true, "a.invalid:1": true, "a.invalid": false} {
		if got := newTransport([]string{"a.invalid:1"}).allowsHTTP(host); got != want {
			t.Errorf("%s: got %v", host, got)
		}
	}
}
