package secret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// authorityYears is long, since a suspended sandbox's programs go on trusting only the one that they loaded.
	authorityYears = 30
	// clockSlack allows for a guest whose clock is off.
	clockSlack = 24 * time.Hour
)

// Authority signs the certificates that the gateway shows to guests. It is safe for concurrent use.
type Authority struct {
	path string

	mu      sync.Mutex
	root    *tls.Certificate
	leafKey *ecdsa.PrivateKey
}

// NewAuthority returns the one whose certificate and key are that file, in PEM.
func NewAuthority(path string) *Authority { return &Authority{path: path} }

func (a *Authority) load() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.root != nil {
		return nil
	} else if !fsutil.Exists(a.path) {
		if err := a.create(); err != nil {
			return fmt.Errorf("make the gateway's authority: %w", err)
		}
	}
	root, err := tls.LoadX509KeyPair(a.path, a.path)
	if err != nil {
		return fmt.Errorf("read the gateway's authority in %s: %w", a.path, err)
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err == nil {
		a.root = &root
	}
	return err
}

func (a *Authority) create() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "hutch gateway " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().AddDate(authorityYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return fsutil.WriteFile(a.path, append(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)...), 0o600)
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// PEM is the certificate, without its key.
func (a *Authority) PEM() (string, error) {
	if err := a.load(); err != nil {
		return "", err
	}
	return string(encode("CERTIFICATE", a.root.Leaf.Raw)), nil
}

// Issue makes a server's certificate for one name. That takes less time than a handshake, so none is kept.
func (a *Authority) Issue(name string) (tls.Certificate, error) {
	if err := a.load(); err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"hutch gateway"}}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(clockSlack),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	return tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: a.leafKey}, err
}
