// Package catalog knows every runtime, and which of them work on this host.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/firecracker"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
)

// Auto names the best runtime that works, and as QEMU's accelerator, KVM if that works.
const Auto = "auto"

// QEMU's accelerators.
const (
	AccelKVM      = "kvm"
	AccelEmulated = "tcg"
)

// DefaultProbeTimeout is several times what a guest needs to boot on KVM.
const DefaultProbeTimeout = 5 * time.Second

// canonicalNames holds every name that a request may use. Those of runtimes that hutch lacks can be given aliases.
var canonicalNames = map[string]string{
	Auto: Auto, qemu.Name: qemu.Name,
	firecracker.Name: firecracker.Name, "fc": firecracker.Name,
	gvisor.Name: gvisor.Name, "gv": gvisor.Name,
	"cloud-hypervisor": "cloud-hypervisor", "ch": "cloud-hypervisor",
}

// Options are the operator's settings. Only Data and Agent are required.
type Options struct {
	Data  datadir.Dir
	Agent string // the path of hutch-agent, which has hutch-runsc beside it

	Default string            // for requests that name no runtime
	Aliases map[string]string // from a name in a request to the runtime that serves it

	// RequireIsolation rules out the runtimes that are weaker.
	RequireIsolation string

	Firecracker  string
	QEMU         string
	QEMUAccel    string
	ProbeTimeout time.Duration
	JailUsers    jail.Users

	// Log, if set, is told what auto chose, and why.
	Log *slog.Logger
}

// Catalog is safe for concurrent use.
type Catalog struct {
	options Options
	all     []runtime.Runtime // best first

	probing sync.Mutex
	// announced holds the choices and warnings that are in the log.
	announced sync.Map
	// quickBoots counts the probe guests that booted well within their deadline, which shows that the host was not busy.
	quickBoots atomic.Int64
}

// New checks the settings, and touches nothing.
func New(o Options) (*Catalog, error) {
	o.QEMUAccel = cmp.Or(o.QEMUAccel, Auto)
	o.ProbeTimeout = cmp.Or(o.ProbeTimeout, DefaultProbeTimeout)
	if !slices.Contains([]string{Auto, AccelKVM, AccelEmulated}, o.QEMUAccel) {
		return nil, errs.Field("--qemu-accel", "%q is not auto, kvm or tcg", o.QEMUAccel)
	}
	err := checkIsolation("--require-isolation", o.RequireIsolation)
	if err != nil {
		return nil, err
	}
	if o.Default, err = canonical("--runtime", cmp.Or(o.Default, Auto)); err != nil {
		return nil, err
	}
	if o.Aliases, err = canonicalAliases(o.Aliases); err != nil {
		return nil, err
	}
	return &Catalog{options: o, all: []runtime.Runtime{
		microvm.New(firecracker.Driver{Program: o.Firecracker, Installed: o.Data.Firecracker()}, o.Data, o.Agent, o.JailUsers),
		microvm.New(&qemu.Driver{Program: o.QEMU}, o.Data, o.Agent, o.JailUsers),
		gvisor.New(o.Data, o.Agent, o.JailUsers),
		microvm.New(&qemu.Driver{Program: o.QEMU, Emulated: true}, o.Data, o.Agent, o.JailUsers),
	}}, nil
}

func canonical(field, name string) (string, error) {
	if canonical, known := canonicalNames[name]; known {
		return canonical, nil
	}
	return "", errs.Field(field, "%.64q is not a runtime: use auto, firecracker, qemu or gvisor", name)
}

func checkIsolation(field, name string) error {
	if name != "" && !slices.Contains(runtime.Isolations, runtime.Isolation(name)) {
		return errs.Field(field, "%.64q is not one of %s", name, runtime.Isolations)
	}
	return nil
}

func canonicalAliases(given map[string]string) (map[string]string, error) {
	aliases := map[string]string{}
	for from, to := range given {
		from, err := canonical("--runtime-alias", from)
		if err != nil {
			return nil, err
		}
		if aliases[from], err = canonical("--runtime-alias", to); err != nil {
			return nil, err
		}
	}
	return aliases, nil
}

// Of returns the runtime that made a machine, whether or not it works today.
func (c *Catalog) Of(kind runtime.Kind) (runtime.Runtime, error) {
	for _, r := range c.all {
		if r.Kind() == kind {
			return r, nil
		}
	}
	return nil, errs.New(errs.Precondition, "the sandbox needs the runtime %s, which a newer hutch has: upgrade hutch", kind)
}

// Sweeper returns a runtime that can stop whatever lives in a machine's folder, however little of that was made.
func (c *Catalog) Sweeper(dir string) runtime.Runtime {
	description, _ := runtime.Describe(dir)
	if maker, err := c.Of(description.Parts.Runtime); err == nil {
		return maker
	}
	return c.all[0]
}

// Choose returns the best runtime of that name that boots a guest here. An empty name means the operator's default.
func (c *Catalog) Choose(ctx context.Context, name string) (runtime.Runtime, error) {
	return c.ChooseAtLeast(ctx, name, "")
}

