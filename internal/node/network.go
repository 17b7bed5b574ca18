package node

import (
	"context"
	"errors"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// network is a sandbox's gateway, which outlasts each run of its machine.
type network struct {
	*gateway.Gateway
	// unplug ends the latest run's use of the gateway. A copy that is called late leaves a later run alone.
	unplug func()
}

// newNetwork allows nothing. A template's boot has no ID.
func newNetwork(gateways *gateway.Host, id, dir string) *network {
	return &network{gateways.New(id, dir, egress.Policy{}), func() {}}
}

func (w *network) plugIn(machine runtime.Machine) error {
	w.unplug()
	link, err := machine.OpenLink()
	if err != nil {
		return err
	}
	w.unplug = sync.OnceFunc(w.Detach)
	return w.Attach(link.Socket, link.MTU)
}

// earnTrust leaves a guest as it is unless the gateway will end some of its TLS.
func (w *network) earnTrust(ctx context.Context, agent *guest.Client) error {
	authority, err := w.Authority()
	if authority == "" {
		return err
	}
	return agent.Trust(ctx, authority)
}

// network makes the sandbox's if it has none, and so is only for the calls that change a sandbox.
func (n *Node) network(id string) *network {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.networks[id] == nil {
		n.networks[id] = newNetwork(n.gateways, id, n.dir(id))
	}
	return n.networks[id]
}

func (n *Node) existingNetwork(id string) *network {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.networks[id]
}

// ServeGateways gives them what they ask of the layer above, as gateway.Options has it. It comes before Recover.
func (n *Node) ServeGateways(secret func(ctx context.Context, sandbox, name string) (string, error), observe func(string, egress.Decision)) {
	n.gateways.Secret, n.gateways.Observe = secret, observe
}

// AdmitPolicy refuses one that the operator's settings rule out. field is where the request has it.
func (n *Node) AdmitPolicy(policy egress.Policy, field string) error {
	return n.gateways.Operator.Admit(policy, field)
}

// SetPolicy enforces a policy from now on, even if it fails: that is the guest's failure to trust the gateway.
func (n *Node) SetPolicy(ctx context.Context, id string, policy egress.Policy) error {
	w := n.existingNetwork(id)
	if w == nil {
		return nil
	}
	// Whoever has borrowed the channel sees to the trust.
	if w.SetPolicy(policy); !policy.Intercepts() || n.isLent(id) {
		return nil
	}
	agent, err := n.Guest(ctx, id)
	if errors.Is(err, guest.ErrDisconnected) {
		return nil // each new session sees to it
	} else if err != nil {
		return err
	}
	return w.earnTrust(ctx, agent)
}

// NetworkEvents returns the gateway's latest decisions about a sandbox, oldest first.
func (n *Node) NetworkEvents(id string) []gateway.Event {
	if w := n.existingNetwork(id); w != nil {
		return w.Events()
	}
	return nil
}

// NetworkStats returns the figures of a sandbox's gateway.
func (n *Node) NetworkStats(id string) gateway.Stats {
	if w := n.existingNetwork(id); w != nil {
		return w.Stats()
	}
	return gateway.Stats{}
}
