package uplink

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The routes of a replica's cluster listener. All take POST.
const (
	// JoinPath takes a Joining and answers with an Identity. It alone needs no certificate.
	JoinPath = "/cluster/join"
	// ReplicasPath answers with their addresses.
	ReplicasPath = "/cluster/replicas"
	// LinkPath becomes a Session.
	LinkPath = "/cluster/link"
)

const (
	protocol       = "hutch-uplink/1"
	tokenPrefix    = "hutch_join_"
	maxBodyBytes   = 64 << 10
	connectTimeout = 10 * time.Second
)

// ErrRemoved refuses a node that the cluster no longer has.
var ErrRemoved = errs.New(errs.Forbidden, "the node was removed from the cluster").With("reason", "node_removed")

var pinPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Token is what a machine joins with.
type Token struct {
	// Pin is that of the cluster's authority.
	Pin    string
	Secret []byte
}

func (t Token) String() string {
	return tokenPrefix + t.Pin + "_" + base64.RawURLEncoding.EncodeToString(t.Secret)
}

// ParseToken never repeats the text.
func ParseToken(text string) (t Token, err error) {
	rest, known := strings.CutPrefix(text, tokenPrefix)
	pin, secret, _ := strings.Cut(rest, "_")
	if t.Secret, err = base64.RawURLEncoding.DecodeString(secret); !known || err != nil || !pinPattern.MatchString(pin) || len(t.Secret) == 0 {
		return Token{}, errs.New(errs.Invalid, "that is not a token for joining: `hutch node token` prints one")
	}
	t.Pin = pin
	return t, nil
}

// Joining asks for an identity.
type Joining struct {
	Secret    []byte `json:"secret"`
	Name      string `json:"name"`
	PublicKey []byte `json:"public_key"`
}

// Identity is a node's. The JSON is a stored format, with certificates in PEM.
type Identity struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Authority   string `json:"authority"`
	Certificate string `json:"certificate"`
	// Key never leaves the node.
	Key string `json:"key,omitempty"`
}

// Post makes a request of a replica, on a connection of its own.
func Post(ctx context.Context, address string, config *tls.Config, path string, question, answer any) error {
	conn, response, err := exchange(ctx, address, config, path, question)
	if err != nil {
		return err
	}
	defer conn.Close()
	return json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(answer)
}

// Dial starts a session with a replica.
func Dial(ctx context.Context, address string, config *tls.Config) (*Session, error) {
	conn, _, err := exchange(ctx, address, config, LinkPath, None{}) //nolint:bodyclose // it has none
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	return OfNode(conn)
}

func exchange(ctx context.Context, address string, config *tls.Config, path string, question any) (_ net.Conn, _ *http.Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	body, _ := json.Marshal(question)                                                                             // plain data
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://replica"+path, bytes.NewReader(body)) // all constants
	success := http.StatusOK
	if path == LinkPath {
		success = http.StatusSwitchingProtocols
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", protocol)
	}
	if err := request.Write(conn); err != nil {
		return nil, nil, err
	}
	buffered := bufio.NewReader(conn)
	response, err := http.ReadResponse(buffered, request)
	if err != nil || response.StatusCode == success {
		return bufferedConn{conn, buffered}, response, err
	}
	var refusal reply
	if json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&refusal) != nil || refusal.Failure == nil {
		return nil, nil, fmt.Errorf("%s answers %s", address, response.Status)
	}
	return nil, nil, refusal.err()
}

type bufferedConn struct {
	net.Conn
	buffered *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.buffered.Read(p) }

// Answer serves a request that Post made.
func Answer[Question any](w http.ResponseWriter, r *http.Request, handle func(Question) (any, error)) {
	var q Question
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(connectTimeout)) // a test's writer has none
	if err := json.NewDecoder(io.LimitReader(r.Body, maxBodyBytes)).Decode(&q); err != nil {
		Refuse(w, errs.New(errs.Invalid, "the request is not JSON"))
	} else if answer, err := handle(q); err != nil {
		Refuse(w, err)
	} else {
		_ = json.NewEncoder(w).Encode(answer) // it fails only if the node has left
	}
}

// Refuse keeps the text of an internal fault to itself.
func Refuse(w http.ResponseWriter, err error) {
	refusal := replyFor(err)
	if refusal.Failure.Class == errs.Internal {
		refusal.Failure = errs.New(errs.Internal, "the replica failed inside")
	}
	w.WriteHeader(map[bool]int{true: http.StatusForbidden, false: http.StatusServiceUnavailable}[refusal.Failure.Class.BlamesCaller()])
	_ = json.NewEncoder(w).Encode(refusal) // as in Answer
}

// Accept answers a Dial.
func Accept(w http.ResponseWriter, r *http.Request) (*Session, error) {
	if _, err := io.Copy(io.Discard, io.LimitReader(r.Body, maxBodyBytes)); err != nil {
		return nil, err
	} else if r.Header.Get("Upgrade") != protocol {
		err := errs.New(errs.Invalid, "the replica speaks %s: upgrade the replicas before the nodes", protocol)
		Refuse(w, err)
		return nil, err
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	} else if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return OfReplica(bufferedConn{conn, buffered.Reader})
}
