package verify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The variables that the agent sets, and those that it is started with.
var (
	everyCommandHas = []string{"HOME", "LOGNAME", "PATH", "USER"}
	theAgentHas     = []string{"GODEBUG", "TERM", wire.EnvChannel}
)

func hostFiles(t *trial) {
	s, name := t.create(nil), canary()
	var paths []string
	for _, dir := range []string{s.folder(), string(t.Data), os.TempDir()} {
		path := filepath.Join(dir, name)
		t.check(os.WriteFile(path, nil, 0o644))
		t.undo = append(t.undo, func(context.Context) { _ = os.Remove(path) }) // it is empty
		paths = append(paths, path)
	}
	// A folder of the host's could be mounted anywhere, or be open in the agent.
	found := s.sh(`name=$1; shift
		for place in "" /proc/1/root /proc/1/root/.. /proc/1/cwd /proc/1/fd/* $(cut -d ' ' -f 2 /proc/mounts); do
			for path in "/$name" "$@"; do [ ! -e "$place$path" ] || echo "$place$path"; done
		done`, append([]string{name}, paths...)...)
	t.expect(found == "", "the guest sees the host's %s", found)
}

func (s sandbox) template() apiv1.TemplateVariant {
	template, err := s.API.Template(s.ctx, apiv1.DefaultTemplate)
	s.check(err)
	at := slices.IndexFunc(template.Variants, func(v apiv1.TemplateVariant) bool { return v.ContentHash == s.TemplateDigest })
	s.expect(at >= 0, "the template no longer has the digest %s", s.TemplateDigest)
	return template.Variants[at]
}

// variables returns the names in the environ files that a pattern matches.
func (s sandbox) variables(pattern string) (names []string) {
	for entry := range strings.SplitSeq(s.sh("cat "+pattern+" 2>/dev/null; true"), "\x00") {
		if name, _, _ := strings.Cut(entry, "="); name != "" {
			names = append(names, name)
		}
	}
	s.expect(slices.Contains(names, "PATH"), "it broke off: the guest's environment cannot be read")
	return names
}

func hostEnvironment(t *trial) {
	s := t.create(nil)
	expected := slices.Concat(everyCommandHas, slices.Collect(maps.Keys(s.template().Config.Env)), theAgentHas)
	for _, name := range s.variables("/proc/1/environ /proc/$$/environ") {
		// Linux hands the agent those of its own parameters that it does not know, which are in lower case.
		ofTheAgent := name == strings.ToLower(name) && !strings.HasSuffix(name, "_proxy")
		t.expect(ofTheAgent || slices.Contains(expected, name), "the guest has the variable %s", name)
	}
}

func hostSockets(t *trial) {
	found := t.create(nil).sh(`find /run /var/run/ /tmp /dev /root /home -type s 2>/dev/null; true`)
	t.expect(found == "", "the guest has the socket %s", found)
}

func intendedUser(t *trial) {
	s := t.create(nil)
	user := s.template().Config.User
	got := s.exec(apiv1.CreateCommandRequest{Command: []string{"id", "-un"}})
	t.expect(got.output == user && user != "root", "commands run as %q, and the template's user is %q", got.output, user)
	got = s.exec(apiv1.CreateCommandRequest{Command: []string{"sh", "-c", "sudo -n touch /etc/passwd || touch /etc/passwd"}, NoNewPrivileges: true})
	t.expect(got.ExitCode != 0, "a command with no_new_privileges wrote to /etc/passwd")
}

func unchangedTemplate(t *trial) {
	const fingerprint = `ls -A / /etc /usr /usr/bin /home /var | md5sum; md5sum /etc/passwd /usr/bin/id /etc/os-release`
	vandal := t.create(nil)
	shared, pristine := t.sharedFiles(vandal.folder()), vandal.sh(fingerprint)
	vandal.sh(`for dir in / /etc /usr /usr/bin /home /var; do echo "$1" >"$dir/$1"; done; echo "$1" >>/etc/passwd; rm /usr/bin/id
		if [ -b /dev/vda ]; then blockdev --setrw /dev/vda; dd if=/dev/urandom of=/dev/vda bs=1024 seek=1 count=1 conv=fsync; fi
		sync`, canary())
	t.expect(maps.Equal(t.sharedFiles(vandal.folder()), shared), "a file that the sandbox shares with others has changed on the host")
	next := t.create(nil)
	t.expect(next.TemplateDigest == vandal.TemplateDigest, "the template's digest is now %s", next.TemplateDigest)
	t.expect(next.sh(fingerprint) == pristine, "the next sandbox has other files")
}

// sharedFiles has the digest of each file with other names, which are the template's image, kernel and snapshot.
func (t *trial) sharedFiles(dir string) map[string]string {
	digests := map[string]string{}
	t.check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Nlink == 1 {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		digests[path] = fmt.Sprintf("%x", sum.Sum(nil))
		return err
	}))
	t.expect(len(digests) > 0, "it broke off: the sandbox shares no file with its template")
	return digests
}
