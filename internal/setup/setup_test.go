package setup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/kernel"
)

// onlyPrograms makes PATH hold just these names, as scripts that write their sixth argument like mkfs.erofs.
func onlyPrograms(t *testing.T, names ...string) {
	dir := t.TempDir()
	for _, name := range names {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nprintf %4096s image >\"$8\"\n"), 0o700))
	}
	t.Setenv("PATH", dir)
}

func ownFiles(t *testing.T) Options {
	rootFS := tempFile(t, tarOf(t, "./etc/passwd", "root:x:0:0::/:\nuser:x:1000:1000::/:\n"))
	return Options{Data: newData(t), Kernel: kernelFile(t, "6.1.0"), RootFS: rootFS}
}

// run fails unless the record that Run returns is the stored one, and describes the stores.
func run(t *testing.T, o Options) (record Record, base image.Template, log string) {
	t.Helper()
	var progress strings.Builder
	o.Progress = &progress
	record, err := Run(t.Context(), o)
	check(t, err)
	stored, recordErr := ReadRecord(o.Data.SetupRecord())
	k, kernelErr := kernel.NewStore(o.Data.Kernels()).Current()
	templates := image.NewStore(o.Data.Templates())
	base, baseErr := templates.Resolve("base")
	check(t, errors.Join(recordErr, kernelErr, baseErr))
	if !reflect.DeepEqual(stored, record) || k.Digest != record.Kernel.Digest || base.Digest != record.Template.Digest ||
		!templates.HasRootImage(base) || fsutil.Exists(filepath.Join(string(o.Data), workFolder)) {
		t.Fatalf("returned %+v, with %+v, %+v and %+v in %v", record, stored, k, base, filesIn(t, o.Data))
	}
	return record, base, progress.String()
}

func TestHostWithoutApt(t *testing.T) {
	t.Setenv("PATH", "")
	own := ownFiles(t)
	for _, o := range []Options{{}, {Kernel: own.Kernel}, {RootFS: own.RootFS}, {FromRecord: fromPackages}} {
		o.Data = newData(t)
		_, err := Run(t.Context(), o)
		wantError(t, err, errs.Precondition, "no apt", "--kernel", "--modules", "--rootfs")
		if left := filesIn(t, o.Data); !slices.Equal(left, []string{"setup.lock"}) {
			t.Errorf("left %v", left)
		}
	}
	_, err := Run(t.Context(), own)
	wantError(t, err, errs.Precondition, "mkfs.erofs", "erofs-utils")
}

func TestMissingTools(t *testing.T) {
	onlyPrograms(t, "apt-get")
	own := ownFiles(t)
	dpkg, mmdebstrap, erofs := Tool{"dpkg-deb", "dpkg"}, Tool{"mmdebstrap", "mmdebstrap"}, Tool{"mkfs.erofs", "erofs-utils"}
	for o, want := range map[Options][]Tool{
		{Data: own.Data}:                     {dpkg, mmdebstrap, erofs},
		{Data: own.Data, Kernel: own.Kernel}: {mmdebstrap, erofs},
		{Data: own.Data, RootFS: own.RootFS}: {dpkg, erofs},
		{Data: own.Data, Modules: "bad"}:     nil,
	} {
		if got := MissingTools(o); !slices.Equal(got, want) || fsutil.Exists(string(o.Data)) {
			t.Errorf("%+v: got %v, or made the data folder", o, got)
		}
	}
}

func TestBadOptions(t *testing.T) {
	t.Setenv("PATH", "")
	own := ownFiles(t)
	for want, o := range map[string]Options{
		"--modules needs --kernel": {Modules: t.TempDir()},
		"cannot read --kernel":     {Kernel: "testdata/absent"},
		"cannot read --modules":    {Kernel: own.Kernel, Modules: "testdata/absent"},
		"--rootfs takes a file":    {RootFS: t.TempDir()},
		"cannot use the record":    {FromRecord: own.RootFS},
		"give it with --kernel":    {FromRecord: fromFiles},
		"give it with --rootfs":    {FromRecord: fromFiles, Kernel: own.Kernel},
	} {
		o.Data = own.Data
		_, err := Run(t.Context(), o)
		wantError(t, err, errs.Invalid, want)
	}
}

