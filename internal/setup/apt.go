package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// apt is the host's apt with a state of its own, which holds fresh lists of the distribution's packages.
type apt struct {
	dir     string
	suite   string
	ubuntu  bool
	sources []Source
}

// Names in apt.dir.
const (
	aptConfig   = "apt.conf"
	aptNetwork  = "network.conf" // the host's proxies, certificates and credentials
	aptSources  = "sources.list"
	aptHostList = "sources.list.d"
	aptLists    = "lists"
)

func openApt(ctx context.Context, work string, progress *progress) (*apt, error) {
	if strings.ContainsAny(work, "\"\n") {
		return nil, errs.New(errs.Invalid, "apt cannot work in %q: give --data a path without quotes or line breaks", work)
	}
	osRelease, _ := os.ReadFile("/etc/os-release")
	suite, err := hostSuite(string(osRelease))
	if err != nil {
		return nil, err
	}
	a := &apt{dir: filepath.Join(work, "apt"), suite: suite}
	if err := a.configure(ctx); err != nil {
		return nil, err
	}
	candidates, err := a.linkHostSources(ctx)
	if err != nil {
		return nil, err
	}
	// A third party's failure must not stop setup, so what arrived is judged instead.
	_, updateErr := a.run(ctx, "apt-get", "update", "--error-on=any")
	fetched, err := a.run(ctx, "apt-get", "indextargets", "Identifier: Packages")
	if err != nil {
		return nil, err
	}
	hasBase := false
	for _, index := range parseStanzas(fetched) {
		source := sourceOf(index)
		candidates = slices.DeleteFunc(candidates, func(s Source) bool { return s == source })
		if isOwn(index, suite) && !slices.Contains(a.sources, source) {
			a.sources, a.ubuntu = append(a.sources, source), index["Origin"] == "Ubuntu"
			hasBase = hasBase || !strings.Contains(source.Suite, "-")
		}
	}
	if !hasBase && updateErr != nil {
		return nil, errs.New(errs.Precondition, "cannot fetch the package lists; make `apt-get update` work. %w", updateErr)
	} else if !hasBase {
		return nil, errs.New(errs.Precondition,
			"none of this host's apt sources is Debian's or Ubuntu's own for %s: add one, or %s", suite, giveFiles)
	}
	for _, source := range candidates {
		progress.say("warning: going on without %s %s, which apt could not fetch", redact(source.URI), source.Suite)
	}
	// The lists were verified with the keys that the host's entries name, and are never fetched again. They hold
	// each package's checksum, so nothing is lost by trusting them from here on.
	return a, errors.Join(
		os.RemoveAll(a.path(aptHostList)), os.Mkdir(a.path(aptHostList), 0o700),
		os.WriteFile(a.path(aptSources), []byte(sourcesList(a.sources, "[trusted=yes] ")), 0o600))
}

// configure keeps the host's way to the network, but not its hooks, which would change the host.
func (a *apt) configure(ctx context.Context) error {
	for _, dir := range []string{aptLists + "/partial", "archives/partial", aptHostList, "empty"} {
		if err := os.MkdirAll(a.path(dir), 0o700); err != nil {
			return err
		}
	}
	dump, err := hostApt("apt-config", "dump", "--no-empty", "Acquire").run(ctx)
	if err != nil {
		return err
	}
	var network strings.Builder
	for line := range strings.Lines(dump) {
		if !strings.HasPrefix(line, "Acquire::IndexTargets") {
			network.WriteString(line)
		}
	}
	network.WriteString(`Dir::Etc::netrc "/etc/apt/auth.conf";
Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
Acquire::Languages "none";
`)
	config := []byte(network.String() + `APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Sandbox::User "root";
Dir::Cache::srcpkgcache "";
`)
	for _, setting := range [][2]string{
		{"Etc::parts", "empty"}, {"Etc::main", "none"}, {"Etc::preferencesparts", "empty"}, {"Etc::preferences", "none"},
		{"Etc::sourcelist", aptSources}, {"Etc::sourceparts", aptHostList},
		{"State", ""}, {"State::lists", aptLists}, {"State::status", "status"}, {"Cache", ""}, {"Log", ""},
	} {
		config = fmt.Appendf(config, "Dir::%s \"%s\";\n", setting[0], a.path(setting[1]))
	}
	return errors.Join(
		os.WriteFile(a.path(aptNetwork), []byte(network.String()), 0o600),
		os.WriteFile(a.path(aptConfig), config, 0o600),
		os.WriteFile(a.path("status"), nil, 0o600))
}

