package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/e2b"
)

func envCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "e2b", Short: "Print the variables that point E2B's SDKs at this server", Args: takes(0, 0),
		Example: examples(`eval "$(hutch env e2b)"`),
	}
	domain := command.Flags().String("domain", "", "the domain, with any port, whose subdomains reach the server; by default its own")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		server, err := g.findListeningServer(command)
		if err != nil {
			return err
		}
		address, _ := url.Parse(server.url) // the client has
		variables := [][2]string{
			{"E2B_API_URL", server.url}, {"E2B_SANDBOX_URL", server.url}, {"E2B_VOLUME_API_URL", server.url},
			{"E2B_DOMAIN", cmp.Or(*domain, domainOf(address))}, {"E2B_API_KEY", e2b.KeyOf(server.token)},
		}
		if *asJSON {
			byName := map[string]string{}
			for _, v := range variables {
				byName[v[0]] = v[1]
			}
			return printJSON(byName)
		}
		var lines []string
		for _, v := range variables {
			lines = append(lines, fmt.Sprintf("export %s='%s'", v[0], strings.ReplaceAll(v[1], "'", `'\''`)))
		}
		return printLines(lines...)
	}
	return group("env", "Print the settings of other clients", command)
}

// findListeningServer is for clients that cannot use the data folder's socket.
func (g globals) findListeningServer(command *cobra.Command) (endpoint, error) {
	if g.project != "" {
		return endpoint{}, errors.New("a key is a token, and has that one's project: mint one with `hutch token create`, and set HUTCH_TOKEN")
	} else if g.url == "" {
		data, err := datadir.At(g.data)
		if err != nil {
			return endpoint{}, err
		}
		text, err := os.ReadFile(data.ServerURL())
		if errors.Is(err, os.ErrNotExist) {
			return endpoint{}, errors.New("no server listens on a port: start `hutch serve`, or give --url")
		} else if err != nil {
			return endpoint{}, err
		}
		g.url = strings.NewReplacer("//0.0.0.0:", "//127.0.0.1:", "//[::]:", "//127.0.0.1:").Replace(strings.TrimSpace(string(text)))
	}
	g.url = strings.TrimRight(g.url, "/")
	server, err := g.findServer(command.Context())
	if err != nil {
		return server, err
	}
	api, err := server.client("")
	if err == nil {
		_, err = api.Identity(command.Context())
	}
	return server, err
}

// domainOf turns loopback into localhost, all of whose subdomains lead there too.
func domainOf(server *url.URL) string {
	if ip, _ := netip.ParseAddr(server.Hostname()); !ip.IsLoopback() {
		return server.Host
	} else if server.Port() == "" {
		return "localhost"
	}
	return net.JoinHostPort("localhost", server.Port())
}
