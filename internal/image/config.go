package image

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// How long a template's readiness command may take to succeed.
const (
	DefaultReadyTimeout = time.Minute
	MaxReadyTimeout     = 10 * time.Minute
)

// Config is how commands run in a template's sandboxes, unless they say otherwise.
//
// Its JSON is part of a template's digest: keep the order, and let a new field be omitted when it is empty.
type Config struct {
	User    string            `json:"user,omitempty"`    // "" is root
	WorkDir string            `json:"workdir,omitempty"` // "" is the user's home
	Env     map[string]string `json:"env,omitempty"`

	// These are kept for builds on the template, and for its users to read. No sandbox acts on them.
	Entrypoint   []string          `json:"entrypoint,omitempty"`
	Cmd          []string          `json:"cmd,omitempty"`
	Shell        []string          `json:"shell,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	ExposedPorts []string          `json:"exposed_ports,omitempty"` // such as "80/tcp"
	Volumes      []string          `json:"volumes,omitempty"`
	StopSignal   string            `json:"stop_signal,omitempty"`
	OnBuild      []string          `json:"on_build,omitempty"`

	// Start runs at every boot, and stays. A boot is over once Ready, which is repeated, has succeeded.
	Start        []string      `json:"start,omitempty"`
	Ready        []string      `json:"ready,omitempty"`
	ReadyTimeout time.Duration `json:"ready_timeout_ns,omitempty"` // 0 is DefaultReadyTimeout
	// StartPlace, if there is one, is for those two commands, instead of User, WorkDir and Env.
	StartPlace *Place `json:"start_place,omitempty"`

	// BuildEnv is for the steps of recipes that build on the template. No command in a sandbox gets it.
	BuildEnv map[string]string `json:"build_env,omitempty"`
	// Size is that of a sandbox whose create names none.
	Size Size `json:"size,omitzero"`
}

// Place is whom a command runs as, where, and with which variables.
type Place struct {
	User    string            `json:"user,omitempty"`
	WorkDir string            `json:"workdir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
}

// Size has 0 for what is left to the server.
type Size struct {
	VCPU      int `json:"vcpu,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Or fills in what s leaves out.
func (s Size) Or(other Size) Size {
	return Size{cmp.Or(s.VCPU, other.VCPU), cmp.Or(s.MemoryMiB, other.MemoryMiB), cmp.Or(s.DiskMiB, other.DiskMiB)}
}

// PlaceOfStart is that of the start and readiness commands.
func (c Config) PlaceOfStart() Place { return *cmp.Or(c.StartPlace, &Place{c.User, c.WorkDir, c.Env}) }

// Validate refuses what Add would.
func (c Config) Validate() error {
	if !isText(c.User) {
		return errs.Field("user", "must be UTF-8 without NUL")
	}
	if !isText(c.WorkDir) || c.WorkDir != "" && !path.IsAbs(c.WorkDir) {
		return errs.Field("workdir", "must be an absolute path, in UTF-8 without NUL")
	}
	for key, value := range c.Env {
		if key == "" || strings.Contains(key, "=") || !isText(key) || !isText(value) {
			return errs.Field("env", "%q must be a name without \"=\", and it and its value UTF-8 without NUL", key)
		}
	}
	for name, argv := range map[string][]string{"start": c.Start, "ready": c.Ready} {
		if len(argv) > 0 && argv[0] == "" || slices.ContainsFunc(argv, func(arg string) bool { return !isText(arg) }) {
			return errs.Field(name, "must be a program and its arguments, in UTF-8 without NUL")
		}
	}
	if c.ReadyTimeout < 0 || c.ReadyTimeout > MaxReadyTimeout {
		return errs.Field("ready_timeout", "must be from 0 to %v", MaxReadyTimeout)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }
