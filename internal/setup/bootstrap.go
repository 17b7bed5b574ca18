package setup

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// basePackages are wanted besides the essential ones and apt.
var basePackages = []string{
	"bash", "ca-certificates", "coreutils", "curl", "git", "iproute2", "mount", "netbase", "passwd", "procps",
	"python-is-python3", "python3", "python3-pip", "python3-venv", "sudo",
}

//go:embed customize.sh
var customizeScript string

// dpkgOptions leave out what only people read. They stay in the template, for what its users install.
const dpkgOptions = `force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/LC_MESSAGES/*
path-exclude=/usr/share/man/*
path-include=/usr/share/man/man[1-9]
`

// stages maps the start of a line of mmdebstrap's log to what the user is told.
var stages = map[string]string{
	"I: downloading packages":          "downloading the essential packages",
	"I: installing essential packages": "installing the essential packages",
	"I: installing remaining packages": "installing Python, git and the rest",
	"I: running --customize-hook":      "adding the user",
}

// recipe is what differs between templates.
type recipe struct {
	packages    []string
	dpkgOptions string
	// uncompiled tells py3compile of the files that those options leave out, which it would fail on.
	uncompiled string
}

// bootstrap builds a root file system, and returns the path of its tar and a record that lacks only the digest.
func (j *job) bootstrap(ctx context.Context, r recipe) (archive string, record TemplateRecord, err error) {
	record = TemplateRecord{
		Suite: j.apt.suite, Sources: guestSources(j.apt.sources), Requested: r.packages,
		// Whole days, so that a rebuild soon after gives the same digest unless a package has changed.
		Epoch: time.Now().Truncate(24 * time.Hour).Unix(),
	}
	if j.wanted != nil {
		if record = j.wanted.Template; record.Suite != j.apt.suite {
			return "", record, errs.New(errs.Precondition,
				"the record is of %[1]s, and this host's sources are for %s: rebuild on %[1]s", record.Suite, j.apt.suite)
		}
	}
	for name, content := range map[string]string{
		"customize.sh": customizeScript,
		"dpkg.cfg":     dpkgOptions + r.dpkgOptions,
		"uncompiled":   r.uncompiled,
		"guest.list":   sourcesList(record.Sources, ""),
		"pins":         pins(record.Packages),
	} {
		if err := os.WriteFile(filepath.Join(j.work, name), []byte(content), 0o600); err != nil {
			return "", record, err
		}
	}
	archive = filepath.Join(j.work, "root.tar")
	if _, err := j.mmdebstrap(record, archive).run(ctx); err != nil {
		return "", record, err
	}
	listed, err := os.ReadFile(filepath.Join(j.work, "installed"))
	if err != nil {
		return "", record, err
	}
	var installed []Package
	for line := range strings.Lines(string(listed)) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		installed = append(installed, Package{name, version})
	}
	if j.wanted != nil {
		err = checkSamePackages(installed, record.Packages)
	}
	record.Packages = installed
	return archive, record, err
}

// mmdebstrap's hooks are shell code, so they are constants, and learn of the work folder from the environment.
func (j *job) mmdebstrap(record TemplateRecord, archive string) command {
	return command{
		args: []string{
			"mmdebstrap", "--mode=root", "--variant=apt", "--architectures=amd64", "--format=tar", "--skip=update",
			"--include=" + strings.Join(record.Requested, ","),
			"--aptopt=" + j.apt.path(aptNetwork),
			"--dpkgopt=" + filepath.Join(j.work, "dpkg.cfg"),
			`--setup-hook=cp "$WORK"/apt/lists/*_* "$1/var/lib/apt/lists" && cp "$WORK/pins" "$1/etc/apt/preferences"`,
			`--setup-hook=[ ! -s "$WORK/uncompiled" ] || install -D -m 644 "$WORK/uncompiled" "$1/usr/share/python3/bcep/hutch"`,
			`--customize-hook=sh "$WORK/customize.sh" "$1"`,
			j.apt.suite, archive, j.apt.path(aptSources),
		},
		dir: j.work,
		env: []string{"WORK=" + j.work, "TMPDIR=" + j.work, fmt.Sprintf("SOURCE_DATE_EPOCH=%d", record.Epoch)},
		onLine: func(line string) {
			for start, stage := range stages {
				if strings.HasPrefix(line, start) {
					j.progress.say("template: %s", stage)
				}
			}
		},
	}
}

// pins steers apt to the recorded versions. Asking for them by name instead would change the order of installation
// and which packages count as automatic, and with those the digest.
func pins(packages []Package) string {
	var text strings.Builder
	for _, p := range packages {
		fmt.Fprintf(&text, "Package: %s\nPin: version %s\nPin-Priority: 1001\n\n", p.Name, p.Version)
	}
	return text.String()
}

func checkSamePackages(installed, recorded []Package) error {
	var problems []string
	for _, p := range installed {
		if !slices.Contains(recorded, p) {
			problems = append(problems, fmt.Sprintf("%s %s is needed but not in template.packages", p.Name, p.Version))
		}
	}
	for _, p := range recorded {
		if !slices.Contains(installed, p) {
			problems = append(problems, fmt.Sprintf("nothing in template.requested needs %s %s", p.Name, p.Version))
		}
	}
	if len(problems) > 0 {
		return errs.New(errs.Invalid, "the record cannot be built exactly: %s", listSome(problems))
	}
	return nil
}
