package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// tokenPattern lets an operator supply the token, but not a short one.
var tokenPattern = regexp.MustCompile(`^[!-~]{32,512}$`)

// ReadAdminToken returns the token in a data folder.
func ReadAdminToken(data datadir.Dir) (string, error) {
	text, err := os.ReadFile(data.AdminToken())
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if !tokenPattern.MatchString(token) {
		return "", errs.New(errs.Precondition, "%s does not hold a token of 32 to 512 visible ASCII characters: "+
			"remove it, and the server will make a new one when it starts", data.AdminToken())
	}
	return token, nil
}

// installAdminToken takes the file's word over the database's, so that removing the file replaces the token.
func installAdminToken(ctx context.Context, data datadir.Dir, rules *control.Control, log *slog.Logger) error {
	token, err := ReadAdminToken(data)
	if errors.Is(err, fs.ErrNotExist) {
		token = control.NewToken()
		if err = fsutil.WriteFile(data.AdminToken(), []byte(token+"\n"), 0o600); err == nil {
			log.Info("wrote a new token", "file", data.AdminToken())
		}
	}
	if err != nil {
		return err
	}
	return rules.SetAdminToken(ctx, token)
}
