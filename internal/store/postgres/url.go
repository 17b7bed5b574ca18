package postgres

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// defaultTimeout is how long PostgreSQL may be silent before it counts as down, unless the URL has a connect_timeout.
const defaultTimeout = 5 * time.Second

// IsURL reports whether a text has the scheme of one.
func IsURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// Describe names a URL's database without its password. No error of this package has that either.
func Describe(url string) (string, error) {
	config, err := parse(url)
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + cmp.Or(config.Database, config.User), nil
}

// parse also reads libpq's variables, and the files of passwords and certificates.
func parse(url string) (*pgx.ConnConfig, error) {
	if !IsURL(url) {
		return nil, errs.Field("--database", "must be a URL such as postgres://USER@HOST/DATABASE")
	}
	// A part of such a password would be taken for the host or the database, which errors name.
	_, rest, _ := strings.Cut(url, "://")
	login := rest[:max(0, strings.LastIndexByte(rest, '@'))]
	if strings.ContainsAny(login, "@/?") {
		return nil, errs.Field("--database", "has an @, / or ? before its last @: write those as %%40, %%2F and %%3F")
	}
	config, err := pgx.ParseConfig(url)
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok && !strings.Contains(login, ":") && !strings.Contains(rest, "password") {
		return nil, errs.Field("--database", "%v", failure)
	} else if err != nil {
		return nil, errs.Field("--database", "is not a valid URL: give the password through PGPASSFILE, and this will say why")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, defaultTimeout)
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "hutch")
	return config, nil
}
