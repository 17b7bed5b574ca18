package api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	previewParameter = "hutch_token"
	previewHeader    = "X-Hutch-Token"
	// A browser lets no other host set a cookie with the prefix, and takes it only over TLS.
	previewCookie, securePreviewCookie = "hutch_preview", "__Host-hutch_preview"
)

// Previews serves sandboxes' HTTP ports to browsers. Each session is a host of its own below Base's, and so an origin
// apart from the API's and from every other preview's.
type Previews struct {
	Control *control.Control
	Log     *slog.Logger
	Base    *url.URL
}

// An underscore is not allowed in a host's name.
func (p *Previews) address(sessionID, token string) string {
	host := strings.Replace(sessionID, "_", "-", 1) + "." + p.Base.Host
	return (&url.URL{Scheme: p.Base.Scheme, Host: host, Path: "/", RawQuery: previewParameter + "=" + token}).String()
}

func (p *Previews) cookieName() string {
	if p.Base.Scheme == "https" {
		return securePreviewCookie
	}
	return previewCookie
}

func (p *Previews) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Handler: &Handler{Control: p.Control, Log: p.Log}, w: w, r: r, ctx: r.Context(), requestID: front.RequestID(r), plane: Streams}
	inQuery, otherQuery := cutParameter(r.URL.RawQuery, previewParameter)
	c.from("preview")
	session, token, err := p.authorize(c.ctx, r, inQuery)
	if err != nil {
		c.fail(err)
		return
	}
	r.URL.RawQuery = otherQuery
	if inQuery != "" {
		http.SetCookie(w, &http.Cookie{
			Name: p.cookieName(), Value: token, Path: "/", Expires: session.TokenExpiresAt,
			HttpOnly: true, Secure: p.Base.Scheme == "https", SameSite: http.SameSiteLaxMode,
		})
		// So that the page cannot read the token from its own address.
		if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate" {
			w.Header().Set("Location", p.Base.Scheme+"://"+r.Host+r.URL.RequestURI())
			w.WriteHeader(http.StatusSeeOther)
			return
		}
	}
	c.proxy(session, r.URL.EscapedPath(), p.hideToken, front.ConfineCookies)
}

func (p *Previews) authorize(ctx context.Context, r *http.Request, inQuery string) (session store.Command, token string, err error) {
	label, domain, _ := strings.Cut(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if domain != p.Base.Hostname() {
		return session, "", errs.New(errs.NotFound, "this address serves only previews, each at its session's attach.preview_url")
	}
	token = cmp.Or(inQuery, r.Header.Get(previewHeader))
	if cookie, err := r.Cookie(p.cookieName()); err == nil {
		token = cmp.Or(token, cookie.Value)
	}
	if token == "" {
		return session, "", errs.New(errs.Unauthorized, "open the whole preview URL, with its token, or send that as %s", previewHeader)
	}
	session, err = p.Control.AuthorizeSession(ctx, strings.Replace(label, "-", "_", 1), token)
	if err == nil && session.Traits.Protocol != control.ProtocolHTTP {
		err = errs.New(errs.Invalid, "the session is not of an HTTP port")
	}
	return session, token, err
}

// cutParameter leaves the rest of a query exactly as it was.
func cutParameter(query, name string) (value, rest string) {
	others := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		found, matches := strings.CutPrefix(pair, name+"=")
		if matches {
			value = found
		}
		return matches
	})
	return value, strings.Join(others, "&")
}

func (p *Previews) hideToken(out *http.Request) {
	out.Header.Del(previewHeader)
	others := slices.DeleteFunc(strings.Split(strings.Join(out.Header.Values("Cookie"), "; "), "; "), func(pair string) bool {
		return pair == "" || strings.HasPrefix(pair, p.cookieName()+"=")
	})
	if out.Header.Del("Cookie"); len(others) > 0 {
		out.Header.Set("Cookie", strings.Join(others, "; "))
	}
}
