package control

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// The limits of a request. docs/api.md lists them.
const (
	maxNameBytes = 256
	maxPathBytes = 4096
	maxUserBytes = 256

	maxArguments     = 4096
	maxArgumentBytes = 128<<10 - 1 // Linux's own
	maxArgvBytes     = 256 << 10

	maxDuration = 10 * 365 * 24 * time.Hour
	maxSignal   = 64
)

// DefaultDiskMiB is the room that a sandbox has beside its template, unless one of them says otherwise.
const DefaultDiskMiB = 10 << 10

var (
	defaultSize = runtime.Size{VCPU: 1, MemoryMiB: 1024, DiskMiB: DefaultDiskMiB}
	minSize     = runtime.Size{VCPU: 1, MemoryMiB: 128, DiskMiB: 1}
	maxSize     = runtime.Size{VCPU: 32, MemoryMiB: 64 << 10, DiskMiB: 1 << 20}

	envLimits      = mapLimits{entries: 256, keyBytes: 128, valueBytes: 32 << 10, totalBytes: 128 << 10}
	metadataLimits = mapLimits{entries: 64, keyBytes: 128, valueBytes: 1024, totalBytes: 16 << 10}
	// attributeLimits keep a file's within the one block that ext4 has for them.
	attributeLimits = mapLimits{entries: 32, keyBytes: 250, valueBytes: 3072, totalBytes: 3072}

	envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// firstError reports one fault at a time, so that an error names one field.
func firstError(checks ...error) error {
	for _, err := range checks {
		if err != nil {
			return err
		}
	}
	return nil
}

func checkText(field, text string, maxBytes int) error {
	if len(text) > maxBytes {
		return errs.Field(field, "has %d bytes, and the limit is %d", len(text), maxBytes)
	} else if strings.Contains(text, "\x00") {
		return errs.Field(field, "must not contain a NUL")
	}
	return nil
}

// checkRange lets nil pass, as "not given".
func checkRange(field string, value *int, low, high int) error {
	if value != nil && (*value < low || *value > high) {
		return errs.Field(field, "must be from %d to %d, not %d", low, high, *value)
	}
	return nil
}

func checkNotNegative(field string, value int64) error {
	if value < 0 {
		return errs.Field(field, "must not be negative")
	}
	return nil
}

// checkDuration lets 0 pass, as "not given".
func checkDuration(field string, d time.Duration) error {
	if d < 0 || d > maxDuration {
		return errs.Field(field, "must be positive, and at most ten years")
	}
	return nil
}

func checkArgv(argv []string) error {
	if len(argv) == 0 || argv[0] == "" {
		return errs.Field("command", "must start with the name of a program")
	} else if len(argv) > maxArguments {
		return errs.Field("command", "has %d items, and the limit is %d", len(argv), maxArguments)
	}
	if err := checkText("command", strings.Join(argv, ""), maxArgvBytes); err != nil {
		return err
	}
	if i := slices.IndexFunc(argv, func(argument string) bool { return len(argument) > maxArgumentBytes }); i >= 0 {
		return errs.Field("command", "item %d has %d bytes, and Linux's limit is %d", i, len(argv[i]), maxArgumentBytes)
	}
	return nil
}

type mapLimits struct{ entries, keyBytes, valueBytes, totalBytes int }

func (l mapLimits) check(field string, texts map[string]string) error {
	if len(texts) > l.entries {
		return errs.Field(field, "has %d entries, and the limit is %d", len(texts), l.entries)
	}
	total := 0
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		switch {
		case key == "" || len(key) > l.keyBytes:
			return errs.Field(field, "the key %.64q must have 1 to %d bytes", key, l.keyBytes)
		case len(texts[key]) > l.valueBytes:
			return errs.Field(field, "the value of %q has %d bytes, and the limit is %d", key, len(texts[key]), l.valueBytes)
		case strings.Contains(key+texts[key], "\x00"):
			return errs.Field(field, "the entry %q must not contain a NUL", key)
		}
		total += len(key) + len(texts[key])
	}
	if total > l.totalBytes {
		return errs.Field(field, "has %d bytes in all, and the limit is %d", total, l.totalBytes)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !envName.MatchString(name) {
			return errs.Field("env", "%.64q is not a name: use letters, digits and _, and no digit first", name)
		}
	}
	return envLimits.check("env", env)
}

// checkSandboxEnv takes the names that images have too, such as a.b.
func checkSandboxEnv(env map[string]string) error {
	for name := range env {
		if strings.Contains(name, "=") {
			return errs.Field("env", "the name %.64q must not contain =", name)
		}
	}
	return envLimits.check("env", env)
}

func checkMetadata(metadata map[string]any) error {
	texts := map[string]string{}
	for key, value := range metadata {
		var valid bool
		switch value := value.(type) {
		case string:
			texts[key], valid = value, true
		case bool:
			texts[key], valid = "", true
		case json.Number:
			_, err := value.Int64()
			texts[key], valid = "", err == nil
		}
		if !valid {
			return errs.Field("metadata", "the value of %.64q must be a string, a 64-bit integer or a boolean", key)
		}
	}
	return metadataLimits.check("metadata", texts)
}
