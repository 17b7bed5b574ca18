package api

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const cpuPeriodMicroseconds = 100_000

var lifecycleRoutes = []route{
	manage(http.MethodPost, sandboxPath+":stop", "stopSandbox", "End a sandbox's processes, and keep its files.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, change(store.Stop)),
	manage(http.MethodPost, sandboxPath+":kill", "killSandbox", "Stop a sandbox without letting it write its caches out.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, change(store.Kill)),
	manage(http.MethodPost, sandboxPath+":start", "startSandbox", "Make a sandbox run, from its disk if it has stopped.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, change(store.Start)),
	manage(http.MethodPost, sandboxPath+":resume", "resumeSandbox", "Make a paused sandbox run on.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, change(store.Resume)),
	manage(http.MethodPost, sandboxPath+":restore", "restoreSandbox", "Make a suspended sandbox run on.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, change(store.Restore)),
	manage(http.MethodPatch, sandboxPath, "updateSandbox", "Change a sandbox's name, metadata, lifetime or network policy.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, updateSandbox),
	manage(http.MethodPost, sandboxPath+":set_timeout", "setSandboxTimeout", "Change the idle timeout.",
		apiv1.ScopeManage, keyed, http.StatusOK, setTimeout),
	manage(http.MethodGet, sandboxPath+"/stats", "getSandboxStats", "Say what a running sandbox uses.",
		apiv1.ScopeRead, 0, http.StatusOK, getStats),
}

var refusedInUpdate = map[string]string{
	"resources":    "cannot be changed: create another sandbox",
	"idle_timeout": "is changed with :set_timeout",
}

func updateSandbox(c *call, r apiv1.UpdateSandboxRequest) (apiv1.Accepted, error) {
	network, err := c.policyChangeIn()
	request := control.UpdateRequest{Name: r.Name, Metadata: r.Metadata, Lifetime: time.Duration(r.Lifetime), Network: network}
	err = cmp.Or(err, c.refuse(refusedInUpdate))
	if update := r.AutoLifecycle; update != nil && err == nil {
		request.Idle = &control.IdleRequest{}
		if update.Mode == "set" && update.Policy != nil {
			request.Idle.Policy, err = idlePolicy(update.Policy)
		} else if update.Mode != "inherit_template_default" {
			err = errs.Field("auto_lifecycle.mode", "must be set, with a policy, or inherit_template_default")
		}
	}
	if err != nil {
		return apiv1.Accepted{}, err
	}
	return c.accept(func() (store.Operation, error) {
		return c.Control.Update(c.ctx, c.key(), c.parameters["sandbox_id"], request)
	})
}

func setTimeout(c *call, r apiv1.SetTimeoutRequest) (apiv1.SetTimeoutResponse, error) {
	s, err := c.Control.SetIdleTimeout(c.ctx, c.key(), c.parameters["sandbox_id"], time.Duration(r.Timeout))
	return apiv1.SetTimeoutResponse{SandboxID: s.ID, IdleTimeout: r.Timeout, ExpiresAt: orNull(s.IdleAt)}, err
}

func getStats(c *call, _ none) (apiv1.Stats, error) {
	s, stats, err := c.Control.Stats(c.ctx, c.parameters["sandbox_id"])
	milliCPU := int64(1000 * s.Size.VCPU)
	milliCPU = min(milliCPU, cmp.Or(s.Limits.MilliCPU, milliCPU))
	return apiv1.Stats{
		SandboxID: s.ID,
		CPUMax:    fmt.Sprint(milliCPU*cpuPeriodMicroseconds/1000, cpuPeriodMicroseconds), CPUUsageUsec: stats.CPUTime.Microseconds(),
		MemoryMax: uint64(s.Size.MemoryMiB) << 20, MemoryCurrent: stats.MemoryBytes, HostMemoryBytes: stats.HostMemoryBytes,
		DiskMax: uint64(s.Size.DiskMiB) << 20, DiskCurrent: stats.DiskBytes,
		PIDsMax: stats.MaxProcesses, PIDsCurrent: stats.Processes,
		NetworkStats: presentNetworkStats(stats.Network),
	}, err
}

// The kinds of use, in an AutoLifecycle.
const (
	useAccess  = "access"
	useCommand = "command"
	inactivity = "inactivity"
)

func idlePolicy(given *apiv1.AutoLifecycle) (*store.Idle, error) {
	if given == nil {
		return nil, nil
	}
	var policy store.Idle
	for _, use := range cmp.Or(given.Wake, &apiv1.WakeRule{}).On {
		if use != useAccess && use != useCommand {
			return nil, errs.Field("auto_lifecycle.wake.on", "%.64q is not access or command", use)
		}
		policy.WakeOnUse, policy.WakeOnCommand = policy.WakeOnUse || use == useAccess, policy.WakeOnCommand || use == useCommand
	}
	for name, set := range given.ConditionSets {
		if set.Kind != inactivity || !slices.Contains([]string{"", useAccess, useCommand}, set.ActivitySource) {
			return nil, errs.Field("auto_lifecycle.condition_sets",
				"%.64q must be of the kind inactivity, with the source access or command: a guest cannot keep itself awake", name)
		}
	}
	for _, stage := range given.Stages {
		set, known := given.ConditionSets[stage.ConditionSet]
		if !known {
			return nil, errs.Field("auto_lifecycle.stages", "there is no condition set %.64q", stage.ConditionSet)
		}
		policy.Stages = append(policy.Stages,
			store.Stage{After: time.Duration(stage.At), Action: store.Action(stage.Action), OnlyCommands: set.ActivitySource == useCommand})
	}
	return &policy, nil
}

func presentPolicy(idle store.Idle) *apiv1.AutoLifecycle {
	if idle.IdleTimeout != 0 {
		return nil
	}
	shown := &apiv1.AutoLifecycle{Wake: &apiv1.WakeRule{On: []string{}}, ConditionSets: map[string]apiv1.ConditionSet{}}
	if idle.WakeOnUse {
		shown.Wake.On = append(shown.Wake.On, useAccess)
	}
	if idle.WakeOnCommand {
		shown.Wake.On = append(shown.Wake.On, useCommand)
	}
	for _, stage := range idle.Stages {
		use := useAccess
		if stage.OnlyCommands {
			use = useCommand
		}
		shown.ConditionSets[use+"_idle"] = apiv1.ConditionSet{Kind: inactivity, ActivitySource: use}
		shown.Stages = append(shown.Stages, apiv1.Stage{ConditionSet: use + "_idle", At: apiv1.Duration(stage.After), Action: string(stage.Action)})
	}
	return shown
}
