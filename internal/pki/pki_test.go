package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAuthority() *Authority { return must(ParseAuthority(must(NewAuthority()))) }

func nodeCertificate(a *Authority, id string, lifetime time.Duration) tls.Certificate {
	key, private, _ := NewKey()
	return must(tls.X509KeyPair([]byte(must(a.IssueToNode(id, must(x509.MarshalPKIXPublicKey(key.Public())), lifetime))), []byte(private)))
}

// meet says what the server takes the client for, or which end refused the other.
func meet(client, server *tls.Config) string {
	near, far := net.Pipe()
	// A pipe has no buffer, and an end that refuses writes while the other still does.
	nearer, clientEnd := net.Pipe()
	fromServer, toClient := io.Pipe()
	go func() { _, _ = io.Copy(near, nearer) }()
	go func() { _, _ = io.Copy(toClient, near) }()
	go func() { _, _ = io.Copy(nearer, fromServer) }()
	defer func() { _ = errors.Join(near.Close(), nearer.Close(), fromServer.Close()) }()
	accepted, served := tls.Server(far, server), make(chan error, 1)
	go func() { served <- accepted.Handshake() }()
	if tls.Client(clientEnd, client).Handshake() != nil {
		return "the client refuses"
	} else if <-served != nil {
		return "the server refuses"
	}
	state := accepted.ConnectionState()
	switch id, isNode := NodeOf(&state); {
	case IsReplica(&state):
		return "a replica"
	case isNode:
		return "the node " + id
	default:
		return "a stranger"
	}
}

func TestWhoIsTakenForWhat(t *testing.T) {
	ours, theirs := newAuthority(), newAuthority()
	replica, node := ours.ReplicaTLS(), nodeCertificate(ours, "one", time.Hour)
	serving := func(c tls.Certificate) *tls.Config {
		c.Certificate = [][]byte{c.Certificate[0], ours.root.Leaf.Raw}
		return &tls.Config{Certificates: []tls.Certificate{c}, SessionTicketsDisabled: true}
	}
	namesake := nodeCertificate(ours, replicaName, time.Hour)
	for name, c := range map[string]struct {
		client, server *tls.Config
		want           string
	}{
		"a replica":                        {replica, replica, "a replica"},
		"a node":                           {NodeTLS(ours.PEM(), node), replica, "the node one"},
		"a node with the role's name":      {NodeTLS(ours.PEM(), nodeCertificate(ours, roleReplica, time.Hour)), replica, "the node replica"},
		"a machine that joins":             {JoiningTLS(ours.Pin()), replica, "a stranger"},
		"an expired node":                  {NodeTLS(ours.PEM(), nodeCertificate(ours, "old", -time.Minute)), replica, "the server refuses"},
		"another authority's node":         {NodeTLS(ours.PEM(), nodeCertificate(theirs, "one", time.Hour)), replica, "the server refuses"},
		"another authority's replica":      {NodeTLS(ours.PEM(), node), theirs.ReplicaTLS(), "the client refuses"},
		"a wrong pin":                      {JoiningTLS(theirs.Pin()), replica, "the client refuses"},
		"a node serves a node":             {NodeTLS(ours.PEM(), node), serving(namesake), "the client refuses"},
		"a node serves a replica":          {replica, serving(namesake), "the client refuses"},
		"a node serves one that joins":     {JoiningTLS(ours.Pin()), serving(namesake), "the client refuses"},
		"a stranger shows the pinned root": {JoiningTLS(ours.Pin()), serving(*must(theirs.ofReplica())), "the client refuses"},
	} {
		if got := meet(c.client, c.server); got != c.want {
			t.Errorf("%s: %q, and not %q", name, got, c.want)
		}
	}
	if _, isNode := NodeOf(nil); isNode || IsReplica(nil) || strings.Contains(ours.PEM(), "PRIVATE") {
		t.Error("plain HTTP has a role, or the authority shows its key")
	}
	if _, err := ours.IssueToNode("one", []byte("no key"), time.Hour); !errors.Is(err, errs.Invalid) {
		t.Errorf("a bad key gave %v", err)
	}
}

func TestCertificatesAreRenewedHalfway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAuthority()
		for _, lifetime := range []time.Duration{4 * time.Second, time.Hour, 168 * time.Hour} {
			if left := time.Until(RenewalTime(nodeCertificate(a, "one", lifetime).Leaf)); left != lifetime/2 {
				t.Errorf("one for %s is renewed after %s", lifetime, left)
			}
		}
		first := must(a.ofReplica())
		if time.Sleep(replicaLifetime/2 - time.Second); must(a.ofReplica()) != first {
			t.Error("a replica's was renewed early")
		}
		if time.Sleep(time.Second); must(a.ofReplica()) == first {
			t.Error("a replica's was not renewed")
		}
	})
}