// linkHostSources adopts the host's files whole, so that each entry keeps its keys and options.
func (a *apt) linkHostSources(ctx context.Context) (candidates []Source, err error) {
	listed, err := hostApt("apt-get", "indextargets", "--no-release-info", "Identifier: Packages").run(ctx)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, index := range parseStanzas(listed) {
		if !mayBeOwn(index, a.suite) || index["Architecture"] != "amd64" {
			continue
		}
		candidates = append(candidates, sourceOf(index))
		file := strings.TrimSuffix(strings.TrimRight(index["Sourcesentry"], "0123456789"), ":")
		if slices.Contains(files, file) {
			continue
		}
		files = append(files, file)
		link := filepath.Join(a.path(aptHostList), fmt.Sprintf("%03d%s", len(files), filepath.Ext(file)))
		if err := os.Symlink(file, link); err != nil {
			return nil, err
		}
	}
	return candidates, nil
}

// hostApt asks about the host's own settings.
func hostApt(args ...string) command {
	c := command{args: args}
	if config := os.Getenv("APT_CONFIG"); config != "" {
		c.env = []string{"APT_CONFIG=" + config}
	}
	return c
}

func (a *apt) path(name string) string { return filepath.Join(a.dir, name) }

func (a *apt) run(ctx context.Context, args ...string) (string, error) {
	return command{args: args, dir: a.dir, env: []string{"APT_CONFIG=" + a.path(aptConfig)}}.run(ctx)
}

// newest describes the version of a package that apt would install.
func (a *apt) newest(ctx context.Context, name string) (stanza, error) {
	shown, err := a.run(ctx, "apt-cache", "show", "--no-all-versions", "--", name)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, fields := range parseStanzas(shown) {
		if err == nil && fields["Package"] == name {
			return fields, nil
		}
	}
	return nil, errs.New(errs.Precondition, "this host's package sources lack %s: %s", name, giveFiles).With("package", name)
}

// checkAvailable names the recorded versions that the sources no longer offer.
func (a *apt) checkAvailable(ctx context.Context, packages []Package) error {
	args := []string{"apt-cache", "madison", "--"}
	for _, p := range packages {
		args = append(args, p.Name)
	}
	table, err := a.run(ctx, args...)
	if err != nil {
		return err
	}
	offered := map[string][]string{}
	for line := range strings.Lines(table) {
		if cells := strings.Fields(line); len(cells) > 2 && !slices.Contains(offered[cells[0]], cells[2]) {
			offered[cells[0]] = append(offered[cells[0]], cells[2])
		}
	}
	var gone []string
	for _, p := range packages {
		if versions := offered[p.Name]; len(versions) == 0 {
			gone = append(gone, fmt.Sprintf("%s %s (no version is offered)", p.Name, p.Version))
		} else if !slices.Contains(versions, p.Version) {
			gone = append(gone, fmt.Sprintf("%s %s (offered: %s)", p.Name, p.Version, strings.Join(versions, ", ")))
		}
	}
	if len(gone) > 0 {
		return errs.New(errs.Precondition, "this host's package sources lack the recorded %s: add a source that keeps "+
			"old versions, edit the record, or set up without it", listSome(gone))
	}
	return nil
}

func listSome(items []string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], "; "), len(items)-most)
	}
	return strings.Join(items, "; ")
}
