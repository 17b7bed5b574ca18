package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// Installation checks that hutch is whole, and that `hutch setup` has run.
func Installation(data datadir.Dir, agentPath string) []Finding {
	guestKernel, kernelErr := kernel.NewStore(data.Kernels()).Current()
	if kernelErr != nil {
		guestKernel = &kernel.Kernel{}
	}
	template, templateErr := image.NewStore(data.Templates()).Resolve(apiv1.DefaultTemplate)
	if templateErr != nil {
		templateErr = errs.New(errs.Precondition, "there is no usable template %s: run `hutch setup`", apiv1.DefaultTemplate)
	}
	return []Finding{
		required("agent", microvm.CheckAgent(agentPath), "%s", agentPath),
		required("kernel", kernelErr, "%s", guestKernel.Release),
		required("template", templateErr, "%s is %s", apiv1.DefaultTemplate, template.Digest),
	}
}

// Runtimes boots a probe guest on each runtime.
func Runtimes(ctx context.Context, runtimes *catalog.Catalog) []Finding {
	verdicts := runtimes.Survey(ctx)
	findings := []Finding{kvm(verdicts)}
	for _, v := range verdicts {
		findings = append(findings, judge(v))
	}
	return findings
}

func judge(v catalog.Verdict) Finding {
	check := v.Kind.Name
	if v.Kind.Isolation == runtime.IsolationEmulatedVM {
		check += "-emulated"
	}
	switch {
	case len(v.Flaws) > 0:
		return Finding{check, Warning, fmt.Sprintf("version %s booted a guest, but its jail falls short: %s",
			v.Parts.RuntimeVersion, v.Flaws), "install an official release; Firecracker has its seccomp filter only when built for musl"}
	case v.Works():
		return fine(check, "version %s booted a guest in %s", v.Parts.RuntimeVersion, v.Took.Round(time.Millisecond))
	default:
		return problem(check, Warning, v.Problem)
	}
}

func kvm(verdicts []catalog.Verdict) Finding {
	if err := microvm.CheckKVM(); err != nil {
		return problem("kvm", Warning, err.Error())
	}
	onKVM := slices.DeleteFunc(slices.Clone(verdicts), func(v catalog.Verdict) bool { return v.Kind.Isolation != runtime.IsolationVM })
	if slices.ContainsFunc(onKVM, catalog.Verdict.Works) {
		return fine("kvm", "a guest booted on it")
	}
	if i := slices.IndexFunc(onKVM, catalog.Verdict.Tried); i >= 0 {
		return problem("kvm", Warning, "/dev/kvm opens, but "+onKVM[i].Problem)
	}
	return Finding{"kvm", Warning, "/dev/kvm opens, but no guest could be tried on it", "put right what firecracker or qemu lacks"}
}

// DefaultRuntime checks the runtime that requests get unless they name one. It probes only what is not known yet.
func DefaultRuntime(ctx context.Context, runtimes *catalog.Catalog) Finding {
	chosen, why, err := runtimes.Explain(ctx, "", "")
	if err != nil {
		return problem("runtime", Failure, err.Error())
	} else if chosen.Kind().Isolation == runtime.IsolationEmulatedVM {
		return emulated(why)
	}
	return fine("runtime", "%s", why)
}

func emulated(what string) Finding {
	return Finding{"runtime", Warning, what + ". Emulation is slow, and is not a security boundary", "run hostile code only on a host where KVM or gVisor works"}
}
