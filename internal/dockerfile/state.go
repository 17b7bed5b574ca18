package dockerfile

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	// DefaultPath is the PATH of a base that has none.
	DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	authorLabel = "org.opencontainers.image.authors"
	maxSignal   = 64
	maxPorts    = 1 << 16
)

var portPattern = regexp.MustCompile(`^(?:.*:)?(\d+)(?:-(\d+))?(?:/(tcp|udp|sctp))?$`)

// State is a stage's settings, as its steps change them.
type State struct {
	Config image.Config
	// HealthCheck is the command of the last HEALTHCHECK.
	HealthCheck []string

	plan   *Plan
	stage  *Stage
	args   variables
	hasCmd bool
	// room is what remains of maxExpandedBytes.
	room int
}

// Begin starts a stage on a base's settings, or on the last state of the stage that is its base. It returns the base's
// ONBUILD triggers, which come before the stage's own steps.
func (p *Plan) Begin(stage *Stage, base State) (*State, []Step, error) {
	s := &State{
		Config: base.Config, HealthCheck: base.HealthCheck,
		plan: p, stage: stage, args: merged(base.args), room: maxExpandedBytes,
	}
	s.Config.Env = merged(variables{"PATH": DefaultPath}, base.Config.Env)
	maps.DeleteFunc(s.args, func(name, _ string) bool { _, isEnv := s.Config.Env[name]; return isEnv })
	s.Config.Labels, s.Config.OnBuild = merged(base.Config.Labels), nil
	var triggers []Step
	for _, text := range base.Config.OnBuild {
		steps, err := parse([]byte(text))
		if err == nil && len(steps) != 1 {
			err = invalid("it is not one instruction")
		}
		if err != nil {
			return nil, nil, invalid("the base's ONBUILD %s: %w", Shown(text), err)
		}
		steps[0].Line, steps[0].Text = stage.From.Line, "ONBUILD "+steps[0].Text
		triggers = append(triggers, steps[0])
	}
	return s, triggers, nil
}

func merged(layers ...variables) variables {
	all := variables{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

// Apply takes a step's settings, and returns what it does to files, or nil.
func (s *State) Apply(step Step) (Action, error) {
	if arg, ok := step.command.(*instructions.ArgCommand); ok {
		return nil, s.plan.declare(arg, s.args, func(word string) (string, error) { return s.variables().expand(step.escape, word) })
	}
	// All of a step sees the variables as they were before it.
	before := s.variables()
	expand := func(word string) (string, error) {
		expanded, err := before.expand(step.escape, word)
		if s.room -= len(expanded); s.room < 0 {
			return "", errs.New(errs.TooLarge, "the stage's variables expand past %d MiB", maxExpandedBytes>>20)
		}
		return expanded, err
	}
	if _, isRun := step.command.(*instructions.RunCommand); !isRun { // whose shell expands its words
		if command, ok := step.command.(instructions.SupportsSingleWordExpansion); ok {
			if err := command.Expand(expand); err != nil {
				return nil, err
			}
		}
	}
	// Again, since a variable may have held a URL.
	if err := checkSupport(step.command); err != nil {
		return nil, err
	}
	switch c := step.command.(type) {
	case *instructions.RunCommand:
		if r := s.run(c); len(r.Argv) > 0 && len(c.CmdLine) > 0 {
			return r, nil
		}
		return nil, invalid("RUN needs a command")
	case *instructions.CopyCommand:
		from, err := s.plan.origin(s.stage, c.From)
		if err != nil {
			return nil, err
		}
		return s.copy(Copy{From: from, Owner: c.Chown, Exclude: c.ExcludePatterns, Link: c.Link}, c.SourcesAndDest, c.Chmod)
	case *instructions.AddCommand:
		unpack := c.Unpack == nil || *c.Unpack
		return s.copy(Copy{Owner: c.Chown, Exclude: c.ExcludePatterns, Link: c.Link, Unpack: unpack}, c.SourcesAndDest, c.Chmod)
	case *instructions.WorkdirCommand:
		s.Config.WorkDir = s.absolute(c.Path)
		return MakeDir{Path: s.Config.WorkDir, Owner: s.Config.User}, nil
	case *instructions.ExposeCommand:
		return nil, s.expose(c.Ports, expand)
	}
	return nil, cmp.Or(s.set(step.command), variables(s.Config.Env).checkSize(), s.Config.Validate())
}

func (s *State) set(command any) error {
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.Config.Env[pair.Key] = pair.Value
			delete(s.args, pair.Key)
		}
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			s.Config.Labels[pair.Key] = pair.Value
		}
	case *instructions.MaintainerCommand:
		s.Config.Labels[authorLabel] = c.Maintainer
	case *instructions.UserCommand:
		s.Config.User = c.User
	case *instructions.ShellCommand:
		s.Config.Shell = c.Shell
	case *instructions.CmdCommand:
		s.Config.Cmd, s.hasCmd = s.argv(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		// The base's CMD was meant for another entry point.
		if s.Config.Entrypoint = s.argv(c.ShellDependantCmdLine); !s.hasCmd {
			s.Config.Cmd = nil
		}
	case *instructions.VolumeCommand:
		s.Config.Volumes = union(s.Config.Volumes, c.Volumes)
	case *instructions.OnbuildCommand:
		s.Config.OnBuild = append(s.Config.OnBuild, c.Expression)
	case *instructions.StopSignalCommand:
		if s.Config.StopSignal = c.Signal; !isSignal(c.Signal) {
			return invalid("%.64q is not a signal, such as SIGTERM or 15", c.Signal)
		}
	case *instructions.HealthCheckCommand:
		if s.HealthCheck = c.Health.Test[1:]; c.Health.Test[0] == "CMD-SHELL" {
			s.HealthCheck = s.inShell(strings.Join(s.HealthCheck, " "))
		}
	default:
		return invalid("this instruction cannot be used here")
	}
	return nil
}

