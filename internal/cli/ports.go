package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return int(port), nil
}

func forwardCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "forward ID [LOCAL:]PORT",
		Short:   "Forward a port on this machine's loopback to a sandbox's, and print its address",
		Long:    "Forward a port on this machine's loopback to a sandbox's, and print its address. A LOCAL of 0 takes any free port.",
		Args:    takes(2, 2),
		Example: examples(`hutch forward $id 9000:8000`),
		RunE: func(command *cobra.Command, args []string) error {
			localText, remoteText, differ := strings.Cut(args[1], ":")
			if !differ {
				remoteText = localText
			}
			local, localErr := parsePort(localText)
			remote, remoteErr := parsePort(remoteText)
			if err := cmp.Or(localErr, remoteErr); err != nil {
				return err
			}
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: local})
			if err != nil {
				return fmt.Errorf("%w: name another local port, as in 0:%d", err, remote)
			}
			defer listener.Close()
			return g.forward(command.Context(), listener, args[0], remote)
		},
	}
}

func (g *globals) forward(ctx context.Context, listener *net.TCPListener, sandbox string, port int) error {
	api, err := g.connect(ctx)
	if err != nil {
		return err
	}
	tunnel, err := waking(ctx, api, sandbox, func() (*client.Tunnel, error) { return api.OpenTunnel(ctx, sandbox, port) })
	if err != nil {
		return err
	}
	defer tunnel.Close(ctx) //nolint:errcheck // its token expires anyway
	ctx, interrupts := listenForSignals(ctx)
	defer interrupts.stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	if err := printLines(listener.Addr().String()); err != nil {
		return err
	}
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		go func() {
			// A connection that breaks is the business of its two ends. One that is refused says why only here.
			if refusal, refused := errors.AsType[*apiv1.Error](tunnel.Carry(ctx, conn)); refused && isNotFound(refusal) {
				interrupts.cancel(refusal)
			} else if refused {
				say("%v", refusal)
			}
		}()
	}
}

func previewCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "preview ID PORT", Short: "Print a URL at which a browser reaches a sandbox's HTTP port", Args: takes(2, 2),
		Example: examples(`hutch preview $id 8000 --expires-in 10m`),
	}
	var expiresIn time.Duration
	command.Flags().Var(duration{&expiresIn}, "expires-in", "how long the URL works; an hour by default")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		port, err := parsePort(args[1])
		if err != nil {
			return err
		}
		api, err := g.connect(ctx)
		if err != nil {
			return err
		}
		session, err := waking(ctx, api, args[0], func() (apiv1.Session, error) {
			return api.OpenPort(ctx, args[0], apiv1.CreatePortSessionRequest{Port: port, ExpiresIn: apiv1.Duration(expiresIn)})
		})
		if err == nil {
			err = printLines(session.Attach.PreviewURL)
		}
		return err
	}
	return command
}
