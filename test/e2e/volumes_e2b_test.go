package e2e

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func TestVolumesThroughE2B(t *testing.T) {
	h := buildHost(t)
	t.Run("Python", func(t *testing.T) { h.pytest(t, "test_volumes.py") })
	t.Run("JavaScript", func(t *testing.T) { h.nodeTest(t, "volumes.test.mjs") })
	t.Run("a volume's token is no more than its key", func(t *testing.T) {
		id, reading := h.volume(t, "", "guarded").ID, h.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeVolumesRead}})
		var volume struct{ Token string }
		check(t, json.Unmarshal([]byte(visit(t, http.MethodGet, h.url+"/volumes/"+id, "", "X-Api-Key", reading.token).text), &volume))
		status := func(method, url string) int {
			return visit(t, method, h.url+url, "", "Authorization", "Bearer "+volume.Token).status
		}
		folder := "/volumecontent/" + id + "/dir?path=/"
		equal(t, "a listing", status(http.MethodGet, folder), http.StatusOK)
		equal(t, "a write", status(http.MethodPost, folder+"new"), http.StatusForbidden)
		equal(t, "the native API", status(http.MethodGet, "/v1/volumes"), http.StatusUnauthorized)
		check(t, h.api.RevokeToken(bounded(t), reading.tokenID(t)))
		equal(t, "a listing once the key is revoked", status(http.MethodGet, folder), http.StatusUnauthorized)
	})
}
