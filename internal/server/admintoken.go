package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// tokenPattern lets an operator supply the token, but not a short one.
var tokenPattern = regexp.MustCompile(`^[!-~]{32,512}$`)

// ReadAdminToken returns the token in a data folder.
func ReadAdminToken(data datadir.Dir) (string, error) { return readAdminToken(data.AdminToken()) }

func readAdminToken(file string) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if !tokenPattern.MatchString(token) {
		return "", errs.New(errs.Precondition, "%s does not hold a token of 32 to 512 visible ASCII characters: "+
			"remove it, and the server will make a new one when it starts", file)
	}
	return token, nil
}

// installAdminToken takes the file's word over the database's, so that removing the file replaces the token. A replica, whose folder is
// new each time, leaves the token alone unless it has been given one.
func (o Options) installAdminToken(ctx context.Context, records *store.Store, rules *control.Control) error {
	own := o.Runtimes.Data.AdminToken()
	token, err := readAdminToken(cmp.Or(o.AdminTokenFile, own))
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case o.AdminTokenFile != "" && missing:
		return errs.Field("--admin-token-file", "there is no %s: make it with `openssl rand -hex 32`", o.AdminTokenFile)
	case o.AdminTokenFile != "" && err == nil && o.AdminTokenFile != own:
		err = fsutil.WriteFile(own, []byte(token+"\n"), 0o600) // where local clients look
	case missing:
		if has, err := records.HasAdminToken(ctx); err != nil || has && !o.runsSandboxes() {
			return err
		}
		token = control.NewToken()
		if err = fsutil.WriteFile(own, []byte(token+"\n"), 0o600); err == nil {
			o.Log.Info("wrote a new token", "file", own)
		}
	}
	if err != nil {
		return err
	}
	return rules.SetAdminToken(ctx, token)
}
