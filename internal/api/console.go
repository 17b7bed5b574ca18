package api

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

var consoleRoutes = []route{
	manage(http.MethodPost, "/console-links", "createConsoleLink", "Get a link that signs one browser in to the web console, as this token.",
		apiv1.ScopeSelf, 0, http.StatusCreated, createConsoleLink),
}

func createConsoleLink(c *call, _ none) (apiv1.ConsoleLink, error) {
	if c.ConsoleURL == "" {
		return apiv1.ConsoleLink{}, errs.New(errs.Precondition, "this server has no console: start it without `--console-listen off`")
	}
	link, expiresAt, err := c.Control.ConsoleLink(c.ctx)
	// A browser sends no fragment, so the secret is in no log, and a program that previews links does not spend it.
	return apiv1.ConsoleLink{URL: c.ConsoleURL + "/#/sign-in/" + link, ExpiresAt: expiresAt}, err
}
