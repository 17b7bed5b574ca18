package e2e

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	goruntime "runtime"
	"slices"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// contender is hutch's side of a comparison: a server of its own, with the usual settings, and a client over loopback HTTP.
type contender struct {
	*host
	*bench.Session
	b *testing.B
}

func newContender(b *testing.B, runtimeName string) contender {
	h := ownHost(b, testhost.Data(b), "--runtime", runtimeName, "--qemu-accel", "tcg")
	session, err := bench.Open(bench.Target{URL: h.url, Token: h.token})
	check(b, err)
	c := contender{h, session, b}
	b.Cleanup(c.clear)
	c.start(bench.Shape{}) // the server's first has more to do
	c.clear()
	return c
}

func (c contender) start(shape bench.Shape) bench.Created {
	created, err := c.Start(bounded(c.b), shape, bench.Echo)
	check(c.b, err)
	return created
}

func (c contender) clear() { check(c.b, c.Clear(c.b.Context())) }

func (c contender) firstOutputOfMiss() float64 {
	defer c.clear()
	return ms(c.start(bench.Shape{}).Took)
}

// overHTTP is the CLI, as a remote user has it.
func (h *host) overHTTP(t testing.TB, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), testhost.Program("hutch"), args...)
	command.Env = environment("HUTCH_URL="+h.url, "HUTCH_TOKEN="+h.token)
	return command
}

func comparePoolHit(b *testing.B) []comparison {
	const attempts = 20
	c := newContender(b, "gvisor")
	runc := newBareRunc(b, c.data)
	var toExits []float64
	row := comparison{measure: "Create to first output, pool hit", baseline: "`runc run`", unit: "ms", atMost: 1}.inTurns(b, 30, func() float64 {
		for range attempts {
			created := c.start(bench.Shape{FromPool: true})
			if c.clear(); created.Hit {
				return ms(created.Took)
			}
			time.Sleep(created.Took)
			awaitQuiet(b)
		}
		b.Fatalf("%d creates in a row missed the pool", attempts)
		return 0
	}, func() float64 {
		toOutput, toExit := runc.run(b)
		toExits = append(toExits, ms(toExit))
		return ms(toOutput)
	})
	row.theirNote = fmt.Sprintf(" (%s to its exit)", bench.Figure(bench.Median(toExits)))
	return []comparison{row}
}

func compareMissOnGVisor(b *testing.B) []comparison {
	c := newContender(b, "gvisor")
	bare := newBareRunsc(b, c.data, idleForever)
	bare.checkpoint(b)
	row := comparison{measure: "Create to first output, pool miss", baseline: "`runsc restore` and `exec`", unit: "ms", atMost: 1.25}
	return []comparison{row.inTurns(b, 20, c.firstOutputOfMiss, func() float64 {
		ids, took := bare.restore(b, 1)
		check(b, bare.delete(ids...))
		return ms(took)
	})}
}

func compareMissOnQEMU(b *testing.B) []comparison {
	c := newContender(b, "qemu")
	size := sandbox{c.host, c.start(bench.Shape{}).ID}.describe(b).Size
	c.clear()
	bare := newBareMachine(b, c.data, runtime.Size(size))
	row := comparison{measure: "The same on QEMU, emulated", baseline: "QEMU's restore and `echo`", unit: "ms", atMost: 1.25}
	return []comparison{row.inTurns(b, 15, c.firstOutputOfMiss, func() float64 { return ms(bare.firstOutput(b)) })}
}

func compareEcho(b *testing.B) []comparison {
	c := newContender(b, "gvisor")
	id, bare := c.start(bench.Shape{}).ID, newBareRunsc(b, c.data, idleForever)
	row := comparison{measure: "`echo` in a running sandbox", baseline: "`runsc exec`", unit: "ms", atMost: 0.5}
	return []comparison{row.inTurns(b, 30, func() float64 {
		took, err := c.FirstOutput(bounded(b), id, bench.Echo)
		check(b, err)
		return ms(took)
	}, func() float64 {
		took, err := bare.echo(time.Now(), bare.first)
		check(b, err)
		return ms(took)
	})}
}

