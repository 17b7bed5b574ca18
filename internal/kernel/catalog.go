package kernel

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// required lists the drivers that every guest needs, each with a string that is in any vmlinux that has it built in.
var required = []struct{ module, marker string }{
	{"virtio_mmio", "virtio-mmio"},
	{"virtio_blk", "virtio_blk"},
	{"virtio_net", "virtio_net"},
	{"virtio_console", "virtio_console"},
	{"vmw_vsock_virtio_transport", "vmw_vsock_virtio_transport"},
	{"erofs", "erofs"},
	{"overlay", "overlay"},
	{"ext4", "ext4"},
}

// optionalModules are those that a guest can do without. With no balloon, it keeps the memory that it has freed.
var optionalModules = []string{"virtio_balloon"}

func requiredModules() []string {
	names := make([]string, len(required))
	for i, driver := range required {
		names[i] = driver.module
	}
	return names
}

// catalog is the content of modules.json. It stands in for modules.dep, which a kernel package lacks until it is
// installed.
type catalog struct {
	Format  int               `json:"format"`
	Files   map[string]string `json:"files"`    // by module name, relative to the modules tree
	BuiltIn []string          `json:"built_in"` // names and aliases
}

// scanModules lists the modules in dir, which may be "".
func scanModules(ctx context.Context, dir string, image *vmlinux) (*catalog, error) {
	c := &catalog{Format: Format, Files: map[string]string{}}
	if dir != "" {
		err := walkModules(ctx, dir, func(file string) error {
			// As for depmod, a module under updates/ overrides the kernel's own.
			if name, ok := moduleName(file); ok && (c.Files[name] == "" || strings.HasPrefix(file, "updates/")) {
				c.Files[name] = file
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if c.BuiltIn, err = readBuiltIn(dir); err != nil {
			return nil, err
		}
	}
	if len(c.BuiltIn) == 0 {
		// Without the kernel's own list, only the lack of a marker is proof.
		for _, driver := range required {
			if c.Files[driver.module] == "" && bytes.Contains(image.data, []byte(driver.marker+"\x00")) {
				c.BuiltIn = append(c.BuiltIn, driver.module)
			}
		}
	}
	return c, nil
}

func moduleName(file string) (string, bool) {
	for _, suffix := range []string{".ko", ".ko.xz", ".ko.zst", ".ko.gz"} {
		if name, ok := strings.CutSuffix(path.Base(file), suffix); ok {
			return normalize(name), true
		}
	}
	return "", false
}

func readBuiltIn(dir string) ([]string, error) {
	list, listErr := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	info, infoErr := os.ReadFile(filepath.Join(dir, "modules.builtin.modinfo"))
	for _, err := range []error{listErr, infoErr} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	var names []string
	for file := range strings.FieldsSeq(string(list)) {
		if name, ok := moduleName(file); ok {
			names = append(names, name)
		}
	}
	for entry := range strings.SplitSeq(string(info), "\x00") {
		// Aliases with a colon match devices; no module depends on those.
		if _, alias, ok := strings.Cut(entry, ".alias="); ok && !strings.Contains(alias, ":") {
			names = append(names, normalize(alias))
		}
	}
	return names, nil
}

// check reports whether the modules in dir belong to that release, and give a guest all that it needs.
func (c *catalog) check(dir, release string) error {
	plan := newLoadPlan(c, dir, release)
	if len(c.Files) > 0 {
		// Any one module shows up a wrong folder, even if the required drivers are all built in.
		if _, _, err := plan.read(slices.Min(slices.Collect(maps.Keys(c.Files)))); err != nil {
			return err
		}
	}
	for _, name := range requiredModules() {
		if dir == "" && !slices.Contains(c.BuiltIn, name) {
			return errs.New(errs.Precondition,
				"kernel %[1]s does not have %[2]s built in: give its lib/modules/%[1]s with --modules",
				release, name).With("module", name)
		}
		if err := plan.add(name); err != nil {
			return err
		}
	}
	return nil
}
