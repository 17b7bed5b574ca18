package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Hosts run the sandboxes: a node.Node, which documents the methods, or a fleet.Fleet of them.
type Hosts interface {
	Capacity() apiv1.Host
	ChooseRuntime(ctx context.Context, name, isolation string, selector map[string]string) (runtime.Kind, error)
	DefaultRuntime() (_ runtime.Kind, known bool)
	AwaitRoom(ctx context.Context, d node.Demand) (*node.Room, error)

	Create(ctx context.Context, id string, spec node.Spec, policy egress.Policy, o node.CreateOptions) (fromPool bool, err error)
	CreateFrom(ctx context.Context, id, snapshotID string, spec node.Spec, policy egress.Policy, discardMemory bool) (booted bool, err error)
	Pause(ctx context.Context, id string) error
	Suspend(ctx context.Context, id string, spec node.Spec) error
	Stop(ctx context.Context, id string, spec node.Spec, graceful bool) error
	Wake(ctx context.Context, id string, spec node.Spec, o node.WakeOptions) error
	Delete(ctx context.Context, id string, spec node.Spec) error
	Remove(ctx context.Context, id string, kind runtime.Kind) error

	Status(ctx context.Context, id string) (node.Status, error)
	Endings() <-chan string
	Guest(ctx context.Context, id string) (*guest.Client, error)
	MemoryBytes(id string) int64

	ServeGateways(secret func(ctx context.Context, sandbox, name string) (string, error), observe func(string, egress.Decision))
	AdmitPolicy(policy egress.Policy, field string) error
	SetPolicy(ctx context.Context, id string, policy egress.Policy) error
	NetworkEvents(id string) []gateway.Event
	NetworkStats(id string) gateway.Stats

	Snapshot(ctx context.Context, id, snapshotID string, kind runtime.Kind, o node.SnapshotOptions) error
	Rollback(ctx context.Context, id, snapshotID string, spec node.Spec, policy egress.Policy, ending func()) error
	DescribeSnapshot(id string) node.SnapshotFacts
	CompressSnapshot(ctx context.Context, id string) error
	RemoveSnapshot(ctx context.Context, id string) error

	CreateVolume(ctx context.Context, id string, kind runtime.Kind, sizeMiB int) error
	RemoveVolume(ctx context.Context, id string, kind runtime.Kind) error

	Templates() *image.Store
	BootSnapshots() func(templateDigest string) []node.BootSnapshot
	TrimCache(templateDigests map[string]bool) error
	BuildFolder() string
}
