package control

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The protocols of a port's session.
const (
	ProtocolHTTP = "http"
	ProtocolTCP  = "tcp"
)

const (
	defaultPortTokenLifetime = time.Hour
	maxPortTokenLifetime     = 7 * 24 * time.Hour
	maxTLSPorts              = 128
)

// PortRequest asks for access to one port of a sandbox. Nothing need listen there yet.
type PortRequest struct {
	Port     int
	Protocol string
	// ExpiresIn is how long the token opens connections. Those that are open go on.
	ExpiresIn time.Duration
}

// CreatePortSession returns a session and its token. key is as for CreateCommand.
func (c *Control) CreatePortSession(ctx context.Context, key, sandbox string, r PortRequest) (store.Command, string, error) {
	r.Protocol, r.ExpiresIn = cmp.Or(r.Protocol, ProtocolHTTP), cmp.Or(r.ExpiresIn, defaultPortTokenLifetime)
	who, err := permit(ctx, apiv1.ScopeExec)
	switch err := firstError(err, checkRange("port", &r.Port, 1, math.MaxUint16)); {
	case err != nil:
		return store.Command{}, "", err
	case r.Protocol != ProtocolHTTP && r.Protocol != ProtocolTCP:
		return store.Command{}, "", errs.Field("protocol", "must be http or tcp")
	case r.ExpiresIn < 0 || r.ExpiresIn > maxPortTokenLifetime:
		return store.Command{}, "", errs.Field("expires_in", "must be 7 days at most")
	}
	session, token, err := c.createSession(ctx, who, "port", key, sandbox, r, r.ExpiresIn, func(store.Sandbox) (store.Command, error) {
		return store.Command{ID: portID.new(), Traits: store.Traits{Port: uint16(r.Port), Protocol: r.Protocol}}, nil
	})
	if err == nil {
		c.record(ctx, sandbox, "port.open", nil, details{"session": session.ID, "port": decimal(r.Port), "protocol": r.Protocol})
	}
	return session, token, err
}

// PortConn is a connection to a sandbox's port, which counts as use until it is closed.
type PortConn struct {
	*guest.Conn
	release func()
}

// Close may be repeated.
func (p *PortConn) Close() error {
	p.release()
	return p.Conn.Close()
}

// DialPort connects to the port of a session that AuthorizeSession gave. The connection ends with ctx, with the session, and
// with the token that made it.
func (c *Control) DialPort(ctx context.Context, session store.Command) (_ *PortConn, err error) {
	if session.Traits.Port == 0 {
		return nil, errs.New(errs.Invalid, "the session is a command's, not a port's")
	}
	ctx, leave, err := c.visitSession(ctx, session)
	if err != nil {
		return nil, err
	}
	ctx, _, letGo := c.hold(ctx, session.ID)
	endUse := c.use(session.SandboxID)
	conn := &PortConn{release: sync.OnceFunc(func() { letGo(); endUse(); leave() })}
	// Read again now that it is held, so that no revocation falls in between.
	if session, err = c.store.Command(ctx, session.ID); err == nil && session.State == store.CommandRevoked {
		err = errRevoked
	}
	if err != nil {
		conn.release()
		return nil, err
	}
	return c.connect(ctx, conn, session.SandboxID, session.Traits.Port, session.ID)
}

// Connect is DialPort without a session.
func (c *Control) Connect(ctx context.Context, sandbox string, port uint16) (*PortConn, error) {
	if _, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox); err != nil {
		return nil, err
	}
	return c.connect(ctx, &PortConn{release: sync.OnceFunc(c.use(sandbox))}, sandbox, port, "")
}

func (c *Control) connect(ctx context.Context, conn *PortConn, sandbox string, port uint16, session string) (*PortConn, error) {
	err := c.persist(ctx, sandbox, wakeOrRefuse, func(agent *guest.Client) (err error) {
		conn.Conn, err = agent.Dial(ctx, port)
		return err
	})
	if c.recordBounded(ctx, sandbox, "port.connect", err, details{"session": session, "port": decimal(port)}); err != nil {
		conn.release()
		return nil, err
	}
	return conn, nil
}

func checkIngress(in store.Ingress) error {
	if !httpguts.ValidHostHeader(strings.ReplaceAll(in.Host, store.PortInHost, "1")) || len(in.Host) > maxNameBytes {
		return errs.Field("ingress.host", "%.64q is not a host, with or without a port", in.Host)
	}
	return checkRange("ingress.tls_ports", new(len(in.TLSPorts)), 0, maxTLSPorts)
}
