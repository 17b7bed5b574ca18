package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The limits of one request's marked values. docs/audit.md lists them.
const (
	maxMarked      = 32
	maxMarkedBytes = 32 << 10
)

// marked are the values that a request wants masked, with the part of it that is likely to hold them. The JSON is a stored
// format, which is only ever stored sealed.
type marked struct {
	Values []string          `json:"values,omitempty"`
	Env    map[string]string `json:"env,omitempty"`    // a sandbox's
	Launch *wire.Command     `json:"launch,omitempty"` // a command's, until it starts
}

// checkMarked never repeats a value.
func checkMarked(values []string) error {
	if len(values) > maxMarked {
		return errs.Field("redact", "has %d values, and the limit is %d", len(values), maxMarked)
	}
	for i, value := range values {
		if len(strings.TrimSpace(value)) < minSecretBytes || len(value) > maxSecretBytes {
			return errs.Field(fmt.Sprintf("redact[%d]", i), "must have %d to %d bytes", minSecretBytes, maxSecretBytes)
		}
	}
	return firstError(checkText("redact", strings.Join(values, ""), maxMarkedBytes), checkUTF8("redact", strings.Join(values, " ")))
}

// markedName is what they are sealed under. No secret has such a name.
func markedName(project string) string { return sealedAs(project, "marked values") }

func (c *Control) seal(project string, m marked) (string, error) {
	text, _ := json.Marshal(m) // plain data
	return c.options.Vault.Seal(markedName(project), string(text))
}

// unseal takes "" as nothing marked.
func (c *Control) unseal(project, sealed string) (m marked, err error) {
	if sealed == "" {
		return m, nil
	}
	text, err := c.options.Vault.Open(markedName(project), sealed)
	if errors.Is(err, errs.Precondition) {
		return m, errs.New(errs.Precondition, "the values to redact were stored under a key that the server no longer has: restore that")
	} else if err != nil {
		return m, err
	}
	return m, json.Unmarshal([]byte(text), &m)
}

// maskOf is nil for no values.
func maskOf(values []string) *mask.Mask {
	if len(values) == 0 {
		return nil
	}
	m := &mask.Mask{}
	for _, value := range values {
		m.Add(value)
		m.Add(strings.ReplaceAll(value, "\n", "\r\n")) // as a terminal shows it
	}
	return m
}

func (c *Control) unsealMask(project, sealed string) (*mask.Mask, error) {
	m, err := c.unseal(project, sealed)
	return maskOf(m.Values), err
}

// recoverMask lets the server start without the key. Nothing that needs the values then runs or is followed.
func (c *Control) recoverMask(project, id, sealed string) *mask.Mask {
	hide, err := c.unsealMask(project, sealed)
	if err != nil {
		c.log.Warn("cannot read the values to redact", "id", id, "error", err)
	}
	return hide
}

// markSandbox moves the environment out of the plain settings.
func (c *Control) markSandbox(project string, s *store.Settings, values []string) (err error) {
	if len(values) > 0 {
		s.Marked, err = c.seal(project, marked{Values: values, Env: s.Env})
		s.Env = nil
	}
	return err
}

// unmark undoes markSandbox.
func (c *Control) unmark(project string, s *store.Settings) (values []string, err error) {
	m, err := c.unseal(project, s.Marked)
	s.Env, s.Marked = overlay(s.Env, m.Env), ""
	return m.Values, err
}

// launchFor gives what the agent is to start, and the sandbox's marked values with the command's.
func (c *Control) launchFor(sandbox store.Sandbox, r CommandRequest) (launch wire.Command, values []string, err error) {
	values, err = c.unmark(sandbox.ProjectID, &sandbox.Settings)
	return r.launchIn(sandbox), slices.Concat(values, r.Redact), err
}

// pendingCommand gives the record of one that is yet to start.
func (c *Control) pendingCommand(sandbox store.Sandbox, r CommandRequest) (store.Command, error) {
	launch, values, err := c.launchFor(sandbox, r)
	command := store.Command{ID: launch.ID, Traits: store.Traits{Terminal: launch.Terminal != nil}}
	if err != nil || len(values) == 0 {
		command.Progress.Launch = &launch
		return command, err
	}
	// Apart, since the launch is forgotten at the start, and the values are needed for as long as there is output.
	if command.Marked, err = c.seal(sandbox.ProjectID, marked{Values: values}); err == nil {
		command.Progress.SealedLaunch, err = c.seal(sandbox.ProjectID, marked{Launch: &launch})
	}
	return command, err
}

// openLaunch undoes pendingCommand.
func (c *Control) openLaunch(command store.Command) (wire.Command, *mask.Mask, error) {
	if command.Progress.Launch != nil {
		return *command.Progress.Launch, nil, nil
	}
	m, err := c.unseal(command.ProjectID, command.Progress.SealedLaunch)
	if err != nil {
		return wire.Command{}, nil, err
	}
	hide, err := c.unsealMask(command.ProjectID, command.Marked)
	return *m.Launch, hide, err
}

// masks hide the values of several requests. Those that are nil hide nothing.
type masks []*mask.Mask

// masksIn returns a sandbox's, and those of its commands that may still run.
func (c *Control) masksIn(sandbox string) (all masks) {
	c.withEntry(sandbox, func(e *entry) {
		all = append(append(all, e.mask), e.codeMasks...)
		for _, s := range e.commands {
			all = append(all, s.mask)
		}
	})
	return slices.DeleteFunc(all, func(m *mask.Mask) bool { return m == nil })
}

// text has each mask search the original, since one's value may hold another's.
func (all masks) text(original string) string {
	masked := []byte(original)
	for _, m := range all {
		if m == nil {
			continue
		}
		for i, b := range []byte(m.String(original)) {
			if b != original[i] {
				masked[i] = b
			}
		}
	}
	return string(masked)
}

func (all masks) texts(originals []string) []string {
	masked := slices.Clone(originals)
	for i := range masked {
		masked[i] = all.text(masked[i])
	}
	return masked
}

// failure returns err itself unless that quotes a value.
func (all masks) failure(err error) error {
	if err == nil || all.text(err.Error()) == err.Error() {
		return err
	}
	classified := errs.From(err)
	return &errs.Error{Class: classified.Class, Message: all.text(classified.Message), Details: classified.Details}
}
