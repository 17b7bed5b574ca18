package e2e

import (
	"net/http"
	"testing"
)

func TestOneMachineHasNoNodes(t *testing.T) {
	h := sharedHost(t)
	equal(t, "the nodes", h.cli(t, "node", "ls", "--json"), "[]")
	for _, route := range [][2]string{
		{http.MethodGet, "/v1/nodes/a"}, {http.MethodDelete, "/v1/nodes/a"}, {http.MethodPost, "/v1/nodes/a:drain"},
		{http.MethodPost, "/v1/nodes/a:undrain"}, {http.MethodPost, "/v1/node-tokens"},
	} {
		h.call(t, route[0], route[1], "").expect(t, http.StatusConflict, "details.0.value", "no_cluster")
	}
	h.call(t, http.MethodPost, "/v1/node-tokens", `{"expires":"1s"}`).expect(t, http.StatusUnprocessableEntity)
}
