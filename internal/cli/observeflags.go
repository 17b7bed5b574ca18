package cli

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/server"
)

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// addObservingSettings returns what puts them into o, after the runtimes' options.
func addObservingSettings(flags *pflag.FlagSet, o *server.Options) func() error {
	makeLog := addLogSettings(flags)
	flags.StringVar(&o.Network.MetricsListen, "metrics-listen", "", "also serve /metrics on this address, in plain HTTP and with no token")
	flags.StringVar(&o.Tracing.Endpoint, "trace-endpoint", "", "send traces to this OpenTelemetry collector, by OTLP over HTTP")
	var headers pairs
	flags.Var(&headers, "trace-header", "a header for the collector, such as its credential")
	flags.Float64Var(&o.Tracing.Sample, "trace-sample", 1, "the share of requests to trace, of those that bring no traceparent")
	asSettings(flags, "metrics-listen", "trace-endpoint", "trace-header", "trace-sample")
	return func() (err error) {
		o.Log, err = makeLog()
		o.Runtimes.Log, o.Tracing.Headers = o.Log, headers.values
		return err
	}
}

func addLogSettings(flags *pflag.FlagSet) func() (*slog.Logger, error) {
	format := flags.String("log-format", "text", "text or json")
	level := flags.String("log-level", "info", "debug, info, warn or error")
	asSettings(flags, "log-format", "log-level")
	return func() (*slog.Logger, error) { return newLog(stderrLog(), *format, *level) }
}

func newLog(to io.Writer, format, levelName string) (*slog.Logger, error) {
	level, known := logLevels[levelName]
	switch {
	case !known:
		return nil, fmt.Errorf("--log-level: %q is not debug, info, warn or error", levelName)
	case format == "text":
		return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: level})), nil
	case format == "json":
		return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{Level: level, ReplaceAttr: inSeconds})), nil
	default:
		return nil, fmt.Errorf("--log-format: %q is not text or json", format)
	}
}

func inSeconds(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.Float64(a.Key, a.Value.Duration().Seconds())
	}
	return a
}
