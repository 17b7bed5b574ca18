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

// serveMetrics is for the admin token alone, since any other is of one project, and the metrics are of all.
func (c *call) serveMetrics() error {
	if c.r.Method != http.MethodGet && c.r.Method != http.MethodHead {
		return c.wrongMethod([]string{http.MethodGet, http.MethodHead})
	}
	c.from("getMetrics")
	return c.serveWithToken(route{scope: apiv1.ScopeAdmin, serve: func(c *call) error {
		c.Scrape.ServeHTTP(c.w, c.r)
		return nil
	}})
}
