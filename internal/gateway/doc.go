// Package gateway is the far end of a sandbox's network card. The guest's packets end in a TCP/IP stack in user space, and
// for those that package egress allows, the gateway makes ordinary connections from the host.
//
// The guest is hostile. Each thing that it can make the gateway hold is bounded, and no packet of its own goes further.
//
// Lock order: Gateway.mu, then the lock of a table. Neither is held across a call to the network.
package gateway
