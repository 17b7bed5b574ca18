package console

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	// keyLength is half of a secret's random digits.
	keyLength      = 32
	maxSignInBytes = 1024
)

// cookie is named for the port, so that two servers' consoles on one host do not sign each other out.
func (d *Door) cookie(r *http.Request) *http.Cookie {
	cookie := &http.Cookie{Name: "hutch_console", Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode}
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		cookie.Name += "_" + port
	}
	if d.Base.Scheme == "https" {
		// A browser lets no other host, such as a preview, set a cookie with the prefix.
		cookie.Name, cookie.Secure = "__Host-"+cookie.Name, true
	}
	return cookie
}

func (d *Door) secretIn(r *http.Request) (string, error) {
	key := r.Header.Get(keyHeader)
	if r.Method == http.MethodGet {
		key = cmp.Or(key, r.URL.Query().Get(keyParameter))
	}
	cookie, err := r.Cookie(d.cookie(r).Name)
	if err != nil || len(key) != keyLength {
		return "", errs.New(errs.Unauthorized, "this browser is not signed in: `hutch console` prints a link")
	}
	return cookie.Value + key, nil
}

func (d *Door) signIn(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Link string `json:"link"`
	}
	body, err := front.ReadBody(w, r, maxSignInBytes)
	if err != nil {
		return err
	} else if json.Unmarshal(body, &request) != nil {
		return errs.New(errs.Invalid, "the body must be JSON, with the link's secret as link")
	}
	signIn, err := d.Control.SignIn(withOrigin(r, "signIn"), request.Link)
	if err != nil {
		return err
	}
	cookie, cut := d.cookie(r), len(signIn.Secret)-keyLength
	cookie.Value, cookie.MaxAge = signIn.Secret[:cut], int(time.Until(signIn.ExpiresAt).Seconds())
	http.SetCookie(w, cookie)
	reply(w, http.StatusOK, map[string]string{"key": signIn.Secret[cut:], "project": signIn.ProjectID})
	return nil
}

func (d *Door) signOut(w http.ResponseWriter, r *http.Request) error {
	return d.asSignedIn(r, "signOut", func(ctx context.Context) error {
		if err := d.Control.SignOut(ctx); err != nil {
			return err
		}
		cookie := d.cookie(r)
		cookie.MaxAge = -1
		http.SetCookie(w, cookie)
		reply(w, http.StatusOK, apiv1.OK{OK: true})
		return nil
	})
}
