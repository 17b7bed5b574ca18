package server

import (
	"errors"
	"net"
	"os"
)

// reportReady tells systemd, if that has started the server, that requests are now answered.
func (s *server) reportReady() {
	address := os.Getenv("NOTIFY_SOCKET")
	// An on-demand server has the variable of whichever service ran the CLI.
	if address == "" || s.OnDemand {
		return
	}
	conn, err := net.Dial("unixgram", address)
	if err == nil {
		_, err = conn.Write([]byte("READY=1"))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		s.Log.Warn("cannot tell the service manager that the server is ready", "error", err)
	}
}
