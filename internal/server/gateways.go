package server

import (
	"fmt"
	"os"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/gateway"
)

// webhooksThrough names the server by its machine and its data folder, which no two share at once.
func (o Options) webhooksThrough(gateways *gateway.Host) control.WebhookOptions {
	machine, _ := os.Hostname() // without it, a claim may be let go early, and an event sent twice
	return control.WebhookOptions{Network: gateways, Server: fmt.Sprintf("%q %q", machine, o.Runtimes.Data)}
}
