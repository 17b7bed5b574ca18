package wire

// Every guest has these addresses, and its gateway those. Snapshots hold them, so they never change.
const (
	GuestMAC   = "06:00:c0:00:00:02"
	GatewayMAC = "06:00:c0:00:00:01"

	// The range is reserved for links like this one, so it hides no real network.
	GuestAddress   = "192.0.0.2/30"
	GatewayAddress = "192.0.0.1"

	// From a private address a guest prefers IPv4, which more hosts have.
	GuestAddress6   = "fd68:7574:6368::2/126"
	GatewayAddress6 = "fd68:7574:6368::1"
)
