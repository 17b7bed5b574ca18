package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	// emulationSlowdown stretches the probe's deadline for an emulated guest.
	emulationSlowdown = 12
	// timeoutMemory is short, because a busy host also misses a deadline. It does not apply to a second miss, or to one while
	// another runtime booted quickly.
	timeoutMemory = 10 * time.Minute
	// lockFile is held in a probe's folder while that is in use, and in the folder of them all while one is made or swept.
	lockFile = "lock"
)

var errProbeTimeout = errors.New("the probe's deadline passed")

// Verdict says whether a runtime boots a guest on this host.
type Verdict struct {
	Kind  runtime.Kind  `json:"kind"`
	Parts runtime.Parts `json:"parts"`
	// Problem is why it does not, and how to change that.
	Problem string        `json:"problem,omitempty"`
	Took    time.Duration `json:"took_ns"`
	// Flaws are those of the probe guest's jail.
	Flaws []jail.Flaw `json:"flaws,omitempty"`
}

// Works reports whether the probe guest booted.
func (v Verdict) Works() bool { return v.Problem == "" }

// Tried reports whether the runtime had all that it needs to start a probe guest.
func (v Verdict) Tried() bool { return v.Took > 0 }

// memory is a verdict on disk. It holds until the host reboots or a part changes.
type memory struct {
	Verdict
	BootID  string    `json:"boot_id"`
	Expires time.Time `json:"expires,omitzero"`
	// MissedDeadline is the probe's timeout, if it passed.
	MissedDeadline time.Duration `json:"missed_deadline_ns,omitempty"`
}

func (c *Catalog) memoryPath(kind runtime.Kind) string {
	return filepath.Join(c.options.Data.Probes(), kind.Name+"-"+string(kind.Isolation)+".json")
}

// recall returns the known verdicts up to the first that works. It is settled unless a probe must come before that.
func (c *Catalog) recall(candidates []runtime.Runtime) (verdicts []Verdict, settled bool) {
	for _, r := range candidates {
		verdict, known := c.recallOne(r)
		if !known {
			return verdicts, false
		}
		if verdicts = append(verdicts, verdict); verdict.Works() {
			break
		}
	}
	return verdicts, true
}

func (c *Catalog) recallOne(r runtime.Runtime) (verdict Verdict, known bool) {
	parts, err := r.Inspect()
	if err != nil {
		return Verdict{Kind: r.Kind(), Problem: err.Error()}, true
	}
	m, known := c.readMemory(parts)
	if m.MissedDeadline != 0 {
		known = known && (m.Expires.IsZero() || time.Now().Before(m.Expires)) && c.options.ProbeTimeout <= m.MissedDeadline
	}
	return m.Verdict, known
}

// readMemory returns the last verdict on those parts since the host booted.
func (c *Catalog) readMemory(parts runtime.Parts) (m memory, found bool) {
	err := fsutil.ReadJSON(c.memoryPath(parts.Runtime), &m)
	if m.MissedDeadline != 0 && parts.Runtime.Isolation == runtime.IsolationVM {
		m.Parts.AgentDigest, m.Parts.ArgumentsDigest = parts.AgentDigest, parts.ArgumentsDigest // a new hutch does not mend KVM
	}
	return m, err == nil && m.Parts == parts && m.BootID == fsutil.BootID()
}

