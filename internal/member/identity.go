package member

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/pki"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const joinPause = time.Second

type credentials struct {
	uplink.Identity
	certificate tls.Certificate
}

func readCredentials(data datadir.Dir) (*credentials, error) {
	c := &credentials{}
	err := fsutil.ReadJSON(data.NodeIdentity(), &c.Identity)
	if err == nil {
		c.certificate, err = tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", data.NodeIdentity(), err)
	}
	return c, nil
}

func (c *credentials) config() *tls.Config { return pki.NodeTLS(c.Authority, c.certificate) }

// Enrol gives a data folder a new key, and stores the identity that issue returns for it. issue gets the node's ID, if it has one.
func Enrol(data datadir.Dir, issue func(id string, publicKey []byte) (uplink.Identity, error)) (id string, _ error) {
	var old uplink.Identity
	if err := fsutil.ReadJSON(data.NodeIdentity(), &old); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	key, private, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return "", err
	}
	identity, err := issue(old.ID, public)
	if err != nil {
		return "", err
	}
	identity.Key = private
	return identity.ID, fsutil.WriteJSON(data.NodeIdentity(), identity)
}

// Invitation is what a machine needs to join.
type Invitation struct {
	Seeds []string
	Name  string
	// TokenFile is read for each try, in place of Token.
	Token, TokenFile string
}

// Join returns once the data folder has an identity that has not expired. It waits for a replica, and for a file with a good token.
func Join(ctx context.Context, data datadir.Dir, in Invitation, log *slog.Logger) error {
	own, err := readCredentials(data)
	switch {
	case err == nil && time.Now().Before(own.certificate.Leaf.NotAfter):
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && holdsAny(data.Sandboxes()):
		return errs.New(errs.Precondition, "the node was away until its certificate expired, and the cluster has given up on it: empty %s, and join again", data)
	case err != nil && slices.ContainsFunc([]string{data.Sandboxes(), data.Snapshots(), data.Volumes()}, holdsAny):
		return errs.New(errs.Precondition, "%s has sandboxes, snapshots or volumes of its own, which a node would remove: run `hutch migrate --blobs`, or give another --data", data)
	case in.Token == "" && in.TokenFile == "":
		return errs.New(errs.Invalid, "this machine has yet to join: give it a token of `hutch node token`, in HUTCH_JOIN_TOKEN or by --join-token-file")
	}
	for try, logged := 0, ""; ; try++ {
		err := in.try(ctx, data, in.Seeds[try%len(in.Seeds)])
		if err == nil || in.TokenFile == "" && errs.From(err).Class.BlamesCaller() {
			return err
		} else if err.Error() != logged {
			logged = err.Error()
			log.Warn("cannot join the cluster, and will try again", "error", err)
		}
		if !sleep(ctx, joinPause) {
			return context.Cause(ctx)
		}
	}
}

func holdsAny(folder string) bool {
	entries, _ := os.ReadDir(folder) // one that is missing is empty
	return len(entries) > 0
}

func (in Invitation) try(ctx context.Context, data datadir.Dir, address string) error {
	if in.TokenFile != "" {
		text, err := os.ReadFile(in.TokenFile)
		if in.Token = string(text); err != nil {
			return err
		}
	}
	token, err := uplink.ParseToken(strings.TrimSpace(in.Token))
	if err != nil {
		return err
	}
	_, err = Enrol(data, func(_ string, publicKey []byte) (identity uplink.Identity, err error) {
		err = uplink.Post(ctx, address, pki.JoiningTLS(token.Pin), uplink.JoinPath, uplink.Joining{Secret: token.Secret, Name: in.Name, PublicKey: publicKey}, &identity)
		return identity, err
	})
	return err
}

// keepCertificate also stores a name that has changed. Sessions outlast the certificate that they began with.
func (m *Member) keepCertificate() {
	for own := m.identity.Load(); ; own = m.identity.Load() {
		wait := max(retryPause, min(time.Until(pki.RenewalTime(own.certificate.Leaf)), time.Minute)) // which heeds the wall clock
		if !sleep(m.life, wait) {
			return
		} else if time.Now().Before(pki.RenewalTime(own.certificate.Leaf)) && own.Name == m.Description.Name {
			continue
		}
		_, err := Enrol(m.Data, func(_ string, publicKey []byte) (renewed uplink.Identity, err error) {
			renewed = own.Identity
			renewed.Name = m.Description.Name
			renewed.Certificate, err = ask(m.life, m, uplink.Renew, publicKey)
			return renewed, err
		})
		if err == nil {
			own, err = readCredentials(m.Data)
		}
		if err == nil {
			m.identity.Store(own)
		} else if !errors.Is(err, errNoReplica) && m.life.Err() == nil {
			m.Log.Warn("cannot renew the node's certificate, and will try again", "error", err)
		}
	}
}
