package cli

import (
	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/server"
)

func serveCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "serve", Short: "Serve the API", Args: takes(0, 0),
		Example: examples(
			`sudo hutch serve`,
			`sudo hutch serve --listen :8443 --tls-cert cert.pem --tls-key key.pem`,
		),
	}
	o := server.Options{Control: control.Options{IdleTimeout: control.DefaultIdleTimeout}, Linger: server.DefaultLinger}
	flags := command.Flags()
	runtimeOptions := addRuntimeFlags(g, flags)
	flags.StringVar(&o.Network.Listen, "listen", "127.0.0.1:8080", "the address of the API")
	flags.StringVar(&o.Network.DataListen, "data-listen", "", "serve streams on this address, and on no other")
	flags.StringVar(&o.Network.DataURL, "data-url", "", "how clients reach --data-listen, if through a proxy")
	flags.StringVar(&o.Network.PreviewListen, "preview-listen", server.DefaultPreviewListen, "the address of previews")
	flags.StringVar(&o.Network.PreviewURL, "preview-url", "", "how browsers reach --preview-listen; each preview is a host below this one")
	flags.StringVar(&o.Network.ConsoleListen, "console-listen", "", "the address of the web console, or off; by default a free port on loopback")
	flags.StringVar(&o.Network.ConsoleURL, "console-url", "", "how browsers reach --console-listen, if by a name")
	asSettings(flags, "console-listen", "console-url")
	flags.StringVar(&o.Network.TLSCert, "tls-cert", "", "a certificate chain, in PEM")
	flags.StringVar(&o.Network.TLSKey, "tls-key", "", "its key, in PEM")
	flags.BoolVar(&o.Network.InsecureHTTP, "insecure-http", false, "allow plain HTTP beyond loopback")
	flags.Var(duration{&o.Control.IdleTimeout}, "default-idle-timeout", "suspend a sandbox that names none after this; 0 is never")
	flags.BoolVar(&o.OnDemand, "on-demand", false, "be the server that the CLI starts")
	flags.Var(duration{&o.Linger}, "linger", "how long the server that the CLI starts stays with nothing to do")
	addSecretsKeySetting(flags, &o.SecretsKey)
	flags.StringVar(&o.AdminTokenFile, "admin-token-file", "", "the `FILE` of the admin token; by default admin-token in the data folder, made if it is missing")
	asSettings(flags, "admin-token-file")
	addClusterSettings(flags, &o.Cluster)
	addDatabaseSetting(flags, &o.Database, "keep the records in PostgreSQL, at postgres://USER@HOST/DATABASE, and not in the data folder")
	memoryOptions := addMemorySettings(flags)
	setObserving := addObservingSettings(flags, &o)
	flags.Uint32Var(&o.Control.RequestsPerSecond, "requests-per-second", control.DefaultRequestsPerSecond,
		"the limit of the admin token, of each session, and of each project whose quota has none")
	o.Control.AuditRetention = audit.DefaultRetention
	flags.Var(duration{&o.Control.AuditRetention}, "audit-retention", "how long the audit record is kept; 0 is for ever")
	asSettings(flags, "requests-per-second", "audit-retention")
	addTemplateSettings(flags, &o.Control.Templates)
	flags.Lookup("on-demand").Hidden = true
	asSettings(flags, "listen", "data-listen", "data-url", "preview-listen", "preview-url", "tls-cert", "tls-key", "insecure-http", "default-idle-timeout", "linger")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if o.Runtimes, err = runtimeOptions(); err != nil {
			return err
		}
		if o.Memory, err = memoryOptions(); err != nil {
			return err
		}
		if err := setObserving(); err != nil {
			return err
		}
		o.Egress = g.file.Network
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		return server.Run(ctx, o)
	}
	return command
}
