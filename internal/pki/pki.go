// Package pki makes and checks the certificates by which a cluster's replicas and nodes know each other.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// replicaName stands in every replica's certificate, so that none depends on its address.
	replicaName           = "replica.hutch.invalid"
	roleReplica, roleNode = "replica", "node"

	authorityYears  = 30
	replicaLifetime = 24 * time.Hour
	// clockSlack dates a certificate back, for a machine whose clock is behind.
	clockSlack = time.Hour
)

// Authority is a cluster's. It is safe for concurrent use.
type Authority struct {
	root tls.Certificate
	pool *x509.CertPool

	mu  sync.Mutex
	own *tls.Certificate
}

// NewAuthority returns a certificate and its key, in PEM.
func NewAuthority() (string, error) {
	key, private, err := NewKey()
	if err != nil {
		return "", err
	}
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "hutch cluster"}, NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().AddDate(authorityYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	return certificatePEM(der) + private, err
}

// ParseAuthority takes what NewAuthority gave.
func ParseAuthority(text string) (*Authority, error) {
	root, err := tls.X509KeyPair([]byte(text), []byte(text))
	if err != nil {
		return nil, err
	}
	a := &Authority{root: root, pool: x509.NewCertPool()}
	a.pool.AddCert(root.Leaf)
	return a, nil
}

// NewKey returns one, also in PEM.
func NewKey() (*ecdsa.PrivateKey, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}

func certificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// PEM is the authority's certificate, without its key.
func (a *Authority) PEM() string { return certificatePEM(a.root.Leaf.Raw) }

// Pin is how a machine that has yet to join knows the authority.
func (a *Authority) Pin() string { return pinOf(a.root.Leaf) }

func pinOf(root *x509.Certificate) string { return fmt.Sprintf("%x", sha256.Sum256(root.Raw)) }

// IssueToNode returns a certificate in PEM for a public key in PKIX. It is of no use to a server.
func (a *Authority) IssueToNode(id string, publicKey []byte, lifetime time.Duration) (string, error) {
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return "", errs.Field("public_key", "%w", err)
	}
	der, err := a.issue(&x509.Certificate{Subject: pkix.Name{CommonName: id, OrganizationalUnit: []string{roleNode}}}, key, lifetime)
	return certificatePEM(der), err
}

func (a *Authority) issue(c *x509.Certificate, publicKey any, lifetime time.Duration) ([]byte, error) {
	c.NotBefore, c.NotAfter = time.Now().Add(-clockSlack), time.Now().Add(lifetime)
	c.KeyUsage, c.ExtKeyUsage = x509.KeyUsageDigitalSignature, append(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	return x509.CreateCertificate(rand.Reader, c, a.root.Leaf, publicKey, a.root.PrivateKey)
}

// RenewalTime is halfway through a certificate's life.
func RenewalTime(c *x509.Certificate) time.Time {
	return c.NotAfter.Add(-c.NotAfter.Sub(c.NotBefore.Add(clockSlack)) / 2)
}

func (a *Authority) ofReplica() (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.own != nil && time.Now().Before(RenewalTime(a.own.Leaf)) {
		return a.own, nil
	}
	key, _, err := NewKey()
	if err != nil {
		return nil, err
	}
	der, err := a.issue(&x509.Certificate{
		Subject: pkix.Name{OrganizationalUnit: []string{roleReplica}}, DNSNames: []string{replicaName}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, key.Public(), replicaLifetime)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	a.own = &tls.Certificate{Certificate: [][]byte{der, a.root.Leaf.Raw}, PrivateKey: key, Leaf: leaf}
	return a.own, nil
}

// ReplicaTLS is for both listening and dialling. A client may show no certificate, as one that is joining has none.
func (a *Authority) ReplicaTLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: a.pool, ServerName: replicaName, ClientCAs: a.pool, ClientAuth: tls.VerifyClientCertIfGiven,
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return a.ofReplica() },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return a.ofReplica() },
	}
}

// NodeTLS is for dialling replicas. The authority is in PEM.
func NodeTLS(authority string, own tls.Certificate) *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(authority))
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: pool, ServerName: replicaName, Certificates: []tls.Certificate{own}}
}

// JoiningTLS accepts only a replica of the authority with that pin.
func JoiningTLS(pin string) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		pool, root := x509.NewCertPool(), state.PeerCertificates[len(state.PeerCertificates)-1]
		if pinOf(root) != pin {
			return errs.New(errs.Unauthorized, "the server is not of the cluster that made the token")
		}
		pool.AddCert(root)
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: pool, DNSName: replicaName})
		return err
	}}
}

func peerIn(role string, state *tls.ConnectionState) (name string, is bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return "", false
	}
	subject := state.VerifiedChains[0][0].Subject
	return subject.CommonName, slices.Equal(subject.OrganizationalUnit, []string{role})
}

// NodeOf returns the ID of the node that is a connection's client, if one is.
func NodeOf(state *tls.ConnectionState) (id string, is bool) { return peerIn(roleNode, state) }

// IsReplica reports whether a connection's client is one.
func IsReplica(state *tls.ConnectionState) bool {
	_, is := peerIn(roleReplica, state)
	return is
}
