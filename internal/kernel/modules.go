package kernel

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Module is a kernel module, decompressed and ready to load.
type Module struct {
	Name string
	Data []byte
}

// Modules returns the named modules and all that they depend on, in load order. It leaves out what is built in.
func (k *Kernel) Modules(names ...string) ([]Module, error) { return k.modules(names, nil) }

// modules leaves out those of optional that the kernel lacks.
func (k *Kernel) modules(names, optional []string) ([]Module, error) {
	var c catalog
	err := fsutil.ReadJSON(filepath.Join(k.dir, catalogFile), &c)
	if c.Format > Format { // Decoding goes on past a field that has changed its type.
		return nil, newerFormat(k.dir, c.Format)
	} else if err != nil {
		return nil, errs.New(errs.Precondition, "cannot list the guest kernel's modules (%w): run `hutch setup`", err)
	}
	if !fsutil.Exists(filepath.Join(k.dir, modulesTree)) && len(c.Files) == 0 {
		return nil, nil // Its importer said that everything is built in.
	}
	plan := newLoadPlan(&c, filepath.Join(k.dir, modulesTree), k.Release)
	present := slices.DeleteFunc(slices.Clone(optional), func(name string) bool { return c.Files[name] == "" })
	for _, name := range slices.Concat(names, present) {
		if err := plan.add(normalize(name)); err != nil {
			return nil, err
		}
	}
	return plan.ordered, nil
}

// loadPlan orders modules so that each follows its dependencies.
type loadPlan struct {
	catalog *catalog
	dir     string
	release string

	seen    map[string]bool
	waiting []string // seen, but not yet ordered
	ordered []Module
	after   []string // soft dependencies that wait for the modules being visited
}

func newLoadPlan(c *catalog, dir, release string) *loadPlan {
	return &loadPlan{catalog: c, dir: dir, release: release, seen: map[string]bool{}}
}

func (p *loadPlan) add(name string) error {
	if err := p.visit(name); err != nil {
		return err
	}
	for len(p.after) > 0 {
		next := p.after[0]
		p.after = p.after[1:]
		if err := p.visitSoft(next); err != nil {
			return err
		}
	}
	return nil
}

func (p *loadPlan) visit(name string) error {
	if p.seen[name] {
		return nil
	}
	p.seen[name] = true
	if p.catalog.Files[name] == "" {
		if slices.Contains(p.catalog.BuiltIn, name) {
			return nil
		}
		return errs.New(errs.Precondition,
			"kernel %s has %s neither built in nor as a module: give `hutch setup` one that does, with --kernel and "+
				"--modules", p.release, name).With("module", name)
	}
	data, info, err := p.read(name)
	if err != nil {
		return err
	}
	p.waiting = append(p.waiting, name)
	for _, dependency := range info.depends {
		if err := p.visit(dependency); err != nil {
			return err
		}
	}
	for _, dependency := range info.before {
		if err := p.visitSoft(dependency); err != nil {
			return err
		}
	}
	p.waiting = p.waiting[:len(p.waiting)-1]
	p.ordered = append(p.ordered, Module{Name: name, Data: data})
	p.after = append(p.after, info.after...)
	return nil
}

// visitSoft visits the module that has that name or alias, if there is one. It puts off a module that needs a waiting
// one, since it would fail to load first.
func (p *loadPlan) visitSoft(name string) error {
	provider, err := p.provider(name)
	if err != nil || provider == "" {
		return err
	}
	needed := []string{provider}
	for i := 0; i < len(needed); i++ {
		if slices.Contains(p.waiting, needed[i]) {
			p.after = append(p.after, provider)
			return nil
		}
		if p.seen[needed[i]] || p.catalog.Files[needed[i]] == "" || slices.Contains(needed[:i], needed[i]) {
			continue
		}
		_, info, err := p.read(needed[i])
		if err != nil {
			return err
		}
		needed = append(needed, info.depends...)
	}
	return p.visit(provider)
}

// provider returns the module that has that name or alias, or "" if there is none or it is built in.
func (p *loadPlan) provider(name string) (string, error) {
	if p.catalog.Files[name] != "" {
		return name, nil
	}
	if slices.Contains(p.catalog.BuiltIn, name) {
		return "", nil
	}
	// Reading every module for its aliases takes many seconds, and a provider is named after what it provides. Those
	// under arch/ are left out, since they fail to load on a CPU that lacks their instructions.
	for _, candidate := range slices.Sorted(maps.Keys(p.catalog.Files)) {
		if !strings.Contains(candidate, strings.TrimPrefix(name, "crypto_")) ||
			strings.HasPrefix(p.catalog.Files[candidate], "kernel/arch/") {
			continue
		}
		_, info, err := p.read(candidate)
		if err != nil {
			return "", err
		}
		if slices.Contains(info.aliases, name) {
			return candidate, nil
		}
	}
	return "", nil
}

func (p *loadPlan) read(name string) ([]byte, modinfo, error) {
	path := filepath.Join(p.dir, p.catalog.Files[name])
	data, info, err := readModule(path)
	if err != nil {
		return nil, info, errs.New(errs.Precondition,
			"the module %s is damaged (%w): run `hutch setup` with an intact kernel", path, err)
	}
	if info.release != p.release {
		return nil, info, errs.New(errs.Invalid,
			"the module %s is for kernel %q, not %[3]s: give lib/modules/%[3]s with --modules",
			path, info.release, p.release)
	}
	return data, info, nil
}

func readModule(path string) ([]byte, modinfo, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, modinfo{}, err
	}
	if plain, err := decompress(data); err == nil {
		data = plain
	} else if !errors.Is(err, errNotCompressed) {
		return nil, modinfo{}, err
	}
	info, err := readModinfo(data)
	return data, info, err
}
