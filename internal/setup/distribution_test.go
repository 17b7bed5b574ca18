package setup

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestSetupFromDistribution(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED under -short: downloads packages through the host's apt, and takes minutes")
	}
	needRoot(t, "apt-get", "dpkg-deb", "mmdebstrap", "mkfs.erofs")
	needNamespaces(t)
	// `make test` has made the first of the two builds.
	testhost.Require(t)
	first := datadir.Dir(os.Getenv(testhost.EnvData))
	want, err := ReadRecord(first.SetupRecord())
	check(t, err)
	data := newData(t)
	t.Cleanup(func() { check(t, testhost.RemoveData(data)) })
	system := testhost.NewSystem(t)
	system.Install(t, testhost.Deb(t))
	// Only the file names the data folder, for setup, for run and for the server that run starts.
	system.Run(t, `printf 'data = "%s"\nlinger = "1ms"\n' "$1" >/etc/hutch/hutch.toml; hutch setup --from-record "$2"`, string(data), first.SetupRecord())
	record, err := ReadRecord(data.SetupRecord())
	check(t, err)

	t.Run("the package runs a sandbox, and a purge keeps the data", func(t *testing.T) {
		if got := system.Run(t, `hutch run --runtime gvisor -- python -c 'print(6 * 7)'`); got != "42" {
			t.Errorf("got %q", got)
		}
		system.Run(t, `setpriv --reuid 65534 --regid 65534 --clear-groups hutch ls --url http://127.0.0.1:1 2>&1 | grep 'set HUTCH_TOKEN'`)
		system.Run(t, `dpkg --no-triggers --log /dev/null --purge hutch; test -e "$1" -a ! -e /etc/hutch -a ! -e /usr/libexec/hutch`, data.Database())
	})
	t.Run("the record rebuilds the same elsewhere", func(t *testing.T) {
		if !reflect.DeepEqual(record, want) {
			t.Errorf("got  %+v\nwant %+v\nAfter a change to how base is made, run `make clean`.", record, want)
		}
	})
	t.Run("the kernel has what a guest needs", func(t *testing.T) {
		k, err := kernel.NewStore(data.Kernels()).Current()
		check(t, err)
		check(t, k.WriteInitramfs(io.Discard, tempFile(t, []byte("agent"))))
		if k.Digest != record.Kernel.Digest || len(record.Kernel.Packages) == 0 {
			t.Errorf("stored %+v, recorded %+v", k, record.Kernel)
		}
	})
	t.Run("base has its tools and nothing of the host", func(t *testing.T) { checkBase(t, data, record) })
	t.Run("a repeat needs no tool and changes nothing", func(t *testing.T) {
		t.Setenv("PATH", "")
		for _, o := range []Options{{Data: data}, {Data: data, FromRecord: data.SetupRecord()}} {
			again, err := Run(t.Context(), o)
			if err != nil || !reflect.DeepEqual(again, record) {
				t.Errorf("got %+v, %v", again, err)
			}
		}
	})
	t.Run("a version that is gone is named", func(t *testing.T) {
		edited, err := ReadRecord(data.SetupRecord())
		check(t, err)
		edited.Template.Packages[0].Version = "0.0.gone"
		file := filepath.Join(t.TempDir(), "setup.json")
		check(t, fsutil.WriteJSON(file, edited))
		_, err = Run(t.Context(), Options{Data: data, FromRecord: file})
		wantError(t, err, errs.Precondition, edited.Template.Packages[0].Name+" 0.0.gone (offered: ")
	})
}

func checkBase(t *testing.T, data datadir.Dir, record Record) {
	store := image.NewStore(data.Templates())
	base, err := store.Resolve("base")
	check(t, err)
	if base.Digest != record.Template.Digest || base.Config.User != "user" || !store.HasRootImage(base) {
		t.Errorf("base is %+v", base)
	}
	files := map[string]string{} // with the contents of those under /etc
	check(t, store.ReadLayer(t.Context(), base.Layers[0], func(r io.Reader) error {
		for archive := tar.NewReader(r); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			name, content := path.Clean("/"+header.Name), []byte(nil)
			if strings.HasPrefix(name, "/etc/") {
				if content, err = io.ReadAll(archive); err != nil {
					return err
				}
			}
			files[name] = string(content)
		}
	}))
	for name, want := range map[string]bool{
		"/usr/bin/python": true, "/usr/bin/pip": true, "/usr/bin/git": true, "/usr/bin/sudo": true, "/home/user": true,
		"/etc/apt/apt.conf.d/99mmdebstrap": false, "/etc/apt/preferences": false, "/etc/machine-id": false,
	} {
		if _, got := files[name]; got != want {
			t.Errorf("has %s: %t", name, got)
		}
	}
	for name, want := range map[string]string{
		"/etc/gitconfig": "[http]\n\tversion = HTTP/1.1\n", "/etc/hostname": "", "/etc/resolv.conf": "", "/etc/apt/sources.list": sourcesList(record.Template.Sources, ""),
	} {
		if files[name] != want {
			t.Errorf("%s holds %q, want %q", name, files[name], want)
		}
	}
	if _, err := os.Stat(filepath.Join(string(data), workFolder)); err == nil {
		t.Error("the work folder remains")
	}
}
