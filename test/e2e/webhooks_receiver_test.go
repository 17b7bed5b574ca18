package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func init() {
	for _, id := range []string{
		"createWebhook", "listWebhooks", "getWebhook", "updateWebhook", "deleteWebhook", "rotateWebhook", "testWebhook", "listWebhookDeliveries",
	} {
		routeCases[id] = routeCase{scope: apiv1.ScopeWebhooks}
	}
}

// receiver takes webhooks on loopback. Each webhook has a path of its own there.
type receiver struct {
	*httptest.Server

	mu       sync.Mutex
	arrivals map[string][]arrival
	answers  map[string]http.HandlerFunc
}

type arrival struct {
	apiv1.WebhookEvent
	header http.Header
	body   []byte
}

func newReceiver(t testing.TB) *receiver {
	testhost.Require(t)
	r := &receiver{arrivals: map[string][]arrival{}, answers: map[string]http.HandlerFunc{}}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		came := arrival{header: request.Header}
		came.body, _ = io.ReadAll(request.Body)
		if json.Unmarshal(came.body, &came.WebhookEvent) != nil {
			return // its server was killed
		}
		r.mu.Lock()
		r.arrivals[request.URL.Path] = append(r.arrivals[request.URL.Path], came)
		answer := r.answers[request.URL.Path]
		r.mu.Unlock()
		if answer != nil {
			answer(w, request)
		}
	}))
	t.Cleanup(r.Close)
	return r
}

// opening is the operator's setting that lets webhooks reach the receiver.
func (r *receiver) opening() string {
	return fmt.Sprintf("network.webhooks.open = [%q]\n", r.Listener.Addr())
}

// data is a new folder with that setting.
func (r *receiver) data(t testing.TB) datadir.Dir {
	data := testhost.Data(t)
	check(t, os.WriteFile(configOf(data), []byte(r.opening()), 0o600))
	return data
}

func (r *receiver) answer(answers map[string]http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.answers, answers)
}

func refusing(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

// once answers the first request so, and takes the rest.
func once(answer http.HandlerFunc) http.HandlerFunc {
	var done atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if !done.Swap(true) {
			answer(w, r)
		}
	}
}

func silent(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func (r *receiver) at(path string) []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.arrivals[path])
}

func (r *receiver) await(t testing.TB, path string, count int) []arrival {
	t.Helper()
	eventually(t, fmt.Sprint(count, " requests at ", path), func() bool { return len(r.at(path)) >= count })
	return r.at(path)
}

// signedWith asks both the Standard Webhooks project's library and hutch's client.
func (a arrival) signedWith(t testing.TB, secret string) bool {
	t.Helper()
	verifier, err := standard.NewWebhook(secret)
	check(t, err)
	_, err = client.ReadWebhook(&http.Request{Header: a.header, Body: io.NopCloser(bytes.NewReader(a.body))}, secret)
	equal(t, "whether the library agrees with the client", verifier.Verify(a.body, a.header) == nil, err == nil)
	return err == nil
}

type hook struct {
	*host
	apiv1.Webhook
}

func (h *host) hook(t testing.TB, url string, events ...apiv1.WebhookEventType) hook {
	t.Helper()
	made, err := h.api.CreateWebhook(bounded(t), apiv1.CreateWebhookRequest{URL: url, Events: events})
	check(t, err)
	return hook{h, made}
}

// unusedHook returns the ID of one that sends nothing.
func (h *host) unusedHook(t testing.TB) string {
	t.Helper()
	return h.call(t, http.MethodPost, "/v1/webhooks", `{"url":"https://web.test","disabled":true}`).expect(t, http.StatusCreated).get("id")
}

func (h hook) path() string { return "/v1/webhooks/" + h.ID }

func (h hook) test(t testing.TB) reply {
	t.Helper()
	return h.call(t, http.MethodPost, h.path()+":test", "")
}

// awaitDelivery waits until the newest has that value at a path.
func (h hook) awaitDelivery(t testing.TB, path, want string) (page reply) {
	t.Helper()
	eventually(t, "a delivery's "+path+" to be "+want, func() bool {
		page = h.call(t, http.MethodGet, h.path()+"/deliveries", "")
		return page.get("data.0."+path) == want
	})
	return page
}
