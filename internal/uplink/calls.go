package uplink

import (
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// None is the question or the answer of a call that has none.
type None struct{}

// The calls that a node makes. Any replica answers them.
const (
	Admit     Call[store.NodeDescription, Admission] = "admit"
	Beat      Call[Report, Confirmation]             = "beat"
	Inventory Call[InventoryQuestion, Holdings]      = "inventory"
	// Permit returns a URL that answers for as long as the node has not been given up on, or "" if there is none.
	Permit Call[PermitQuestion, string] = "permit"
	// Renew returns a certificate for a public key.
	Renew Call[[]byte, string] = "renew"
	// Leave has the node drained, and returns how many sandboxes it still has.
	Leave  Call[None, int]              = "leave"
	Tell   Call[News, None]             = "tell"
	Secret Call[SecretQuestion, string] = "secret"
	// List and Fetch are for the bundles of an Order that is under way.
	List  Call[string, Listing] = "list"
	Fetch Feed[Wanted]          = "fetch"
)

// Admission begins an epoch, in which a node may run sandboxes for as long as that is confirmed.
type Admission struct {
	Epoch int64 `json:"epoch"`
	// Lease is how long a confirmation holds. 0 is for ever.
	Lease   time.Duration `json:"lease_ns"`
	WasLost bool          `json:"was_lost,omitempty"`
	// GatewayAuthority is the one that all guests trust, with its key.
	GatewayAuthority string `json:"gateway_authority"`
}

// Report says that a node lives.
type Report struct {
	// Epoch is 0 unless it is admitted. Ready says that it also takes orders.
	Epoch int64 `json:"epoch"`
	Ready bool  `json:"ready"`

	Host apiv1.Host `json:"host"`
	// Templates are those that it has booted, each as a node.ShortDigest.
	Templates []string `json:"templates,omitempty"`
}

// Confirmation answers a Report. With neither Admitted nor Dismissed, the replica cannot tell.
type Confirmation struct {
	Admitted  bool `json:"admitted,omitempty"`
	Dismissed bool `json:"dismissed,omitempty"`
	// Age is how long ago the database said so, at most.
	Age time.Duration `json:"age_ns"`
	// Next is when to report again.
	Next     time.Duration `json:"next_ns"`
	Replicas []string      `json:"replicas"`
}

// PermitQuestion is for an epoch.
type PermitQuestion struct {
	Epoch int64 `json:"epoch"`
	// Anew has the object made. The node must have no URL then, or a late object could confirm it after it has been given up on.
	Anew bool `json:"anew,omitempty"`
}

// InventoryQuestion names the snapshots that the node has.
type InventoryQuestion struct {
	Snapshots []string `json:"snapshots,omitempty"`
	// Brief asks of each sandbox only whether it is Saved. Reading all their settings would be most of an idle replica's work.
	Brief bool `json:"brief,omitempty"`
}

// Holdings are all that a node is to keep.
type Holdings struct {
	Sandboxes map[string]Holding `json:"sandboxes"`
	// Snapshots has true for those that the node alone has.
	Snapshots map[string]bool `json:"snapshots"`
}

// Holding is a sandbox among them.
type Holding struct {
	node.Record
	TemplateDigest string   `json:"template_digest,omitempty"`
	Volumes        []string `json:"volumes,omitempty"`
	// Lost says that its application has been told so.
	Lost bool `json:"lost,omitempty"`
	// Saved says that the bucket has the same, so that the node's files are a cache.
	Saved bool `json:"saved,omitempty"`
}

// News goes to every replica, which takes what is about its own projects.
type News struct {
	// Ended are sandboxes whose machines have, by themselves.
	Ended     []string   `json:"ended,omitempty"`
	Decisions []Decision `json:"decisions,omitempty"`
	// Surplus are Saved sandboxes that the node has no room for.
	Surplus []string `json:"surplus,omitempty"`
}

// Decision is a gateway's.
type Decision struct {
	Sandbox string `json:"sandbox"`
	egress.Decision
}

// SecretQuestion asks for a value that a sandbox's policy names.
type SecretQuestion struct {
	Sandbox string `json:"sandbox"`
	Name    string `json:"name"`
}

// Listing is a bundle's.
type Listing struct {
	store.Contents
	// Programs are the digests of those that replicas have come with.
	Programs []string `json:"programs,omitempty"`
}

// Wanted is a file of a bundle.
type Wanted struct {
	Bundle string `json:"bundle"`
	Name   string `json:"name"`
}

// The calls that a project's steward makes. Most are the node.Node's of the same name.
const (
	Status   Call[Order, Result] = "status"
	Create   Call[Order, Result] = "create" // from the snapshot, if the order has one
	Pause    Call[Order, Result] = "pause"
	Suspend  Call[Order, Result] = "suspend"
	Stop     Call[Order, Result] = "stop"
	Wake     Call[Order, Result] = "wake"
	Delete   Call[Order, Result] = "delete"
	Remove   Call[Order, Result] = "remove" // the sandbox, or else the snapshot
	Snapshot Call[Order, Result] = "snapshot"
	Rollback Call[Order, Result] = "rollback"
	Enforce  Call[Order, Result] = "enforce" // the policy
	// Receive fetches a sandbox and its volumes, and ReceiveVolumes only those.
	Receive        Call[Order, Result] = "receive"
	ReceiveVolumes Call[Order, Result] = "receive_volumes"
	FormatVolume   Call[Order, Result] = "format_volume"

	// Survey lists the files of the order's volume, or else its snapshot, or else its sandbox. Send gives one of them.
	Survey Call[Order, store.Contents] = "survey"
	Send   Feed[Order]                 = "send"

	// AwaitRoom gives one byte once there is room, and keeps that until the caller hangs up.
	AwaitRoom Feed[Order]          = "await_room"
	Lend      Tunnel[Order]        = "lend"
	Observe   Call[Order, Traffic] = "observe"
)

// Order has what its call needs, besides the Warrant.
type Order struct {
	Warrant
	Sandbox  string `json:"sandbox,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	Volume   string `json:"volume,omitempty"`
	File     string `json:"file,omitempty"`

	Spec   node.Spec     `json:"spec,omitzero"`
	Policy egress.Policy `json:"policy,omitzero"`
	// Template is its manifest, if the call may need that.
	Template []byte `json:"template,omitempty"`

	From     node.Origin          `json:"from,omitzero"`
	Create   node.CreateOptions   `json:"create,omitzero"`
	Wake     node.WakeOptions     `json:"wake,omitzero"`
	Save     node.SnapshotOptions `json:"save,omitzero"`
	Graceful bool                 `json:"graceful,omitempty"`
}

// Warrant lets a node refuse an order that was meant for an earlier epoch of its own, or that comes from an earlier steward.
type Warrant struct {
	Epoch   int64  `json:"epoch"`
	Project string `json:"project"`
	Term    int64  `json:"term"`
}

// Result is that of an order.
type Result struct {
	Status   node.Status    `json:"status"`
	Stages   []timing.Stage `json:"stages,omitempty"`
	FromPool bool           `json:"from_pool,omitempty"`
	Booted   bool           `json:"booted,omitempty"`
}

// Traffic is what a node has seen of a sandbox.
type Traffic struct {
	Events      []gateway.Event `json:"events,omitempty"`
	Stats       gateway.Stats   `json:"stats"`
	MemoryBytes int64           `json:"memory_bytes"`
}
