package dockerfile

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// ScriptPath is where a Run's script goes. Nothing under /dev reaches a layer.
const ScriptPath = "/dev/pipes/script"

// Action is what a step does to files, with every variable expanded: a Run, a Copy or a MakeDir.
type Action interface{ isAction() }

// Run is a command for a sandbox.
type Run struct {
	Argv      []string
	Env       map[string]string
	User, Dir string
	// Script, if any, is a program to write to ScriptPath first.
	Script string
	// Offline denies it the build's network.
	Offline bool `json:",omitempty"`
	// Proxies are more variables, which are no reason to run a step again.
	Proxies map[string]string `json:"-"`
}

// Copy is a COPY or an ADD.
type Copy struct {
	From Origin `json:"-"`
	// Sources may have wildcards.
	Sources  []string
	Heredocs []Heredoc
	Exclude  []string
	// Dest is absolute, and ends with a slash if it must be a folder.
	Dest  string
	Owner string
	Mode  *int64
	// Unpack puts the files of an archive in its place.
	Unpack bool
	// Link takes no notice of what is there already.
	Link bool
}

// Heredoc is a file that the Dockerfile spells out.
type Heredoc struct{ Name, Text string }

// MakeDir makes a folder, and those above it, where they are missing.
type MakeDir struct{ Path, Owner string }

func (Run) isAction()     {}
func (Copy) isAction()    {}
func (MakeDir) isAction() {}

func (s *State) run(c *instructions.RunCommand) Run {
	r := Run{Argv: c.CmdLine, Env: s.variables(), User: s.Config.User, Dir: s.workDir(), Proxies: map[string]string{}}
	r.Offline = instructions.GetNetwork(c) == instructions.NetworkNone
	maps.Copy(r.Proxies, s.plan.given)
	maps.DeleteFunc(r.Proxies, func(name, _ string) bool { return !isProxyArg(name) })
	if !c.PrependShell {
		return r
	}
	line := strings.Join(c.CmdLine, " ")
	if len(c.Files) == 1 && parser.MustParseHeredoc(line) != nil {
		// A heredoc on its own is the script.
		if line = c.Files[0].Data; c.Files[0].Chomp {
			line = parser.ChompHeredocContent(line)
		}
		if strings.HasPrefix(line, "#!") {
			r.Argv, r.Script = []string{ScriptPath}, line
			return r
		}
	} else {
		for _, file := range c.Files {
			line += "\n" + file.Data + file.Name
		}
	}
	r.Argv = s.inShell(line)
	return r
}

func (s *State) copy(c Copy, files instructions.SourcesAndDest, mode string) (Action, error) {
	c.Sources, c.Dest = files.SourcePaths, s.absolute(files.DestPath)
	if _, last := path.Split(files.DestPath); c.Dest != "/" && (last == "" || last == ".") {
		c.Dest += "/"
	}
	if slices.Contains(c.Sources, "") {
		return nil, invalid("a source is empty: give its variable a value, or write . for everything")
	}
	for _, file := range files.SourceContents {
		if file.Expand {
			var err error
			if file.Data, err = s.variables().expandHeredoc(file.Data); err != nil {
				return nil, err
			}
		}
		c.Heredocs = append(c.Heredocs, Heredoc{file.Path, file.Data})
	}
	if mode != "" {
		bits, err := strconv.ParseUint(mode, 8, 12)
		if err != nil {
			return nil, invalid("--chmod=%.64s is not supported: give an octal mode, such as 755", mode)
		}
		c.Mode = new(int64(bits))
	}
	return c, nil
}
