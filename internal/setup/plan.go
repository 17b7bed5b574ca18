package setup

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/kernel"
)

// origin is where a run takes the kernel or the template from.
type origin int

const (
	kept origin = iota
	userFiles
	distribution
)

// plan is what a run has to do. Making one changes nothing.
type plan struct {
	previous Record  // zero if there is none that can be read
	wanted   *Record // from Options.FromRecord

	kernelFrom, templateFrom   origin
	kernelStamp, templateStamp string
	needsImage                 bool
}

func makePlan(o Options) (p plan, err error) {
	if o.Modules != "" && o.Kernel == "" {
		return p, errs.New(errs.Invalid, "--modules needs --kernel: give the kernel that the modules belong to")
	}
	if p.kernelStamp, err = stamp("--kernel", o.Kernel, o.Modules); err != nil {
		return p, err
	}
	if p.templateStamp, err = stamp("--rootfs", o.RootFS, ""); err != nil {
		return p, err
	}
	if p.previous, err = readPrevious(o.Data.SetupRecord()); err != nil {
		return p, err
	}
	current, err := kernel.NewStore(o.Data.Kernels()).Current()
	hasKernel := err == nil && current.Digest == p.previous.Kernel.Digest && !o.Rebuild
	templates := image.NewStore(o.Data.Templates())
	template, err := templates.Get(p.previous.Template.Digest)
	hasTemplate := err == nil && templates.HasLayer(template.Layers[0]) && !o.Rebuild

	if o.FromRecord != "" {
		wanted, err := ReadRecord(o.FromRecord)
		if err != nil {
			return p, err
		}
		p.wanted = &wanted
		hasKernel = hasKernel && p.previous.Kernel.sameAs(wanted.Kernel)
		hasTemplate = hasTemplate && p.previous.Template.sameAs(wanted.Template)
	}
	p.kernelFrom = chooseOrigin(hasKernel, p.kernelStamp, p.previous.Kernel.Stamp)
	p.templateFrom = chooseOrigin(hasTemplate, p.templateStamp, p.previous.Template.Stamp)
	p.needsImage = p.templateFrom != kept || !templates.HasRootImage(template)

	switch {
	case p.wanted == nil:
	case p.kernelFrom == distribution && len(p.wanted.Kernel.Packages) == 0:
		return p, errs.New(errs.Invalid, "the kernel in %s did not come from packages: give it with --kernel", o.FromRecord)
	case p.templateFrom == distribution && len(p.wanted.Template.Packages) == 0:
		return p, errs.New(errs.Invalid, "the template in %s did not come from packages: give it with --rootfs", o.FromRecord)
	}
	return p, nil
}

func chooseOrigin(inPlace bool, stamp, previousStamp string) origin {
	switch {
	case inPlace && (stamp == "" || stamp == previousStamp):
		return kept
	case stamp != "":
		return userFiles
	}
	return distribution
}

func (p plan) needsApt() bool { return p.kernelFrom == distribution || p.templateFrom == distribution }

// stamp identifies a file and an optional modules folder by names, sizes and times, since reading them takes seconds.
// It is "" if there is no file.
func stamp(flag, file, modules string) (string, error) {
	if file == "" {
		return "", nil
	}
	hash := sha256.New()
	add := func(name string, info fs.FileInfo) {
		fmt.Fprintf(hash, "%q %d %d\n", name, info.Size(), info.ModTime().UnixNano())
	}
	info, err := os.Stat(file)
	if err != nil {
		return "", errs.New(errs.Invalid, "cannot read %s: %w", flag, err)
	} else if info.IsDir() {
		return "", errs.New(errs.Invalid, "%s takes a file, and %s is a folder", flag, file)
	}
	absolute, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	add(absolute, info)
	if modules != "" {
		err := fs.WalkDir(os.DirFS(modules), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err == nil {
				add(name, info)
			}
			return err
		})
		if err != nil {
			return "", errs.New(errs.Invalid, "cannot read --modules %s: %w", modules, err)
		}
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
}

// Tool is a program, and the Debian package that has it.
type Tool struct{ Program, Package string }

// MissingTools lists the programs that Run would need and that are not on PATH. It leaves to Run what no package
// cures: bad options, and a host without apt.
func MissingTools(o Options) []Tool {
	p, err := makePlan(o)
	if err != nil {
		return nil
	}
	return p.missingTools()
}

func (p plan) missingTools() (missing []Tool) {
	hasApt := onPath("apt-get")
	for _, need := range []struct {
		Tool
		needed bool
	}{
		{Tool{"dpkg-deb", "dpkg"}, hasApt && p.kernelFrom == distribution},
		{Tool{"mmdebstrap", "mmdebstrap"}, hasApt && p.templateFrom == distribution},
		{Tool{"mkfs.erofs", "erofs-utils"}, p.needsImage},
	} {
		if need.needed && !onPath(need.Program) {
			missing = append(missing, need.Tool)
		}
	}
	return missing
}

func (p plan) checkHost() error {
	if p.needsApt() && !onPath("apt-get") {
		return errs.New(errs.Precondition, "this host has no apt to get packages with: %s", giveFiles)
	}
	var programs, packages []string
	for _, tool := range p.missingTools() {
		programs, packages = append(programs, tool.Program), append(packages, tool.Package)
	}
	if len(programs) > 0 {
		return errs.New(errs.Precondition, "not on PATH: %s; install with `apt-get install %s`",
			strings.Join(programs, ", "), strings.Join(packages, " "))
	}
	if (p.needsApt() || p.needsImage) && os.Geteuid() != 0 {
		return errs.New(errs.Precondition, "a template's owners and devices need root: run `sudo hutch setup`")
	}
	return nil
}

const giveFiles = "give a kernel with --kernel and --modules, and a tar of a root file system with --rootfs"

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
