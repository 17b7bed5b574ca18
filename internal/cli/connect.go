package cli

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/server"
)

// connect returns a client of the server at --url, or else of the data folder's, which it starts if none runs.
func (g *globals) connect(ctx context.Context) (*client.Client, error) {
	server, err := g.findServer(ctx)
	if err != nil {
		return nil, err
	}
	return server.client(g.project)
}

// endpoint is the way to a server.
type endpoint struct {
	url, token string
	through    *http.Client
}

func (e endpoint) client(project string) (*client.Client, error) {
	api, err := client.New(e.url, e.token, client.WithHTTPClient(e.through))
	if err != nil {
		return nil, err
	} else if e.token == "" {
		return nil, errors.New("set HUTCH_TOKEN: the first token is in admin-token, in the server's data folder")
	}
	return api.In(project), nil
}

func (g *globals) findServer(ctx context.Context) (endpoint, error) {
	data, err := datadir.At(g.data)
	if err != nil {
		return endpoint{}, err
	}
	token := os.Getenv("HUTCH_TOKEN")
	if g.url != "" {
		if parsed, err := url.Parse(g.url); token == "" && err == nil && front.IsLoopback(parsed.Hostname()) {
			token, _ = server.ReadAdminToken(data) // without one, the client says what to do
		}
		return endpoint{g.url, strings.TrimSpace(token), client.NewHTTPClient(nil)}, nil
	}
	if err := g.ensureServer(ctx, data); err != nil {
		return endpoint{}, err
	}
	token, err = server.ReadAdminToken(data)
	return endpoint{"http://local", token, client.NewHTTPClient(func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := fsutil.DialUnix(ctx, data.Socket())
		// The server has exited, or died, since the last call.
		if err != nil && g.ensureServer(ctx, data) == nil {
			return fsutil.DialUnix(ctx, data.Socket())
		}
		return conn, err
	})}, err
}
