package dockerfile

import (
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Scratch is the base that has no files.
const Scratch = "scratch"

const platform = "linux/" + runtime.GOARCH

// Plan is what a build has to do. It serves one build, since the steps are expanded in place.
type Plan struct {
	// Stages are those that the target needs, in the file's order. The target is the last.
	Stages []*Stage
	// UnusedArgs are the build's arguments that no ARG declares.
	UnusedArgs []string

	all     []*Stage
	given   variables
	globals variables // the ARGs before the first FROM
}

// Stage is a FROM and the steps after it.
type Stage struct {
	From  Step
	Base  Origin
	Steps []Step

	name  string
	index int
}

// Origin is where files come from: an earlier stage, or else a template or an image. If neither, it is the context.
type Origin struct {
	Stage     *Stage
	Reference string
}

// NewPlan reads a Dockerfile. With no target, that is its last stage.
func NewPlan(data []byte, args map[string]string, target string) (*Plan, error) {
	text, err := cleanText("Dockerfile", data)
	if err != nil {
		return nil, err
	}
	steps, err := parse(text)
	if err != nil {
		return nil, err
	}
	p := &Plan{given: args, globals: automaticArgs(args)}
	unused := maps.Clone(args)
	for _, step := range steps {
		if err := p.add(step); err != nil {
			return nil, step.Blame(err)
		}
		if declared, ok := step.command.(*instructions.ArgCommand); ok {
			for _, arg := range declared.Args {
				delete(unused, arg.Key)
			}
		}
	}
	p.UnusedArgs = slices.DeleteFunc(slices.Sorted(maps.Keys(unused)), isProxyArg)
	last, err := p.findTarget(target)
	if err != nil {
		return nil, err
	}
	needed := map[*Stage]bool{}
	if err := p.require(last, needed); err != nil {
		return nil, err
	}
	p.Stages = slices.DeleteFunc(slices.Clone(p.all), func(s *Stage) bool { return !needed[s] })
	return p, nil
}

func automaticArgs(given variables) variables {
	args := variables{}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"], args[side+"ARCH"], args[side+"VARIANT"] = platform, "linux", runtime.GOARCH, ""
	}
	for name := range args {
		if value, overridden := given[name]; overridden {
			args[name] = value
		}
	}
	return args
}

func (p *Plan) add(step Step) error {
	from, isFrom := step.command.(*instructions.Stage)
	switch arg, isArg := step.command.(*instructions.ArgCommand); {
	case isFrom && from.Name != "" && p.named(from.Name) != nil:
		return invalid("an earlier stage has the name %.64q", from.Name)
	case isFrom:
		base, err := p.globals.expand(step.escape, from.BaseName)
		stage := &Stage{From: step, Base: Origin{Reference: base}, name: from.Name, index: len(p.all)}
		if earlier := p.named(base); earlier != nil {
			stage.Base = Origin{Stage: earlier}
		}
		p.all = append(p.all, stage)
		return err
	case len(p.all) > 0:
		stage := p.all[len(p.all)-1]
		stage.Steps = append(stage.Steps, step)
		return nil
	case isArg:
		return p.declare(arg, p.globals, func(word string) (string, error) { return p.globals.expand(step.escape, word) })
	}
	return invalid("only ARG may come before the first FROM")
}

// declare gives each of an ARG's names, in scope, the build's value, or else its default, or else the global one.
func (p *Plan) declare(command *instructions.ArgCommand, scope variables, expand func(string) (string, error)) (err error) {
	for _, arg := range command.Args {
		value, set := p.given[arg.Key]
		if !set && arg.Value != nil {
			if value, err = expand(*arg.Value); err != nil {
				return err
			}
		} else if !set {
			if value, set = p.globals[arg.Key]; !set {
				continue
			}
		}
		scope[arg.Key] = value
	}
	return scope.checkSize()
}

func (p *Plan) named(name string) *Stage {
	for _, stage := range p.all {
		if stage.name != "" && strings.EqualFold(stage.name, name) {
			return stage
		}
	}
	return nil
}

func (p *Plan) findTarget(name string) (*Stage, error) {
	if len(p.all) == 0 {
		return nil, invalid("the Dockerfile has no FROM")
	} else if name == "" {
		return p.all[len(p.all)-1], nil
	} else if stage := p.named(name); stage != nil {
		return stage, nil
	}
	var names []string
	for _, stage := range p.all {
		if stage.name != "" {
			names = append(names, stage.name)
		}
	}
	return nil, errs.Field("target", "the Dockerfile has no stage %.64q; its named stages are %.500s", name, "["+strings.Join(names, ", ")+"]")
}

// require checks a stage and those that it needs. As under BuildKit, the others may use anything.
func (p *Plan) require(stage *Stage, needed map[*Stage]bool) error {
	if stage == nil || needed[stage] {
		return nil
	}
	needed[stage] = true
	if err := p.checkFrom(stage); err != nil {
		return stage.From.Blame(err)
	}
	for _, step := range stage.Steps {
		var source Origin
		err := checkSupport(step.command)
		if copying, ok := step.command.(*instructions.CopyCommand); ok && err == nil {
			source, err = p.origin(stage, copying.From)
		}
		if err != nil {
			return step.Blame(err)
		}
		if err := p.require(source.Stage, needed); err != nil {
			return err
		}
	}
	return p.require(stage.Base.Stage, needed)
}

func (p *Plan) checkFrom(stage *Stage) error {
	if stage.Base == (Origin{}) {
		return invalid("the base's name is empty: declare its ARG before the first FROM, and give that a value")
	}
	asked, err := p.globals.expand(stage.From.escape, stage.From.command.(*instructions.Stage).Platform)
	if err == nil && !slices.Contains([]string{"", "linux", runtime.GOARCH}, asked) && !strings.HasPrefix(asked+"/", platform+"/") {
		return invalid("--platform=%.64s is not this host's %s, and hutch emulates no other", asked, platform)
	}
	return err
}

// origin reads the value of a stage's COPY --from.
func (p *Plan) origin(user *Stage, from string) (Origin, error) {
	stage := p.named(from)
	if index, err := strconv.Atoi(from); err == nil {
		if index < 0 || index >= len(p.all) {
			return Origin{}, invalid("there is no stage %d: they count from 0", index)
		}
		stage = p.all[index]
	}
	switch {
	case strings.Contains(from, "$"):
		return Origin{}, invalid("--from takes no variable: add a stage such as `FROM %.100s AS source`, and copy from that", from)
	case stage == nil:
		return Origin{Reference: from}, nil
	case stage.index >= user.index:
		return Origin{}, invalid("the stage %.64q must come before the one that copies from it", from)
	}
	return Origin{Stage: stage}, nil
}
