// Package wire is the protocol between the host and a guest's agent. It has three layers:
//
//   - The link turns a byte pipe that never closes, such as a serial port, into a series of sessions (link.go).
//   - yamux carries many streams in a session, each with its own flow control (session.go).
//   - A stream is one call: a request, a reply, and for some calls more frames (frame.go, messages.go).
//
// A suspended guest keeps the agent that it booted with, so the host must go on speaking every released Version.
// Within a version, messages only gain optional fields. A field whose absence an old agent must not overlook needs a
// new version, and a host that checks for it.
package wire

// Version is the protocol that this build's agent speaks.
const Version = 1

// Kernel arguments, which reach the agent as its environment.
const (
	// EnvChannel names the device that leads to the host: ChannelSerial, ChannelVsock or ChannelStdio.
	EnvChannel = "HUTCH_CHANNEL"
	// EnvProbe, when set, makes the agent answer without mounting any disk.
	EnvProbe = "HUTCH_PROBE"
)

// The channels.
const (
	ChannelSerial = "serial"
	ChannelVsock  = "vsock"
	// ChannelStdio also says that the kernel is gVisor.
	ChannelStdio = "stdio"

	// VsockPort is where the agent listens on ChannelVsock.
	VsockPort = 52
)

// gVisor has no disk that outlasts it, so there the agent hands its files to the host, and gets them back at a boot.
const (
	// OpSaveFiles stops all commands until the next OpConfigure. Data from the guest follows at once, and then the Reply.
	OpSaveFiles Op = "save_files"
	// SavedFilesPath is where a booting agent finds that data. An empty file is a blank disk.
	SavedFilesPath = "/files"
)
