package e2b

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// These two ports are answered on the host.
const envdPort, interpreterPort = 49983, 49999

const sandboxHeader, portHeader = "E2b-Sandbox-Id", "E2b-Sandbox-Port"

var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([0-9a-f]{32})\.`)

// destination is a sandbox's port, which is 0 if the request has no valid one.
type destination struct {
	sandbox string
	port    uint16
	// ownOrigin says that the host's name has it, rather than the headers.
	ownOrigin bool
}

// destinationOf goes by the host first, so that a guest's page reaches nothing but its own port on its own origin.
func destinationOf(r *http.Request) (to destination, addressed bool) {
	port := cmp.Or(r.Header.Get(portHeader), strconv.Itoa(envdPort))
	to.sandbox = r.Header.Get(sandboxHeader)
	if match := sandboxHost.FindStringSubmatch(strings.ToLower(r.Host)); match != nil {
		port, to.sandbox, to.ownOrigin = match[1], match[2], true
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		to.port = uint16(number)
	}
	return to, to.sandbox != ""
}

func relayToPort(c *call) error {
	kind := control.PublicPass
	if c.r.Header.Get(trafficHeader) != "" {
		kind = control.TrafficPass
	}
	err := c.serveByHeader(kind, trafficHeader, relayAsVisitor)
	if errors.Is(err, errs.Unauthorized) {
		return errs.New(errs.Forbidden, "the sandbox's ports need its traffic token, as %s", trafficHeader)
	}
	return err
}

func relayAsVisitor(c *call) error {
	to, _ := destinationOf(c.r)
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	if err != nil {
		return err
	} else if to.port == 0 {
		return errs.New(errs.Invalid, "the port must be from 1 to 65535")
	}
	opened, err := c.Control.Connect(c.ctx, c.sandbox, to.port)
	if err != nil {
		return err
	}
	defer opened.Close()
	conn := net.Conn(opened)
	if slices.Contains(sandbox.Ingress.TLSPorts, to.port) {
		// The channel is what says who the guest is.
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true, ServerName: "localhost"})
	}
	relay := front.Relay{Port: to.port, EscapedPath: c.r.URL.EscapedPath(), EditResponse: front.Disarm}
	if to.ownOrigin {
		relay.EditResponse = front.ConfineCookies
	}
	relay.EditRequest = func(out *http.Request) {
		out.Host = cmp.Or(strings.ReplaceAll(sandbox.Ingress.Host, store.PortInHost, strconv.Itoa(int(to.port))), c.r.Host)
		if out.Header.Del(trafficHeader); !to.ownOrigin {
			out.Header.Del("Cookie") // they are the API's
		}
	}
	relay.Fail = func(err error) { c.fail(withStatus(http.StatusBadGateway, err)) }
	relay.Serve(c.w, c.r, conn)
	return nil
}
