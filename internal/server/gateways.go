package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/gateway"
)

// readOperator lets only the data folder's file be missing. A path within the file starts at its folder.
func (o Options) readOperator() (egress.Operator, error) {
	path := cmp.Or(o.NetworkConfig, o.Runtimes.Data.NetworkConfig())
	text, err := os.ReadFile(path)
	if err != nil && (o.NetworkConfig != "" || !errors.Is(err, fs.ErrNotExist)) {
		return egress.Operator{}, err
	}
	operator, err := egress.ParseOperator(text)
	if err != nil {
		return operator, fmt.Errorf("%s: %w", path, err)
	}
	if operator.CAFile != "" && !filepath.IsAbs(operator.CAFile) {
		operator.CAFile = filepath.Join(filepath.Dir(path), operator.CAFile)
	}
	return operator, nil
}

// webhooksThrough names the server by its machine and its data folder, which no two share at once.
func (o Options) webhooksThrough(gateways *gateway.Host) control.WebhookOptions {
	machine, _ := os.Hostname() // without it, a claim may be let go early, and an event sent twice
	return control.WebhookOptions{Network: gateways, Server: fmt.Sprintf("%q %q", machine, o.Runtimes.Data)}
}