func isSignal(text string) bool {
	if number, err := strconv.Atoi(text); err == nil {
		return number > 0 && number <= maxSignal
	}
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
	return unix.SignalNum(name) != 0 || strings.HasPrefix(name, "SIGRTMIN") || strings.HasPrefix(name, "SIGRTMAX")
}

func (s *State) expose(words []string, expand func(string) (string, error)) error {
	expanded, err := expand(strings.Join(words, " "))
	if err != nil {
		return err
	}
	var ports []string
	for word := range strings.FieldsSeq(strings.ToLower(expanded)) {
		match := portPattern.FindStringSubmatch(word)
		if match == nil {
			match = make([]string, 4)
		}
		first, firstErr := strconv.ParseUint(match[1], 10, 16)
		last, lastErr := strconv.ParseUint(cmp.Or(match[2], match[1]), 10, 16)
		if firstErr != nil || lastErr != nil || last < first {
			return invalid("%.64q is not a port, such as 80, 53/udp or 8000-8010", word)
		}
		for port := first; port <= last; port++ {
			ports = append(ports, fmt.Sprintf("%d/%s", port, cmp.Or(match[3], "tcp")))
		}
		if len(s.Config.ExposedPorts)+len(ports) > maxPorts {
			return errs.New(errs.TooLarge, "the stage exposes over %d ports", maxPorts)
		}
	}
	s.Config.ExposedPorts = union(s.Config.ExposedPorts, ports)
	return nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// variables gives a name the value of its latest ENV or ARG, as BuildKit does, whatever Docker's manual says. Many bases
// set one such as NODE_VERSION, which would otherwise hide the build's own.
func (s *State) variables() variables { return merged(s.Config.Env, s.args) }

func (s *State) workDir() string { return cmp.Or(s.Config.WorkDir, "/") }

func (s *State) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(s.workDir(), name)
}

func (s *State) argv(line instructions.ShellDependantCmdLine) []string {
	if line.PrependShell && len(line.CmdLine) > 0 {
		return s.inShell(strings.Join(line.CmdLine, " "))
	}
	return line.CmdLine
}

func (s *State) inShell(line string) []string {
	if len(s.Config.Shell) == 0 {
		return []string{"/bin/sh", "-c", line}
	}
	return append(slices.Clone(s.Config.Shell), line)
}
