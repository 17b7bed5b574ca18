package firecracker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	// callTimeout allows for a snapshot of the largest guest on a slow disk.
	callTimeout    = 10 * time.Minute
	socketInterval = 500 * time.Microsecond
	maxReplyBytes  = 1 << 20
)

type object = map[string]any

// start returns once Firecracker listens. It cannot be handed a socket, and gives no sign that it has made one.
func start(ctx context.Context, vm *microvm.VM, reads ...string) error {
	if err := vm.Start(microvm.Launch{
		Args: []string{"--api-sock", microvm.ControlSocket, "--level", "Error"}, Reads: reads, Saves: []string{savedMemory}, Unaided: true,
	}); err != nil {
		return err
	}
	for wait := socketInterval; ; wait += wait / 4 {
		if conn, err := vm.DialInside(ctx, microvm.ControlSocket); err == nil {
			return conn.Close()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-vm.Done():
			return vm.Ending()
		case <-time.After(wait):
		}
	}
}

func call(ctx context.Context, vm *microvm.VM, method, path string, body object, result any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, reply, err := exchange(ctx, vm, method, path, body)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("call Firecracker's %s: %w", path, err)
	case status >= http.StatusMultipleChoices:
		var fault struct {
			Message string `json:"fault_message"`
		}
		_ = json.Unmarshal(reply, &fault) // the status says enough
		return fmt.Errorf("the call %s got status %d from Firecracker: %s", path, status, microvm.Printable(fault.Message))
	case result != nil:
		return json.Unmarshal(reply, result)
	}
	return nil
}

func exchange(ctx context.Context, vm *microvm.VM, method, path string, body object) (status int, reply []byte, err error) {
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return 0, nil, err
		}
	}
	request, err := http.NewRequest(method, "http://firecracker"+path, bytes.NewReader(payload))
	if err != nil {
		return 0, nil, err
	}
	conn, err := vm.DialInside(ctx, microvm.ControlSocket)
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := request.Write(conn); err != nil {
		return 0, nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxReplyBytes)), request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}
