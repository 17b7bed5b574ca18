package client

import (
	"context"
	"errors"
	"iter"
	"net/http"

	"github.com/coder/websocket"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// session holds a token, and gets the next one.
type session struct {
	client *Client
	path   string
	attach apiv1.Attach
}

func sessionPath(sandboxID, id string) string {
	return sandboxPath(sandboxID) + "/sessions/" + segment(id)
}

// Attach is the way into the session, for handing to a client that is to have no other token.
func (s *session) Attach() apiv1.Attach { return s.attach }

func (s *session) take(attach *apiv1.Attach) error {
	if attach == nil {
		return errors.New("the server gave no way to connect to the session")
	}
	s.attach = *attach
	return nil
}

func (s *session) renew(ctx context.Context) error {
	// The key only makes it a call that is repeated.
	renewed, err := call[apiv1.Session](ctx, s.client,
		request{method: http.MethodPost, path: s.path + ":attach", key: newKey(), expected: s.attach.Token != ""})
	if err != nil {
		return err
	}
	return s.take(renewed.Attach)
}

func expired(err error) bool { return hasReason(err, apiv1.ReasonTokenExpired) }

func hasReason(err error, reason string) bool {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	return refused && refusal.Detail("reason") == reason
}

func (c *Client) dial(ctx context.Context, address string, header http.Header) (*websocket.Conn, error) {
	return dialThrough(ctx, c.http, c.resolve(address), header)
}

func dialThrough(ctx context.Context, through *http.Client, address string, header http.Header) (*websocket.Conn, error) {
	conn, in, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: through, HTTPHeader: header}) //nolint:bodyclose // Dial does
	if err != nil && in != nil && in.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusalIn(in)
	} else if err != nil {
		return nil, classify(err)
	}
	return conn, nil
}

// Sessions yields a sandbox's commands and ports, ended ones too. An error is the last thing that it yields.
func (c *Client) Sessions(ctx context.Context, sandboxID string) iter.Seq2[apiv1.Session, error] {
	return all[apiv1.Session](ctx, c, sandboxPath(sandboxID)+"/sessions")
}

// Session describes one.
func (c *Client) Session(ctx context.Context, sandboxID, id string) (apiv1.Session, error) {
	return call[apiv1.Session](ctx, c, request{method: http.MethodGet, path: sessionPath(sandboxID, id)})
}

// Revoke ends a session's token and its connections. A command runs on.
func (c *Client) Revoke(ctx context.Context, sandboxID, id string) error {
	_, err := call[apiv1.Session](ctx, c, request{method: http.MethodDelete, path: sessionPath(sandboxID, id), key: newKey()})
	return err
}
