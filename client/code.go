package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// maxCodeEventBytes is an execution's whole output, with every byte escaped.
const maxCodeEventBytes = 100 << 20

// RunCode runs code in a sandbox's interpreter, and collects what it gives. An exception in the code is not an error. If ctx
// ends first, the code is interrupted. A call that may have been lost is not repeated.
func (c *Client) RunCode(ctx context.Context, sandboxID string, r apiv1.RunCodeRequest) (apiv1.Execution, error) {
	return call[apiv1.Execution](ctx, c, codeRequest(sandboxID, r))
}

// StreamCode is RunCode that passes the output to handle as it comes. If handle fails, the code is interrupted.
func (c *Client) StreamCode(ctx context.Context, sandboxID string, r apiv1.RunCodeRequest, handle func(apiv1.CodeEvent) error) (end apiv1.ExecutionEnd, err error) {
	run := codeRequest(sandboxID, r)
	run.accept = serverSentEvents
	var stream *http.Response
	if err := c.repeat(ctx, run, func(in *http.Response) error { stream = in; return nil }); err != nil {
		return end, err
	}
	defer stream.Body.Close()
	lines := bufio.NewScanner(impatientReader{stream.Body, func() { _ = stream.Body.Close() }})
	for lines.Buffer(nil, maxCodeEventBytes); lines.Scan(); {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isData {
			continue
		}
		var event apiv1.CodeEvent
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		switch err := decoder.Decode(&event); {
		case err != nil:
			return end, cmp.Or(context.Cause(ctx), unreadable(err))
		case event.Failure != nil:
			return end, event.Failure
		case event.End != nil:
			(&eventStream{body: stream.Body}).finish()
			return *event.End, nil
		}
		if err := handle(event); err != nil {
			return end, err
		}
	}
	return end, cmp.Or(context.Cause(ctx), fmt.Errorf("the stream ended before the code did: %w", cmp.Or(lines.Err(), io.EOF)))
}

func codeRequest(sandboxID string, r apiv1.RunCodeRequest) request {
	return request{method: http.MethodPost, path: sandboxPath(sandboxID) + "/code", body: r}
}

func contextsPath(sandboxID string) string { return sandboxPath(sandboxID) + "/contexts" }

// CreateCodeContext starts a context, and returns once it can run code.
func (c *Client) CreateCodeContext(ctx context.Context, sandboxID string, r apiv1.CreateCodeContextRequest) (apiv1.CodeContext, error) {
	return call[apiv1.CodeContext](ctx, c, request{method: http.MethodPost, path: contextsPath(sandboxID), body: r})
}

// CodeContexts yields a sandbox's contexts. An error is the last thing that it yields.
func (c *Client) CodeContexts(ctx context.Context, sandboxID string) iter.Seq2[apiv1.CodeContext, error] {
	return all[apiv1.CodeContext](ctx, c, contextsPath(sandboxID))
}

// InterruptCodeContext interrupts the code that runs in a context, if any does. The context keeps its state.
func (c *Client) InterruptCodeContext(ctx context.Context, sandboxID, id string) error {
	return c.changeCodeContext(ctx, http.MethodPost, sandboxID, id, ":interrupt")
}

// RestartCodeContext empties a context.
func (c *Client) RestartCodeContext(ctx context.Context, sandboxID, id string) error {
	return c.changeCodeContext(ctx, http.MethodPost, sandboxID, id, ":restart")
}

// DeleteCodeContext ends a context. A default one is made again when it is next used.
func (c *Client) DeleteCodeContext(ctx context.Context, sandboxID, id string) error {
	return c.changeCodeContext(ctx, http.MethodDelete, sandboxID, id, "")
}

func (c *Client) changeCodeContext(ctx context.Context, method, sandboxID, id, verb string) error {
	_, err := call[apiv1.OK](ctx, c, request{method: method, path: contextsPath(sandboxID) + "/" + segment(id) + verb})
	return err
}
