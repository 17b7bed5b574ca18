package e2b

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// envdVersion is what the SDKs tell features by. It is the lowest that has all of them.
	envdVersion = "0.6.4"
	clientID    = "hutch" // obsolete, and required

	stateRunning, statePaused = "running", "paused"
)

// never stands in for the end of a sandbox that has none, since the field is required.
var never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

var statesShownAs = map[string][]store.State{
	stateRunning: {store.Running, store.Starting, store.Resuming, store.Restoring},
	statePaused:  {store.Paused, store.Suspended, store.Stopped, store.Failed, store.Pausing, store.Suspending, store.Stopping},
}

var pauseModes = map[store.State]string{store.Paused: "full", store.Suspended: "full", store.Stopped: "filesystem", store.Failed: "filesystem"}

func isPaused(s control.Sandbox) bool { return slices.Contains(statesShownAs[statePaused], s.State) }

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
}

func identify(s control.Sandbox) identity {
	shown := identity{shownID(s.ID), s.Template, s.Template, clientID, envdVersion, s.Size.VCPU, s.Size.MemoryMiB}
	if s.FromSnapshot != "" {
		shown.TemplateID = unnamedSnapshot(s.FromSnapshot)
	}
	return shown
}

// connection is all that an SDK needs to use a sandbox.
type connection struct {
	identity
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func (c *call) connection(id string) (*connection, error) {
	sandbox, passes, err := c.Control.Passes(c.ctx, id)
	if err != nil {
		return nil, err
	}
	return &connection{identify(sandbox), passes.Access, passes.Traffic}, nil
}

func (c *call) replyConnection(status int, id string) error {
	shown, err := c.connection(id)
	if err != nil {
		return err
	}
	return c.reply(status, shown)
}

type listed struct {
	identity
	StartedAt       time.Time         `json:"startedAt"`
	EndAt           time.Time         `json:"endAt"`
	DiskSizeMB      int               `json:"diskSizeMB"`
	State           string            `json:"state"`
	Metadata        map[string]string `json:"metadata"`
	VolumeMounts    []volumeMount     `json:"volumeMounts"`
	PausedRetention *seconds          `json:"pausedRetentionSeconds"`
	ExpiresAt       *time.Time        `json:"expiresAt"`
}

func presentListed(s control.Sandbox) listed {
	lease := s.Lifetime.Lease
	shown := listed{
		identity: identify(s), StartedAt: s.CreatedAt, EndAt: cmp.Or(lease.Until, s.Lifetime.Deadline, never), DiskSizeMB: s.Size.DiskMiB,
		State: stateRunning, Metadata: map[string]string{}, VolumeMounts: presentMounts(s),
	}
	if deadline := s.Lifetime.Deadline; !deadline.IsZero() && deadline.Before(shown.EndAt) {
		shown.EndAt = deadline
	}
	for key, value := range s.Metadata {
		shown.Metadata[key] = fmt.Sprint(value)
	}
	if lease.Retention != 0 {
		shown.PausedRetention = new(seconds(lease.Retention / time.Second))
	}
	if isPaused(s) {
		if shown.State = statePaused; !s.LeaseEndsAt.IsZero() {
			shown.ExpiresAt = &s.LeaseEndsAt
		}
	}
	return shown
}

type detail struct {
	listed
	AllowInternetAccess bool            `json:"allowInternetAccess"`
	Network             networkSettings `json:"network"`
	Lifecycle           struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	PauseMode string `json:"pauseMode,omitempty"`
}

func presentDetail(s control.Sandbox) detail {
	shown := detail{listed: presentListed(s), AllowInternetAccess: isOpen(s.Policy()), Network: presentNetwork(s.Settings)}
	shown.Lifecycle.OnTimeout, shown.Lifecycle.AutoResume = "kill", s.Lifetime.WakeOnUse
	if action := s.Lifetime.Lease.Action; action == store.Suspend || action == store.Stop {
		shown.Lifecycle.OnTimeout = "pause"
	}
	// Neither mode holds for one whose node is lost: it has only what was last saved of it, if anything.
	if s.State != store.Failed || s.Reason != apiv1.ReasonNodeLost {
		shown.PauseMode = pauseModes[s.State]
	}
	return shown
}
