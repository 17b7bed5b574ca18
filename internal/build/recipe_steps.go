package build

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// RunStep runs a line in the working directory, or without one in its user's home.
type RunStep struct {
	Line string
	// User is for this step alone.
	User string
}

func (r RunStep) describe() string { return "RUN " + r.Line }

func (r RunStep) check() error { return checkTexts("the command", r.Line, r.User) }

func (r RunStep) perform(ctx context.Context, s *stage) error {
	config := s.state.Config
	return s.run(ctx, dockerfile.Run{Argv: inLoginShell(r.Line), Env: s.stepEnv(), User: cmp.Or(r.User, config.User), Dir: config.WorkDir})
}

// CopyStep copies out of an upload that holds only what Source selects. A link is copied as a link.
type CopyStep struct {
	Upload string
	// Source with a wildcard stands for the folder before that.
	Source string
	// Dest starts where a RunStep would.
	Dest string
	// Owner is by default the stage's user.
	Owner string
	Mode  *int64
}

func (c CopyStep) describe() string { return "COPY " + c.Source + " " + c.Dest }

func (c CopyStep) check() error {
	return cmp.Or(checkTexts("the source", c.Source, c.Owner), checkTexts("the destination", c.Dest), checkTexts("the upload's key", c.Upload))
}

func (c CopyStep) perform(ctx context.Context, s *stage) error {
	archive, err := s.Upload(c.Upload)
	if err != nil {
		return err
	}
	defer archive.Close()
	files, err := readArchive(ctx, archive, s.spool)
	if err != nil {
		return prefixed("the upload", err)
	}
	from, err := files.selected(c.Source)
	if err != nil {
		return err
	}
	config, digest := s.state.Config, digestOf(from)
	s.inputs = append(s.inputs, image.Input{Kind: image.InputContext, Digest: digest})
	// The key has the files themselves, and not what their sender calls them.
	return s.cached([]any{"copy upload", digest, c.Dest, c.Owner, c.Mode, config.User, config.WorkDir}, func() (_ layer, err error) {
		dir := config.WorkDir
		if path.IsAbs(c.Dest) {
			dir = "/"
		} else if dir == "" {
			if dir, err = s.homeOf(ctx, config.User); err != nil {
				return layer{}, err
			}
		}
		to := dockerfile.Copy{Dest: path.Join(dir, c.Dest), Mode: c.Mode}
		if _, last := path.Split(c.Dest); last == "" || last == "." {
			to.Dest += "/"
		}
		return s.edit(ctx, cmp.Or(c.Owner, config.User), false, func(e *editor) error { return s.place(ctx, e, to, []source{from}) })
	})
}

// selected returns the file of that name, or else the folder before the first wildcard.
func (t *tree) selected(pattern string) (source, error) {
	name := path.Clean("/" + pattern)
	_, n, err := t.resolve(name, false)
	if i := strings.IndexAny(name, "*?[{"); n == nil && i >= 0 {
		name = path.Dir(name[:i] + "*")
		_, n, err = t.resolve(name, true)
	}
	if err == nil && n == nil {
		err = errs.New(errs.Invalid, "the upload has no %.200q", name[1:]).With("reason", reasonNoSource)
	}
	return source{name: path.Base(name), node: n}, err
}

// EnvStep sets variables for the later steps, and for the start and readiness commands, but not for sandboxes' commands.
// A value may use those that were set before the step.
type EnvStep []Variable

// Variable is one of an EnvStep's.
type Variable struct{ Name, Value string }

// describe leaves out the values, which may be secret.
func (e EnvStep) describe() string {
	var text strings.Builder
	text.WriteString("ENV")
	for _, v := range e {
		fmt.Fprint(&text, " ", v.Name)
	}
	return text.String()
}

func (e EnvStep) check() error {
	for _, v := range e {
		if err := checkTexts("a name", v.Name); err != nil {
			return err
		} else if strings.Contains(v.Name, "=") {
			return invalid("the name %.64q must not contain =", v.Name)
		} else if checkTexts("", v.Value) != nil {
			return invalid("the value of %.64q must be UTF-8 without NUL, and under 128 KiB", v.Name)
		}
	}
	return nil
}

func (e EnvStep) perform(ctx context.Context, s *stage) error {
	config := &s.state.Config
	before, after := merged(map[string]string{"PATH": dockerfile.DefaultPath, "USER": config.User}, s.stepEnv()), merged(config.BuildEnv)
	for _, v := range e {
		var err error
		if before["HOME"] == "" && strings.Contains(v.Value, "HOME") { // it takes an index of the stage's files
			if before["HOME"], err = s.homeOf(ctx, config.User); err != nil {
				return err
			}
		}
		if after[v.Name], err = dockerfile.ExpandText(v.Value, before); err != nil {
			return prefixed(fmt.Sprintf("the value of %.64q", v.Name), err)
		} else if err := dockerfile.CheckEnv(after); err != nil {
			return err
		}
	}
	config.BuildEnv = after
	return nil
}

// WorkDirStep is as a Dockerfile's WORKDIR.
type WorkDirStep string

func (w WorkDirStep) describe() string { return "WORKDIR " + string(w) }

func (w WorkDirStep) check() error { return checkTexts("the path", string(w)) }

func (w WorkDirStep) perform(ctx context.Context, s *stage) error {
	config := &s.state.Config
	if path.IsAbs(string(w)) {
		config.WorkDir = ""
	}
	config.WorkDir = path.Join("/", config.WorkDir, string(w))
	return s.makeDir(ctx, dockerfile.MakeDir{Path: config.WorkDir, Owner: config.User})
}

// UserStep is as a Dockerfile's USER, but makes an account that is missing.
type UserStep string

func (u UserStep) describe() string { return "USER " + string(u) }

func (u UserStep) check() error { return checkTexts("the name", string(u)) }

func (u UserStep) perform(ctx context.Context, s *stage) error {
	s.state.Config.User = string(u)
	name, _, _ := strings.Cut(string(u), ":")
	if _, numeric := parseID(name); numeric || name == "root" || name == defaultAccount {
		return nil
	}
	return s.editAlways(ctx, "add account "+name, func(e *editor) error { return s.addAccount(ctx, e, name) })
}
