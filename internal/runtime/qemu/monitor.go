package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	// monitorTimeout allows for `stop`, which flushes the disks.
	monitorTimeout = 5 * time.Minute
	// maxMonitorBytes is for all that QEMU says on one connection.
	maxMonitorBytes = 1 << 20
)

// monitor is a connection in QEMU's protocol, QMP.
type monitor struct {
	conn     net.Conn
	in       *json.Decoder
	sawEvent bool
}

type monitorMessage struct {
	Event  string          `json:"event"`
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Description string `json:"desc"`
	} `json:"error"`
}

func withMonitor(ctx context.Context, vm *microvm.VM, use func(*monitor) error) error {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	conn, err := fsutil.DialUnix(ctx, vm.Path(microvm.ControlSocket))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	m := &monitor{conn: conn, in: json.NewDecoder(io.LimitReader(conn, maxMonitorBytes))}
	if _, err = m.read(); err == nil { // the greeting
		if err = m.call("qmp_capabilities", nil, nil); err == nil {
			err = use(m)
		}
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (m *monitor) read() (message monitorMessage, err error) {
	if err := m.in.Decode(&message); err != nil {
		return message, fmt.Errorf("read QEMU's monitor: %w", err)
	}
	m.sawEvent = m.sawEvent || message.Event != ""
	return message, nil
}

func (m *monitor) call(command string, arguments map[string]any, result any) error {
	request := map[string]any{"execute": command}
	if arguments != nil {
		request["arguments"] = arguments
	}
	if err := json.NewEncoder(m.conn).Encode(request); err != nil {
		return err
	}
	for {
		switch message, err := m.read(); {
		case err != nil:
			return err
		case message.Error != nil:
			return fmt.Errorf("QEMU refused %s: %s", command, microvm.Printable(message.Error.Description))
		case message.Return == nil:
		case result != nil:
			return json.Unmarshal(message.Return, result)
		default:
			return nil
		}
	}
}

func (m *monitor) status() (string, error) {
	var result struct {
		Status string `json:"status"`
	}
	err := m.call("query-status", nil, &result)
	return result.Status, err
}

// awaitEvent returns once there has been an event since it last returned.
func (m *monitor) awaitEvent() error {
	for !m.sawEvent {
		if _, err := m.read(); err != nil {
			return err
		}
	}
	m.sawEvent = false
	return nil
}
