package api

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// courtesyWait spares most clients a poll, since most operations end sooner.
	courtesyWait = time.Second
	plainWait    = time.Minute // for "Prefer: wait" with no number
	maxWait      = 10 * time.Minute
)

// call is one request.
type call struct {
	*Handler
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context

	requestID  string
	plane      Plane
	parameters map[string]string
	body       []byte
	rawBody    bool
	streamed   bool
}

func (c *call) bearer() string {
	scheme, token, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func (c *call) key() string { return c.r.Header.Get("Idempotency-Key") }

// preferredWait reads RFC 7240's header, and also takes a bare "wait".
func (c *call) preferredWait(otherwise time.Duration) (time.Duration, error) {
	for preference := range strings.SplitSeq(strings.Join(c.r.Header.Values("Prefer"), ","), ",") {
		preference, _, _ = strings.Cut(preference, ";")
		name, value, hasValue := strings.Cut(preference, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "respond-async":
			otherwise = 0
		case "wait":
			seconds, err := strconv.ParseUint(strings.Trim(value, ` "`), 10, 32)
			wait := min(time.Duration(seconds)*time.Second, maxWait)
			if !hasValue {
				wait = plainWait
			} else if err != nil {
				return 0, errs.Field("Prefer", "wait takes a whole number of seconds, as in wait=30")
			}
			c.w.Header().Set("Preference-Applied", "wait="+strconv.Itoa(int(wait.Seconds())))
			return wait, nil
		}
	}
	return otherwise, nil
}