// probeUntilOneWorks runs the probes side by side, so that a host with a useless KVM waits out one deadline in all.
func (c *Catalog) probeUntilOneWorks(ctx context.Context, candidates []runtime.Runtime) ([]Verdict, error) {
	c.probing.Lock()
	defer c.probing.Unlock()
	verdicts, settled := c.recall(candidates)
	if settled {
		return verdicts, nil
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answers []chan Verdict
	for _, r := range candidates[len(verdicts):] {
		answer := make(chan Verdict, 1)
		answers = append(answers, answer)
		probes.Go(func() {
			verdict, known := c.recallOne(r)
			if !known {
				verdict = c.probe(ctx, r)
			}
			answer <- verdict
		})
	}
	for _, answer := range answers {
		verdict := <-answer
		if verdicts = append(verdicts, verdict); verdict.Works() {
			break
		}
	}
	return verdicts, ctx.Err()
}

func (c *Catalog) probe(ctx context.Context, r runtime.Runtime) Verdict {
	parts, err := r.Inspect()
	if err != nil {
		return Verdict{Kind: r.Kind(), Problem: err.Error()}
	}
	timeout := c.options.ProbeTimeout
	if r.Kind().Isolation == runtime.IsolationEmulatedVM {
		timeout *= emulationSlowdown
	}
	probeCtx, cancel := context.WithTimeoutCause(ctx, timeout, errProbeTimeout)
	defer cancel()
	start, quickBoots := time.Now(), c.quickBoots.Load()
	flaws, err := c.bootProbe(probeCtx, r)
	m := memory{Verdict: Verdict{Kind: r.Kind(), Parts: parts, Took: time.Since(start), Flaws: flaws}, BootID: fsutil.BootID()}
	_, guestDied := errors.AsType[runtime.Ending](err)
	switch {
	case err == nil:
		if m.Took < c.options.ProbeTimeout/5 {
			c.quickBoots.Add(1)
		}
	case errors.Is(context.Cause(probeCtx), errProbeTimeout):
		m.Problem = fmt.Sprintf("a probe guest did not boot within %s: %s, or on a busy host raise --probe-timeout", timeout, advice(r))
		m.MissedDeadline = c.options.ProbeTimeout
		if last, found := c.readMemory(parts); (!found || last.MissedDeadline == 0) && c.quickBoots.Load() == quickBoots {
			m.Expires = time.Now().Add(timeoutMemory)
		}
	case guestDied:
		m.Problem = fmt.Sprintf("a probe guest did not boot (%v): %s", err, advice(r))
	default:
		// The fault is the host's, such as a full disk, and may pass at any time.
		m.Problem = fmt.Sprintf("a probe guest could not be started (%v): run `hutch doctor`, and put right what it names", err)
		return m.Verdict
	}
	_ = fsutil.WriteJSON(c.memoryPath(r.Kind()), m) // the cost is another probe
	return m.Verdict
}

func advice(r runtime.Runtime) string {
	if r.Kind().Isolation == runtime.IsolationEmulatedVM {
		return "run `hutch setup --rebuild`, or try another kernel"
	}
	if r.Kind().Isolation == runtime.IsolationAppKernel {
		return "allow user namespaces, ptrace and seccomp, and run a container with --privileged"
	}
	return "if this host is itself a VM, turn on nested virtualization for it"
}

func (c *Catalog) bootProbe(ctx context.Context, r runtime.Runtime) ([]jail.Flaw, error) {
	c.SweepProbes(ctx)
	dir, unlock, err := c.newProbeFolder()
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer os.RemoveAll(dir) //nolint:errcheck // a later probe sweeps it
	machine, err := r.Probe(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer machine.Kill()
	agent, err := guest.Connect(ctx, machine)
	if err != nil {
		return nil, err
	}
	agent.Close()
	return runtime.Flaws(dir)
}

func (c *Catalog) newProbeFolder() (dir string, unlock func(), err error) {
	if err := os.MkdirAll(c.options.Data.Probes(), 0o700); err != nil {
		return "", nil, err
	}
	unlockAll, err := fsutil.Lock(filepath.Join(c.options.Data.Probes(), lockFile))
	if err != nil {
		return "", nil, err
	}
	defer unlockAll()
	if dir, err = os.MkdirTemp(c.options.Data.Probes(), "guest-"); err == nil {
		unlock, err = fsutil.Lock(filepath.Join(dir, lockFile))
	}
	return dir, unlock, err
}

// SweepProbes ends the guests of programs that were killed while they probed. What fails is tried again by the next probe.
func (c *Catalog) SweepProbes(ctx context.Context) {
	unlockAll, err := fsutil.Lock(filepath.Join(c.options.Data.Probes(), lockFile))
	if err != nil {
		return
	}
	defer unlockAll()
	entries, _ := os.ReadDir(c.options.Data.Probes())
	for _, entry := range entries {
		dir := filepath.Join(c.options.Data.Probes(), entry.Name())
		if unlock, err := fsutil.TryLock(filepath.Join(dir, lockFile)); err == nil {
			_ = runtime.Destroy(ctx, c.Sweeper(dir), dir)
			unlock()
		}
	}
}
