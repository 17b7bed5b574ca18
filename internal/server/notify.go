package server

import (
	"errors"
	"log/slog"
	"net"
	"os"
)

// reportReady tells systemd, if that has started the server, that requests are now answered.
func reportReady(log *slog.Logger) {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return
	}
	conn, err := net.Dial("unixgram", address)
	if err == nil {
		_, err = conn.Write([]byte("READY=1"))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		log.Warn("cannot tell the service manager that the server is ready", "error", err)
	}
}
