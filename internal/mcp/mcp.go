// Package mcp gives a model one sandbox, as tools of the Model Context Protocol.
//
// The tools are a client of the native API, whether they run in `hutch mcp` or behind the server's Door, so they hold no rules.
// What kind of sandbox a session gets is settled before the model has a say.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	maxCallsAtOnce = 16
	// progressEvery is well within the minute after which most clients give a call up.
	progressEvery = 10 * time.Second
)

var schemas = sdk.NewSchemaCache()

// Serve is one session over a pair of streams, until in or ctx ends. It then deletes the session's sandbox. A request with neither
// a template nor a snapshot gets the code interpreter if the server has that.
func Serve(ctx context.Context, api *client.Client, request apiv1.CreateSandboxRequest, in io.ReadCloser, out io.WriteCloser, log *slog.Logger) error {
	w := newWorkspace(ctx, api, request, log)
	defer w.close()
	return newServer(w, nil).Run(ctx, &sdk.IOTransport{Reader: in, Writer: out})
}

func newServer(w *workspace, sessionID func() string) *sdk.Server {
	about := &sdk.Implementation{Name: "hutch", Version: "unknown"}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		about.Version = build.Main.Version
	}
	server := sdk.NewServer(about, &sdk.ServerOptions{
		Instructions: "These tools share one Linux sandbox, which is apart from the user's machine and its files. It is made at the " +
			"first call, and deleted with all that is in it when this connection ends. " + describePolicy(w.request.NetworkPolicy),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
		SchemaCache:  schemas, GetSessionID: sessionID,
	})
	for _, add := range tools {
		add(server, w)
	}
	return server
}

// reply is a tool's result. failed is for a command or code that ran, and did not succeed.
type reply struct {
	text   string
	images []*sdk.ImageContent
	failed bool
}

func say(format string, args ...any) reply { return reply{text: fmt.Sprintf(format, args...)} }

// note adds a line of hutch's own.
func (r *reply) note(format string, args ...any) {
	if r.text != "" && !strings.HasSuffix(r.text, "\n") {
		r.text += "\n"
	}
	r.text += "[" + fmt.Sprintf(format, args...) + "]"
}

func (r reply) result() *sdk.CallToolResult {
	result := &sdk.CallToolResult{IsError: r.failed, Content: []sdk.Content{&sdk.TextContent{Text: strings.ToValidUTF8(r.text, "\uFFFD")}}}
	for _, image := range r.images {
		result.Content = append(result.Content, image)
	}
	return result
}

// tool makes every failure a result, since a client need not show the model an error of the protocol.
func tool[Arguments any](
	name string, hints sdk.ToolAnnotations, run func(context.Context, sandbox, Arguments) (reply, error), description string,
) func(*sdk.Server, *workspace) {
	return func(server *sdk.Server, w *workspace) {
		handle := func(ctx context.Context, call *sdk.CallToolRequest, arguments Arguments) (*sdk.CallToolResult, any, error) {
			if !w.calls.TryAcquire(1) {
				return nil, nil, fmt.Errorf("%d calls are under way, which is the limit: wait for one to end", maxCallsAtOnce)
			}
			defer w.calls.Release(1)
			defer reportProgress(ctx, call)()
			if call.Extra != nil {
				ctx = withCause(ctx, call.Extra.Header)
			}
			answer, err := w.use(ctx, func(ctx context.Context, s sandbox) (reply, error) { return run(ctx, s, arguments) })
			if err != nil {
				answer.failed = true
				answer.note("%s failed: %s", name, explain(err))
			}
			return answer.result(), nil, nil
		}
		sdk.AddTool(server, &sdk.Tool{Name: name, Description: description, Annotations: &hints}, handle)
	}
}

// reportProgress tells a client that has asked how many seconds a call has taken, until stop.
func reportProgress(ctx context.Context, call *sdk.CallToolRequest) (stop func()) {
	token, began := call.Params.GetProgressToken(), time.Now()
	if token == nil {
		return func() {}
	}
	return every(ctx, progressEvery, func(ctx context.Context) {
		// A client that cannot be reached gets no result either.
		_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: time.Since(began).Seconds()})
	})
}

// every repeats do until ctx ends, or until stop, which waits for it.
func every(ctx context.Context, period time.Duration, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(period):
				do(ctx)
			}
		}
	}()
	return func() { cancel(); <-done }
}

// refusal is empty if err is not the server's.
func refusal(err error) *apiv1.Error {
	if refused, ok := errors.AsType[*apiv1.Error](err); ok {
		return refused
	}
	return &apiv1.Error{}
}
