package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const (
	// fillWidth keeps the cores busy while a host is filled, and is no burst.
	fillWidth = 4
	idleTime  = 3 * time.Second
)

// fill adds sandboxes that have each run a command.
func (c contender) fill(n int) []string {
	ids := make([]string, n)
	for batch := range slices.Chunk(ids, fillWidth) {
		ctx := bounded(c.b)
		check(c.b, bench.AtOnce(len(batch), func(i int) error {
			created, err := c.Start(ctx, bench.Shape{}, bench.Echo)
			batch[i] = created.ID
			return err
		}))
	}
	return ids
}

func compareIdleMemory(b *testing.B) []comparison {
	c, n := newContender(b, "gvisor"), scaled(100)
	server := []int{c.process.Process.Pid}
	serverBefore := proportionalBytes(server)
	ids := c.fill(n)
	time.Sleep(idleTime)
	var runtimes float64
	for _, id := range ids {
		cell, err := jail.Find(filepath.Join(sandbox{c.host, id}.folder(), microvm.RunFolder))
		check(b, err)
		runtimes += proportionalBytes(cell.Group.Processes())
	}
	growth := proportionalBytes(server) - serverBefore
	c.clear()

	bare := newBareRunsc(b, c.data, idleForever)
	bare.checkpoint(b)
	check(b, bare.delete(bare.first))
	for left := n; left > 0; left -= fillWidth {
		bare.restore(b, min(left, fillWidth))
	}
	time.Sleep(idleTime)
	each := func(bytes float64) float64 { return bytes / 1e6 / float64(n) }
	return []comparison{{
		measure: fmt.Sprintf("Host memory for each of %d idle sandboxes", n), baseline: "runsc", unit: "MB", atMost: 1.25,
		ours: []float64{each(runtimes + growth)}, ourNote: fmt.Sprintf(" (%s in the server)", bench.Figure(each(growth))),
		theirs: []float64{each(proportionalBytes(processesOf(b, bare.program)))},
	}}
}

// compareCrowds times the small crowd both before and after the large one, since turns would take too long.
func compareCrowds(b *testing.B) []comparison {
	c, few, many := newContender(b, "gvisor"), scaled(20), scaled(200)
	creates := func(n int) (times []float64) {
		time.Sleep(idleTime)
		for range scaled(n) {
			created, err := c.Create(bounded(b), bench.Shape{})
			check(b, err)
			check(b, c.Delete(bounded(b), created.ID))
			times = append(times, ms(created.Took))
			time.Sleep(2 * quietWindow) // not awaitQuiet: what the crowd keeps busy is part of the measure
		}
		return times
	}
	row := comparison{measure: fmt.Sprintf("Create with %d live sandboxes", many), baseline: fmt.Sprint("with ", few), unit: "ms", atMost: 1.25}
	c.fill(few)
	row.theirs = creates(10)
	others := c.fill(many - few)
	row.ours = creates(20)
	check(b, c.Delete(bounded(b), others...))
	row.theirs = append(row.theirs, creates(10)...)
	return []comparison{row}
}

func compareListings(b *testing.B) []comparison {
	const pageItems = 100
	few, many := max(pageItems, scaled(10_000)), scaled(100_000)
	page := func(h *host) func() float64 {
		return func() float64 {
			began, listed := time.Now(), 0
			for _, err := range h.api.Sandboxes(b.Context()) {
				check(b, err)
				if listed++; listed == pageItems {
					break
				}
			}
			equal(b, "the records on a page", listed, pageItems)
			return ms(time.Since(began))
		}
	}
	row := comparison{measure: fmt.Sprintf("Listing a page, with %d records", many), baseline: fmt.Sprint("with ", few), unit: "ms", atMost: 1.25}
	return []comparison{row.inTurns(b, 30, page(hostWithRecords(b, many)), page(hostWithRecords(b, few)))}
}

// hostWithRecords has that many stopped sandboxes in its database, and has looked at them all.
func hostWithRecords(t testing.TB, n int) *host {
	data := testhost.Data(t)
	inMemory, err := os.MkdirTemp("/dev/shm", "hutch-bench-") // since each record is a synced commit
	check(t, err)
	defer func() { check(t, os.RemoveAll(inMemory)) }()
	path := filepath.Join(inMemory, "records")
	records, err := store.Open(t.Context(), path)
	check(t, err)
	settings := store.Settings{
		Template: apiv1.DefaultTemplate, Runtime: runtime.Kind{Name: gvisor.Name, Isolation: runtime.IsolationAppKernel},
		Size: runtime.Size{VCPU: 1, MemoryMiB: 1024, DiskMiB: 10240},
	}
	for range n {
		id, now := uuid.Must(uuid.NewV7()).String(), store.Now()
		record := store.Sandbox{ID: "sbx_" + id, ProjectID: store.DefaultProject, Settings: settings, CreatedAt: now, UpdatedAt: now}
		record.State = store.Stopped
		check(t, records.AddSandbox(t.Context(), record, store.Operation{
			ID: "op_" + id, SandboxID: record.ID, ProjectID: record.ProjectID, Action: store.Create, State: store.OperationSucceeded,
			CreatedAt: now, StartedAt: now, CompletedAt: now,
		}, nil))
	}
	check(t, records.Close())
	check(t, fsutil.Clone(path, data.Database()))
	h := bulkHost(t, data, "--runtime", "gvisor")
	eventually(t, "the server to be idle", func() bool {
		before := processorTicks(t, h.process.Process.Pid)
		time.Sleep(5 * quietWindow)
		return processorTicks(t, h.process.Process.Pid)-before <= 1
	})
	return h
}

func compareBursts(b *testing.B) []comparison {
	c, n := newContender(b, "gvisor"), scaled(100)
	bare := newBareRunsc(b, c.data, idleForever)
	bare.checkpoint(b)
	var failed atomic.Int64
	row := comparison{measure: fmt.Sprintf("%d creates at once, each to its first output", n), baseline: "`runsc restore` and `exec`", unit: "a second", atLeast: 0.8}
	// The baseline goes first, since a burst leaves a pool that refills for some time.
	awaitQuiet(b)
	ids, took := bare.restore(b, n)
	check(b, bare.delete(ids...))
	row.theirs = []float64{float64(n) / took.Seconds()}

	time.Sleep(idleTime)
	ctx, times := bounded(b), make([]time.Duration, n)
	if err := bench.AtOnce(n, func(i int) error {
		created, err := c.Start(ctx, bench.Shape{FromPool: true}, bench.Echo)
		if times[i] = created.Took; err != nil {
			failed.Add(1)
		}
		return err
	}); err != nil {
		b.Log(err)
	}
	row.ours = []float64{float64(n-int(failed.Load())) / slices.Max(times).Seconds()}
	row.ourNote, row.spoiled = fmt.Sprintf("; %d failed", failed.Load()), failed.Load() > 0
	return []comparison{row}
}
