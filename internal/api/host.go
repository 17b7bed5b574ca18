package api

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

var hostRoutes = []route{
	manage(http.MethodGet, "/host", "getHost", "Describe the server: its capacity, pools, warnings and last hour.",
		apiv1.ScopeAdmin, 0, http.StatusOK, getHost),
}

func getHost(c *call, _ none) (apiv1.Host, error) { return c.Control.Host(c.ctx) }
