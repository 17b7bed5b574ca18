package main

import (
	"reflect"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// reportingCuts amends a call that reads a descriptor. A restore ends the connections that a guest had to other hosts, and gVisor
// then reads them as if the other side had finished, so that a download that was cut would look whole.
func reportingCuts(read kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		n, control, err := read(t, number, args)
		if n == 0 && err == nil && wasCut(t, args[0].Int()) {
			err = linuxerr.ECONNRESET
		}
		return n, control, err
	}
}

func wasCut(t *kernel.Task, fd int32) bool {
	file := t.GetFile(fd)
	if file == nil {
		return false
	}
	defer file.DecRef(t)
	if _, isSocket := file.Impl().(socket.Socket); !isSocket {
		return false
	}
	// The field is exported, though its type is not. The state that a socket shows does not tell an error from an orderly end.
	field := reflect.ValueOf(file.Impl()).Elem().FieldByName("Endpoint")
	if !field.IsValid() || !field.CanInterface() {
		return false
	}
	endpoint, isTCP := reflect.TypeAssert[*tcp.Endpoint](field)
	return isTCP && endpoint.EndpointState() == tcp.StateError
}