func compareStreams(b *testing.B) []comparison {
	c, megabytes := newContender(b, "gvisor"), scaled(1000)
	bytes, bare := int64(megabytes)*1e6, newBareRunsc(b, c.data, idleForever)
	// The bare sandbox may use every core.
	s := sandbox{c.host, c.start(bench.Shape{Resources: &apiv1.Resources{VCPU: new(min(goruntime.NumCPU(), 8))}}).ID}
	rateOf := func(command *exec.Cmd) float64 {
		began := time.Now()
		out, err := runMetered(command)
		check(b, err)
		equal(b, "the bytes of output", out.Bytes, bytes)
		return float64(megabytes) / time.Since(began).Seconds()
	}
	output := comparison{baseline: "a pipe from `runsc exec`", unit: "MB/s", atLeast: 0.5}.inTurns(b, 3,
		func() float64 {
			return rateOf(c.overHTTP(b, append([]string{"exec", s.id, "--"}, bench.Zeros(bytes)...)...))
		},
		func() float64 { return rateOf(bare.exec(bare.first, bench.Zeros(bytes)...)) })
	upload := comparison{baseline: "a pipe to `runsc exec`", unit: "MB/s", atLeast: 0.5}.inTurns(b, 3, func() float64 {
		took, err := c.Upload(bounded(b), s.id, bytes)
		check(b, err)
		s.sh(b, "rm "+bench.TransferFile)
		return float64(megabytes) / took.Seconds()
	}, func() float64 { return float64(megabytes) / bare.pipeIn(b, bench.Filler(bytes)).Seconds() })
	output.measure, upload.measure = fmt.Sprintf("%d MB of stdout, through the CLI", megabytes), fmt.Sprintf("An upload of %d MB", megabytes)
	return []comparison{output, upload}
}

func compareFork(b *testing.B) []comparison {
	heldMiB, children := scaled(256), scaled(10)
	hold := []string{"python3", "-c", fmt.Sprintf("import os, time; held = os.urandom(%d << 20); open('/tmp/held', 'w'); time.sleep(1e6)", heldMiB)}
	const awaitHeld = "until [ -e /tmp/held ]; do sleep 0.1; done"

	c := newContender(b, "gvisor")
	source, bare := sandbox{c.host, c.start(bench.Shape{}).ID}, newBareRunsc(b, c.data, hold)
	_, err := c.api.CreateCommand(bounded(b), source.id, apiv1.CreateCommandRequest{Command: hold, Detach: true})
	check(b, err)
	source.sh(b, awaitHeld)
	_, err = runMetered(bare.exec(bare.first, "timeout", "120", "sh", "-c", awaitHeld))
	check(b, err)

	row := comparison{baseline: "`runsc checkpoint`, `restore` and `exec`", unit: "ms", atMost: 1.25}
	row.measure = fmt.Sprintf("Fork with %d MiB in use, until %d children have answered", heldMiB, children)
	return []comparison{row.inTurns(b, 3, func() float64 {
		warmMemory(b, (children+2)*heldMiB)
		ctx, began, answered := bounded(b), time.Now(), make([]time.Duration, children)
		copies, err := c.Fork(ctx, source.id, children)
		check(b, err)
		forked := time.Since(began)
		check(b, bench.AtOnce(children, func(i int) (err error) {
			answered[i], err = c.FirstOutput(ctx, copies[i], bench.Echo)
			return err
		}))
		check(b, c.Delete(ctx, copies...))
		return ms(forked + slices.Max(answered))
	}, func() float64 {
		warmMemory(b, (children+2)*heldMiB)
		began := time.Now()
		bare.checkpoint(b)
		saved := time.Since(began)
		copies, restored := bare.restore(b, children)
		check(b, bare.delete(copies...))
		check(b, os.RemoveAll(bare.image()))
		return ms(saved + restored)
	})}
}

func compareSnapshots(b *testing.B) []comparison {
	c := newContender(b, "qemu")
	disk := comparison{measure: "The disk that it takes", baseline: "a 512 MiB guest", unit: "MB", atMost: 2}
	snapshotOf := func(memoryMiB int, sizes *[]float64) func() float64 {
		return func() float64 {
			defer c.clear()
			s := sandbox{c.host, c.start(bench.Shape{Resources: &apiv1.Resources{MemoryMiB: &memoryMiB}}).ID}
			s.sh(b, "head -c 16M /dev/urandom >/dev/shm/written")
			before, began := diskUse(b, string(c.data)), time.Now()
			snapshot, err := c.api.CreateSnapshot(bounded(b), s.id, apiv1.CreateSnapshotRequest{})
			took := time.Since(began)
			check(b, err)
			var grown float64
			for inode, bytes := range diskUse(b, string(c.data)) {
				grown += float64(max(0, bytes-before[inode]))
			}
			if math.Abs(float64(snapshot.SizeBytes)/grown-1) > 0.1 {
				b.Errorf("the snapshot is said to take %d bytes, and the data folder grew by %.0f", snapshot.SizeBytes, grown)
			}
			*sizes = append(*sizes, grown/1e6)
			check(b, c.api.DeleteSnapshot(bounded(b), snapshot.ID))
			return ms(took)
		}
	}
	row := comparison{measure: "Snapshot of a 4 GiB VM that has written 16 MiB", baseline: disk.baseline, unit: "ms", atMost: 2}
	row = row.inTurns(b, 5, snapshotOf(4096, &disk.ours), snapshotOf(512, &disk.theirs))
	return []comparison{row, disk}
}
