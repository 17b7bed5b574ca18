package setup

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/kernel"
)

const (
	debianKernel = "linux-image-cloud-amd64"
	ubuntuKernel = "linux-image-virtual"
)

// kernelPartPattern matches the packages that hold one kernel's files, which have its release in their names.
var kernelPartPattern = regexp.MustCompile(`^linux-(image|binary|modules)-[0-9]`)

func (j *job) makeKernel(ctx context.Context) (KernelRecord, error) {
	var (
		k        *kernel.Kernel
		packages []Package
		err      error
	)
	switch {
	case j.kernelFrom == userFiles:
		j.progress.say("kernel: importing %s", j.Kernel)
		k, err = kernel.NewStore(j.Data.Kernels()).Import(ctx, j.Kernel, j.Modules)
	case j.wanted != nil:
		packages = j.wanted.Kernel.Packages
		k, err = j.importKernelPackages(ctx, packages)
	default:
		k, packages, err = j.importNewestKernel(ctx)
	}
	if err != nil {
		return KernelRecord{}, err
	}
	return KernelRecord{Release: k.Release, Digest: k.Digest, Stamp: j.kernelStamp, Packages: packages}, nil
}

func (j *job) importNewestKernel(ctx context.Context) (*kernel.Kernel, []Package, error) {
	meta := debianKernel
	if j.apt.ubuntu {
		meta = ubuntuKernel
	}
	packages, err := j.apt.kernelParts(ctx, meta)
	if err != nil {
		return nil, nil, err
	}
	k, err := j.importKernelPackages(ctx, packages)
	if err == nil || !j.apt.ubuntu || errs.From(err).Detail("module") == "" {
		return k, packages, err
	}
	// Some Ubuntu releases keep drivers that guests need in a further, much larger package.
	extra, err := j.apt.kernelParts(ctx, strings.Replace(packages[0].Name, "-image-", "-modules-extra-", 1))
	if err != nil {
		return nil, nil, err
	}
	k, err = j.importKernelPackages(ctx, extra[:1])
	return k, append(packages, extra[0]), err
}

// kernelParts follows a package's dependencies to those that hold the kernel and its modules.
func (a *apt) kernelParts(ctx context.Context, start string) (parts []Package, err error) {
	names := []string{start}
	for i := 0; i < len(names); i++ {
		fields, err := a.newest(ctx, names[i])
		if err != nil {
			return nil, err
		}
		if i > 0 || strings.HasPrefix(start, "linux-modules-") {
			parts = append(parts, Package{names[i], fields["Version"]})
		}
		for dependency := range strings.SplitSeq(fields["Depends"], ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(dependency), " ")
			if kernelPartPattern.MatchString(name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	if len(parts) == 0 {
		return nil, errs.New(errs.Precondition, "%s depends on no kernel: give one with --kernel and --modules", start)
	}
	return parts, nil
}

// importKernelPackages unpacks packages on top of those of earlier calls, and imports the result.
func (j *job) importKernelPackages(ctx context.Context, packages []Package) (*kernel.Kernel, error) {
	root := filepath.Join(j.work, "kernel")
	for _, p := range packages {
		j.progress.say("kernel: downloading %s %s", p.Name, p.Version)
		if err := j.apt.extract(ctx, p, root); err != nil {
			return nil, err
		}
	}
	images, _ := fs.Glob(os.DirFS(root), "boot/vmlinuz-*")
	if len(images) != 1 {
		return nil, errs.New(errs.Precondition,
			"%v holds %d kernels, not one: give one with --kernel and --modules", packages, len(images))
	}
	modules := filepath.Join(root, "usr/lib/modules")
	if !fsutil.Exists(modules) {
		modules = filepath.Join(root, "lib/modules")
	}
	j.progress.say("kernel: importing %s", filepath.Base(images[0]))
	return kernel.NewStore(j.Data.Kernels()).Import(ctx, filepath.Join(root, images[0]), modules)
}

// extract downloads a package and unpacks its files, without running its scripts.
func (a *apt) extract(ctx context.Context, p Package, root string) error {
	if _, err := a.run(ctx, "apt-get", "download", "--", p.String()); err != nil {
		return err
	}
	files, _ := fs.Glob(os.DirFS(a.dir), p.Name+"_*.deb")
	if len(files) != 1 {
		return errs.New(errs.Precondition, "apt did not download %s", p).With("package", p.Name)
	}
	_, err := a.run(ctx, "dpkg-deb", "--extract", a.path(files[0]), root)
	return err
}