// ChooseAtLeast is Choose, among the runtimes with at least that isolation, and the one that the operator requires.
func (c *Catalog) ChooseAtLeast(ctx context.Context, name, isolation string) (runtime.Runtime, error) {
	chosen, _, err := c.Explain(ctx, name, isolation)
	return chosen, err
}

// Explain is ChooseAtLeast, and also says in one line what it chose and why.
func (c *Catalog) Explain(ctx context.Context, name, isolation string) (_ runtime.Runtime, why string, _ error) {
	candidates, name, err := c.eligible(name, isolation)
	if err != nil {
		return nil, "", err
	}
	verdicts, settled := c.recall(candidates)
	if !settled {
		if verdicts, err = c.probeUntilOneWorks(ctx, candidates); err != nil {
			return nil, "", err
		}
	}
	chosen, err := best(name, candidates, verdicts)
	if err != nil {
		return nil, "", err
	}
	why = explain(name, verdicts)
	if _, told := c.announced.LoadOrStore(why, true); !told && c.options.Log != nil && strings.HasPrefix(name, Auto) {
		c.options.Log.Info(why)
	}
	if flaws := verdicts[len(verdicts)-1].Flaws; len(flaws) > 0 && c.options.Log != nil {
		if _, told := c.announced.LoadOrStore(chosen.Kind(), true); !told {
			c.options.Log.Warn("a runtime's jail falls short: run `hutch doctor`", "runtime", chosen.Kind().String(), "flaws", fmt.Sprint(flaws))
		}
	}
	return chosen, why, nil
}

// eligible returns the runtimes that may serve a request, best first, and what to call the request.
func (c *Catalog) eligible(name, isolation string) (candidates []runtime.Runtime, asked string, _ error) {
	name, err := canonical("runtime", cmp.Or(name, c.options.Default))
	if err = cmp.Or(err, checkIsolation("require_isolation", isolation)); err != nil {
		return nil, "", err
	}
	required := runtime.Isolation(isolation)
	if operators := runtime.Isolation(c.options.RequireIsolation); operators.AtLeast(required) {
		required = operators
	}
	named := c.candidates(name)
	candidates = slices.DeleteFunc(slices.Clone(named), func(r runtime.Runtime) bool { return !r.Kind().Isolation.AtLeast(required) })
	if len(candidates) < len(named) {
		name += " with the isolation " + string(required)
	}
	if len(candidates) == 0 && len(named) > 0 {
		return nil, "", errs.New(errs.Precondition, "the isolation %s is required, and %s has less: choose another runtime",
			required, named[0].Kind()).With("reason", "runtime_unavailable")
	}
	return candidates, name, nil
}

// explain takes the verdicts up to the first that works. It leaves out the fixes, which come after each problem's last colon.
func explain(name string, verdicts []Verdict) string {
	choice := fmt.Sprintf("%s chose %s", name, verdicts[len(verdicts)-1].Kind)
	var reasons []string
	for _, verdict := range verdicts[:len(verdicts)-1] {
		problem := verdict.Problem
		if at := strings.LastIndex(problem, ": "); at >= 0 {
			problem = problem[:at]
		}
		reasons = append(reasons, fmt.Sprintf("%s: %s", verdict.Kind, problem))
	}
	if len(reasons) == 0 {
		return choice + ", the first choice, which boots a guest here"
	}
	return choice + ", because " + strings.Join(reasons, "; ")
}

// Survey probes every runtime afresh, best first, and remembers the answers.
func (c *Catalog) Survey(ctx context.Context) []Verdict {
	verdicts := make([]Verdict, len(c.all))
	var probes sync.WaitGroup
	for i, r := range c.all {
		probes.Go(func() { verdicts[i] = c.probe(ctx, r) })
	}
	probes.Wait()
	return verdicts
}

func (c *Catalog) candidates(name string) []runtime.Runtime {
	name = cmp.Or(c.options.Aliases[name], name)
	return slices.DeleteFunc(slices.Clone(c.all), func(r runtime.Runtime) bool {
		kind := r.Kind()
		emulated := kind.Isolation == runtime.IsolationEmulatedVM
		ruledOut := kind.Name == qemu.Name && c.options.QEMUAccel != Auto && emulated != (c.options.QEMUAccel == AccelEmulated)
		return ruledOut || name != Auto && name != kind.Name
	})
}

func best(name string, candidates []runtime.Runtime, verdicts []Verdict) (runtime.Runtime, error) {
	var reasons []string
	for i, verdict := range verdicts {
		if verdict.Works() {
			return candidates[i], nil
		}
		reasons = append(reasons, fmt.Sprintf("%s: %s", verdict.Kind, verdict.Problem))
	}
	summary := "the runtime " + name + " does not work on this host"
	if condition, isAuto := strings.CutPrefix(name, Auto); isAuto {
		summary = "no runtime" + condition + " works on this host"
	} else if len(candidates) == 0 {
		reasons = []string{"hutch does not have it: leave the runtime out, or start the server with --runtime-alias " + name + "=auto"}
	} else {
		summary += " (--runtime-alias " + name + "=auto on the server would take another)"
	}
	return nil, errs.New(errs.Precondition, "%s. %s", summary, strings.Join(reasons, ". ")).With("reason", "runtime_unavailable")
}
