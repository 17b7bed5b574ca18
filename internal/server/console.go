package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/api"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const consoleOff = "off"

// onDemand listens nowhere that the operator has named: that is left to the server that the operator starts.
func (n Network) onDemand() Network {
	own := Network{PreviewListen: DefaultPreviewListen}
	if n.ConsoleListen == consoleOff {
		own.ConsoleListen = consoleOff
	}
	return own
}

// listenForConsole gives the console an origin of its own, since the API's also relays to guests' ports.
func (n Network) listenForConsole(data datadir.Dir) (console *endpoint, err error) {
	base, err := url.Parse(strings.ToLower(strings.TrimRight(n.ConsoleURL, "/")))
	if n.ConsoleURL != "" && (err != nil || base.Hostname() == "" || base.String() != base.Scheme+"://"+base.Host || base.Scheme != "http" && base.Scheme != "https") {
		return nil, errs.Field("--console-url", "%q is not an address with no path, such as https://console.example.com", n.ConsoleURL)
	} else if n.ConsoleURL != "" && n.ConsoleListen == "" {
		return nil, errs.Field("--console-url", "needs --console-listen")
	}
	var config *tls.Config
	if n.ConsoleListen == "" {
		console, err = n.listenWhereItWas(data)
	} else if config, err = n.loadTLS(); err == nil {
		console, err = n.listenAt("--console-listen", n.ConsoleListen, config)
	}
	if err != nil {
		return nil, err
	}
	if n.ConsoleURL == "" {
		base, _ = url.Parse(console.address) // made by listenAt
	}
	if n.ConsoleURL == "" && console.listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		err = errs.Field("--console-url", "must say by which name browsers reach %s", n.ConsoleListen)
	} else if config != nil && base.Scheme != "https" {
		err = errs.Field("--console-url", "must be https, since there is a --tls-cert")
	}
	if err != nil {
		_ = console.listener.Close() // nobody has used it
		return nil, err
	}
	console.planes, console.consoleBase, console.door, console.purpose = api.Management|api.Streams, base, doorConsole, "the console"
	return console, nil
}

// listenWhereItWas prefers the last server's port, so that an open page or a tunnel outlasts a restart.
func (n Network) listenWhereItWas(data datadir.Dir) (*endpoint, error) {
	last, _ := os.ReadFile(data.ConsolePort()) // there is none at first
	if console, err := n.listenAt("--console-listen", "127.0.0.1:"+cmp.Or(strings.TrimSpace(string(last)), "none"), nil); err == nil {
		return console, nil
	}
	console, err := n.listenAt("--console-listen", "127.0.0.1:0", nil)
	if err == nil {
		// A full disk must not keep the server from starting.
		_ = fsutil.WriteFile(data.ConsolePort(), fmt.Appendln(nil, console.listener.Addr().(*net.TCPAddr).Port), 0o644)
	}
	return console, err
}
