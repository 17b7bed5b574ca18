package e2b

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var lifecycleRoutes = []route{
	withKey("DELETE "+sandboxPath, apiv1.ScopeManage, killSandbox),
	withKey("POST "+sandboxPath+"/connect", apiv1.ScopeManage, connectSandbox),
	withKey("POST /v2"+sandboxPath+"/connect", apiv1.ScopeManage, connectSandbox),
	withKey("POST "+sandboxPath+"/pause", apiv1.ScopeManage, pauseSandbox),
	withKey("POST "+sandboxPath+"/timeout", apiv1.ScopeManage, setTimeout),
	withKey("PUT "+sandboxPath+"/paused-retention", apiv1.ScopeManage, setRetention),
}

// defaultTimeout is also the least that a sandbox gets when traffic resumes it.
const defaultTimeout seconds = 300

var errNoTime = errs.Field("timeout", "must be at least a second")

type seconds int64

// duration saturates, so that control sees a number that is too large as one.
func (s seconds) duration() time.Duration {
	const most = math.MaxInt64 / seconds(time.Second)
	return time.Duration(min(max(s, -most), most)) * time.Second
}

func (s seconds) renewal() time.Duration { return max(s, defaultTimeout).duration() }

func (s seconds) fromNow() control.LeaseUpdate {
	return control.LeaseUpdate{For: new(s.duration()), Renewal: s.renewal()}
}

type lifecycleSettings struct {
	Timeout         *seconds `json:"timeout"`
	AutoPause       bool     `json:"autoPause"`
	AutoPauseMemory *bool    `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	PausedRetention seconds `json:"pausedRetentionSeconds"`
}

func isFalse(given *bool) bool { return given != nil && !*given }

func (s lifecycleSettings) addTo(request *control.SandboxRequest) error {
	timeout := *cmp.Or(s.Timeout, new(defaultTimeout))
	request.Idle.Policy = &store.Idle{WakeOnUse: s.AutoResume.Enabled}
	request.Lease = &control.LeaseRequest{
		For: timeout.duration(), Action: store.Delete, Renewal: timeout.renewal(), Retention: s.PausedRetention.duration(),
	}
	switch {
	case timeout == 0:
		return errNoTime
	case s.AutoPause && isFalse(s.AutoPauseMemory) && s.AutoResume.Enabled:
		return errs.Field("autoResume", "cannot be given with a pause that keeps only the files")
	case s.AutoPause && isFalse(s.AutoPauseMemory):
		request.Lease.Action = store.Stop
	case s.AutoPause:
		request.Lease.Action = store.Suspend
	}
	return nil
}

func (c *call) change(action store.Action, options store.OperationOptions) error {
	_, err := c.complete(c.Control.Change(c.ctx, "", c.sandbox, action, options))
	return err
}

func (c *call) update(request control.UpdateRequest) error {
	_, err := c.complete(c.Control.Update(c.ctx, "", c.sandbox, request))
	return err
}

// done ends a call whose success has no content.
func (c *call) done(err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

func killSandbox(c *call) error { return c.done(c.change(store.Delete, store.OperationOptions{})) }

func pauseSandbox(c *call) error {
	var asked struct {
		Memory *bool `json:"memory"`
		// RequireHealthyGuest is moot, since every pause needs the agent's answer.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	switch {
	case err != nil:
		return err
	case isPaused(sandbox):
		return errs.New(errs.Conflict, "the sandbox is paused already")
	case isFalse(asked.Memory):
		return c.done(c.change(store.Stop, store.OperationOptions{}))
	default:
		return c.done(c.change(store.Suspend, store.OperationOptions{}))
	}
}

func connectSandbox(c *call) error {
	asked := struct {
		Timeout  seconds `json:"timeout"`
		Memory   *bool   `json:"memory"`
		CPUCount int     `json:"cpuCount"`
		MemoryMB int     `json:"memoryMB"`
	}{Timeout: defaultTimeout}
	if err := c.decode(&asked); err != nil {
		return err
	}
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	if size := sandbox.Size; err != nil {
		return err
	} else if cmp.Or(asked.CPUCount, size.VCPU) != size.VCPU || cmp.Or(asked.MemoryMB, size.MemoryMiB) != size.MemoryMiB {
		return errs.New(errs.Invalid, "cpuCount, memoryMB: hutch does not support resizing a sandbox")
	} else if asked.Timeout < 0 {
		return errs.Field("timeout", "must not be negative")
	}
	// A sandbox that was made at another door, with no timeout, must not get one from being connected to.
	lease := control.LeaseUpdate{For: new(asked.Timeout.duration()), OnlyLonger: true}
	status := http.StatusOK
	if sandbox.State != store.Running {
		options := store.OperationOptions{DiscardMemory: isFalse(asked.Memory) && isPaused(sandbox)}
		if err := c.change(store.Wake, options); err != nil {
			return err
		}
		status, lease.OnlyLonger = http.StatusCreated, sandbox.Lifetime.Lease.Until.IsZero() || asked.Timeout == 0
	}
	if err := c.update(control.UpdateRequest{Lease: lease, Passes: true}); err != nil {
		return err
	}
	return c.replyConnection(status, c.sandbox)
}

func setTimeout(c *call) error {
	var asked struct {
		Timeout *seconds `json:"timeout"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	} else if asked.Timeout == nil {
		return errs.Field("timeout", "is required")
	}
	return c.done(c.update(control.UpdateRequest{Lease: asked.Timeout.fromNow()}))
}

func setRetention(c *call) error {
	var asked struct {
		Retention seconds `json:"pausedRetentionSeconds"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.done(c.update(control.UpdateRequest{Lease: control.LeaseUpdate{Retention: new(asked.Retention.duration())}}))
}
