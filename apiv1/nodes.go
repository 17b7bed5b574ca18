package apiv1

import "time"

// NodeState says whether a node takes sandboxes.
type NodeState string

// The states of a node.
const (
	NodeReady    NodeState = "ready"
	NodeDraining NodeState = "draining"
	// NodeUnreachable has no connection with the replica that answers, and is not lost yet.
	NodeUnreachable NodeState = "unreachable"
	NodeLost        NodeState = "lost"
)

// Values lists them.
func (NodeState) Values() []NodeState {
	return []NodeState{NodeReady, NodeDraining, NodeUnreachable, NodeLost}
}

// ReasonNodeLost is that of a sandbox whose node has fallen silent.
const ReasonNodeLost = "node_lost"

// ReasonNodeUnreachable is that of a call that failed because a node is away, though not yet lost.
const ReasonNodeUnreachable = "node_unreachable"

// Node is a machine that runs a cluster's sandboxes.
type Node struct {
	ID     string            `json:"id"`
	Name   string            `json:"name"`
	State  NodeState         `json:"state"`
	Labels map[string]string `json:"labels"`
	// Sandboxes is 0 once a drain is complete.
	Sandboxes int           `json:"sandboxes" doc:"Those that have files there, in any state."`
	Version   string        `json:"version"`
	CPU       string        `json:"cpu" doc:"Saved memory wakes only where this is the same."`
	CPUs      int           `json:"cpus" doc:"As of its last report, like memory. Both are 0 unless it is connected."`
	Memory    HostMemory    `json:"memory"`
	Runtimes  []NodeRuntime `json:"runtimes"`
	JoinedAt  time.Time     `json:"joined_at"`
}

// NodeRuntime is one that boots a guest on a node.
type NodeRuntime struct {
	Runtime   string `json:"runtime"`
	Isolation string `json:"isolation"`
}

// CreateNodeTokenRequest asks for a NodeToken.
type CreateNodeTokenRequest struct {
	ExpiresIn Duration `json:"expires_in,omitempty" doc:"An hour by default, and 24 hours at most."`
}

// NodeToken lets machines join a cluster as nodes.
type NodeToken struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}
