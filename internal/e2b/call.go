package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	maxBodyBytes = 32 << 20
	maxPageItems = 100
)

// call is one request.
type call struct {
	*Door
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context

	requestID string
	// sandbox is the native ID of the one that the request names, if any.
	sandbox string
	// inSandbox says that the client takes the server for a part of that one.
	inSandbox bool
	// isUnary says that its errors are those of the Connect protocol.
	isUnary bool
	// begun says that it is too late for another reply.
	begun bool
}

func (d *Door) answer(w http.ResponseWriter, r *http.Request, route route, inSandbox bool) {
	c := &call{Door: d, w: w, r: r, requestID: front.RequestID(r), inSandbox: inSandbox}
	if id := r.PathValue("sandbox"); id != "" {
		c.sandbox = nativeID(sandboxPrefix, id)
	} else if to, addressed := destinationOf(r); addressed {
		c.sandbox = nativeID(sandboxPrefix, to.sandbox)
	}
	if front.SetDoor(r, "e2b"); route.pattern != "/" {
		front.SetOperation(r, route.pattern)
	}
	c.ctx = front.WithOrigin(r, control.Origin{Call: "e2b " + route.pattern, RequestID: c.requestID, SandboxID: c.sandbox})
	w.Header().Set("X-Request-Id", c.requestID)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := route.serve(c); err != nil {
		c.fail(err)
	}
}

func (c *call) token() string { return tokenOf(strings.TrimSpace(c.r.Header.Get(keyHeader))) }

// encoding is that of the body, or empty for none.
func (c *call) encoding() string {
	return strings.TrimPrefix(c.r.Header.Get("Content-Encoding"), "identity")
}

// decode reads the body into request. A missing body is {}.
func (c *call) decode(request any) error {
	body, err := front.ReadBody(c.w, c.r, maxBodyBytes)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return decodeJSON(body, request)
}

// decodeJSON refuses an unknown key, which asks for something that would not be done.
func decodeJSON(body []byte, into any) error {
	if err := front.CheckUnicode(body); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return errs.Field(mismatch.Field, "cannot be the %.80s that it is", mismatch.Value)
	} else if err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return errs.New(errs.Invalid, "the body is not valid JSON: it goes on after its first value")
	} else if err == nil {
		return nil
	} else if key, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return errs.New(errs.Invalid, "hutch does not support %.80s", key)
	}
	return errs.New(errs.Invalid, "the body is not valid JSON: %.200v", err)
}

// reply sends no body for nil. It returns nil, for a handler to end with.
func (c *call) reply(status int, body any) error {
	c.begun = true
	c.w.Header().Set("Cache-Control", "no-store")
	if body == nil {
		c.w.WriteHeader(status)
		return nil
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	if err := json.NewEncoder(front.Download{To: c.w}).Encode(body); err != nil && !errors.Is(err, front.ErrClientGone) {
		c.Log.Warn("cannot send a reply", "request", c.requestID, "error", err)
	}
	return nil
}

// pageAsked returns the query's limit and cursor.
func (c *call) pageAsked() (limit int, cursor string, err error) {
	query := c.r.URL.Query()
	if limit = maxPageItems; query.Has("limit") {
		if limit, err = strconv.Atoi(query.Get("limit")); err != nil || limit < 1 || limit > maxPageItems {
			return 0, "", errs.Field("limit", "must be from 1 to %d", maxPageItems)
		}
	}
	return limit, query.Get("nextToken"), nil
}

// replyPage presents each item, and gives the last one's cursor if there are more.
func replyPage[Item, Shown any](c *call, page []Item, more bool, cursor func(Item) string, present func(Item) Shown) error {
	shown := []Shown{}
	for _, item := range page {
		shown = append(shown, present(item))
	}
	if more {
		c.w.Header().Set("X-Next-Token", cursor(page[len(page)-1]))
	}
	return c.reply(http.StatusOK, shown)
}

// complete waits for the operation that a call to control has given, and returns its failure.
func (c *call) complete(op store.Operation, err error) (store.Operation, error) {
	if err != nil {
		return op, err
	}
	if op, err = c.Control.Await(c.ctx, op); err != nil {
		// The operation goes on, so this must be no status after which the SDKs ask again.
		return op, withStatus(http.StatusInternalServerError, err)
	} else if op.Outcome.Failure != nil {
		return op, op.Outcome.Failure
	}
	return op, nil
}