func TestSetupFromFiles(t *testing.T) {
	needRoot(t)
	onlyPrograms(t, "mkfs.erofs")
	o := ownFiles(t)
	check(t, os.MkdirAll(filepath.Join(string(o.Data), workFolder, "killed"), 0o700))
	first, base, _ := run(t, o)
	if want := (image.Config{User: "user", Env: map[string]string{"LANG": "C.UTF-8"}}); !reflect.DeepEqual(base.Config, want) {
		t.Errorf("the settings are %+v", base.Config)
	}
	for _, again := range []Options{o, {Data: o.Data}, {Data: o.Data, FromRecord: o.Data.SetupRecord()}} {
		if record, _, log := run(t, again); !reflect.DeepEqual(record, first) || strings.Count(log, "\n") != 1 {
			t.Errorf("%+v gave %+v and said %s", again, record, log)
		}
	}
	rebuild := o
	rebuild.Rebuild = true
	if record, _, log := run(t, rebuild); !reflect.DeepEqual(record, first) || !strings.Contains(log, "importing") {
		t.Errorf("a rebuild gave %+v and said %s", record, log)
	}

	check(t, os.WriteFile(o.RootFS, tarOf(t, "etc/passwd", "superuser:x:0:0::/:\n", "other", ""), 0o600))
	second, base, log := run(t, Options{Data: o.Data, RootFS: o.RootFS})
	if !second.Kernel.sameAs(first.Kernel) || base.Config.User != "" || !strings.Contains(log, "will run as root") {
		t.Errorf("a changed tar gave %+v with %+v and said %s", second, base.Config, log)
	}
	_, err := image.NewStore(o.Data.Templates()).Resolve("base@" + first.Template.Digest)
	check(t, err)

	o.FromRecord = fromFiles
	if _, _, log := run(t, o); strings.Count(log, "digest differs from the record's") != 2 {
		t.Errorf("other files than the record's gave no warning: %s", log)
	}
}

func TestSetupRepairs(t *testing.T) {
	needRoot(t)
	onlyPrograms(t, "mkfs.erofs")
	o := ownFiles(t)
	want, base, _ := run(t, o)
	for _, lost := range []string{
		"setup.json", "kernels", "templates/layers", "templates/manifests", "templates/images", "templates/tags.json",
	} {
		check(t, os.RemoveAll(filepath.Join(string(o.Data), lost)))
		if got, _, _ := run(t, o); !reflect.DeepEqual(got, want) || !image.NewStore(o.Data.Templates()).HasLayer(base.Layers[0]) {
			t.Errorf("without %s: got %+v", lost, got)
		}
	}
	check(t, os.WriteFile(o.Data.SetupRecord(), []byte("{"), 0o600))
	run(t, o)

	const newer = `{"format":2,"kernel":[]}`
	check(t, os.WriteFile(o.Data.SetupRecord(), []byte(newer), 0o600))
	_, err := Run(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), "upgrade hutch") || string(readFile(t, o.Data.SetupRecord())) != newer {
		t.Errorf("a newer record gave %v", err)
	}
}

// An import removes the older kernel. If the record missed that, the next run would take the new one for damage, and
// replace it with the distribution's.
func TestFailedTemplateKeepsTheRecordTrue(t *testing.T) {
	needRoot(t)
	onlyPrograms(t, "mkfs.erofs")
	o := ownFiles(t)
	first, _, _ := run(t, o)
	for release, rootFS := range map[string][]byte{"6.2.0": []byte("not a tar"), "6.3.0": tarOf(t, "a", "", "a/b", "")} {
		_, err := Run(t.Context(), Options{Data: o.Data, Kernel: kernelFile(t, release), RootFS: tempFile(t, rootFS)})
		wantError(t, err, errs.Invalid, "archive")
		if got, _, _ := run(t, Options{Data: o.Data}); got.Kernel.Release != release || !got.Template.sameAs(first.Template) {
			t.Errorf("got %+v", got)
		}
	}
}

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

func TestSetupWaitsForAnother(t *testing.T) {
	t.Setenv("PATH", "")
	data := newData(t)
	check(t, data.Create())
	unlock, err := fsutil.Lock(data.SetupLock())
	check(t, err)
	defer unlock()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Run(ctx, Options{Data: data, Progress: cancelOnWrite(cancel)}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
