package cli

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/member"
	"github.com/hutch-sandbox/hutch/internal/server"
)

// joinTokenVariable has no flag, which other users could read.
const joinTokenVariable = "HUTCH_JOIN_TOKEN"

// runsAsNode makes the bare command the program of a cluster's node.
func runsAsNode(g *globals, command *cobra.Command) *cobra.Command {
	command.Short = "Run as a cluster's node, or manage the nodes"
	command.Example = examples(`sudo hutch node --join replica.example.com:7443 --join-token-file /etc/hutch/join-token`, `hutch node ls`)
	var o server.NodeOptions
	var labels pairs
	flags := command.Flags()
	flags.StringSliceVar(&o.Seeds, "join", nil, "the `HOST:PORT` of any replica's --cluster-listen")
	flags.StringVar(&o.TokenFile, "join-token-file", "", "a `FILE` with a token for joining, in place of "+joinTokenVariable)
	flags.StringVar(&o.Name, "node-name", "", "the node's name; by default the host's")
	flags.Var(&labels, "node-label", "a label that a create's --node-selector can ask for")
	flags.Var(duration{&o.DrainOnStop}, "drain-on-stop", "when told to stop, first wait this long for the sandboxes to move; 0 leaves them")
	flags.StringVar(&o.HealthListen, "health-listen", "", "serve /healthz and /readyz on this address")
	asSettings(flags, "join", "join-token-file", "node-name", "node-label", "drain-on-stop", "health-listen")
	addTemplateCacheSetting(flags, &o.TemplateCacheMiB)
	addBlobsCacheSetting(flags, &o.CacheMiB)
	runtimeOptions, memoryOptions, makeLog := addRuntimeFlags(g, flags), addMemorySettings(flags), addLogSettings(flags)

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if o.Runtimes, err = runtimeOptions(); err != nil {
			return err
		} else if o.Memory, err = memoryOptions(); err != nil {
			return err
		} else if o.Log, err = makeLog(); err != nil {
			return err
		}
		o.Token, o.Labels, o.Egress, o.Runtimes.Log = os.Getenv(joinTokenVariable), labels.values, g.file.Network, o.Log
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		return server.RunNode(ctx, o)
	}
	return command
}

func addBlobsCacheSetting(flags *pflag.FlagSet, mib *uint32) {
	flags.Uint32Var(mib, "blobs-cache-mib", member.DefaultCacheMiB, "the disk space for a node's copies of layers and snapshots")
	asSettings(flags, "blobs-cache-mib")
}

func addBlobsSettings(flags *pflag.FlagSet, o *server.Blobs) {
	flags.StringVar(&o.URL, "blobs", "", "keep templates, snapshots and sandboxes at rest in a bucket, at the `URL` s3://BUCKET/PREFIX?endpoint=URL")
	flags.StringVar(&o.CredentialsFile, "blobs-credentials", "", "a `FILE` with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in place of those variables")
	flags.StringVar(&o.KeyFile, "blobs-key", "", "the `FILE` of a key that encrypts all in the bucket")
	asSettings(flags, "blobs", "blobs-credentials", "blobs-key")
}

func addClusterSettings(flags *pflag.FlagSet, o *server.Cluster) {
	addBlobsSettings(flags, &o.Blobs)
	addBlobsCacheSetting(flags, &o.CacheMiB)
	o.NodeTimeout, o.CertificateLifetime = fleet.DefaultNodeTimeout, fleet.DefaultCertificateLifetime
	flags.StringVar(&o.Listen, "cluster-listen", "", "be a cluster's replica, which runs no sandbox, and answer nodes and other replicas on this address")
	flags.StringVar(&o.Address, "cluster-address", "", "the `HOST:PORT` at which they reach --cluster-listen, if that is not it")
	flags.Var(duration{&o.NodeTimeout}, "node-timeout", "how long a node may be silent before it is lost")
	flags.Var(duration{&o.CertificateLifetime}, "node-certificate-lifetime", "how long a node's certificate lasts; it is renewed halfway")
	asSettings(flags, "cluster-listen", "cluster-address", "node-timeout", "node-certificate-lifetime")
}
