package chart

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

var imageArchive = flag.String("image", "", "run the chart's pods under runc, from this archive of `make image`")

// unpackedImage runs containers under runc, much as a kubelet has them run.
type unpackedImage struct {
	root, state string
	config      v1.Config
	// shared is a folder that every container sees, for the database's socket.
	shared string
}

func unpack(t *testing.T, shared string) *unpackedImage {
	image, err := tarball.ImageFromPath(*imageArchive, nil)
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	u := &unpackedImage{root: t.TempDir(), state: t.TempDir(), config: config.Config, shared: shared}
	layers, err := image.Layers()
	check(t, err)
	for _, layer := range layers {
		content, err := layer.Uncompressed()
		check(t, err)
		extract := exec.Command("tar", "-x", "--numeric-owner", "-C", u.root)
		extract.Stdin = content
		testhost.Output(t, extract)
		check(t, content.Close())
	}
	return u
}

// newPIDNamespace has a first process that only reaps, as a pod's does.
func newPIDNamespace(t *testing.T) (path string) {
	holder := start(t, "a pod's first process", exec.Command("unshare", "--pid", "--kill-child", "bash", "-c", "while :; do sleep 1d & wait; done"))
	var first []byte
	holder.await(t, "the namespace", func() bool {
		first, _ = os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", holder.Process.Pid))
		return len(first) > 0
	})
	return "/proc/" + strings.TrimSpace(string(first)) + "/ns/pid"
}

func (u *unpackedImage) command(t *testing.T, p *pod, c container, args, env []string) *exec.Cmd {
	privileged, capabilities, system, pids := c.SecurityContext.Privileged, []string{}, "ro", object{"type": "pid"}
	if privileged {
		system = "rw"
		held := regexp.MustCompile(`bounding set: (.*)`).FindStringSubmatch(testhost.Output(t, exec.Command("setpriv", "--dump")))
		capabilities = strings.Split("CAP_"+strings.ReplaceAll(strings.ToUpper(held[1]), ",", ",CAP_"), ",")
	}
	if p.ShareProcessNamespace {
		pids["path"] = newPIDNamespace(t)
	}
	var mounts []object
	mount := func(kind, source, destination string, options ...string) {
		mounts = append(mounts, object{"type": kind, "source": source, "destination": destination, "options": options})
	}
	mount("proc", "proc", "/proc")
	mount("sysfs", "sysfs", "/sys", system)
	mount("cgroup", "cgroup", "/sys/fs/cgroup", system)
	mount("bind", u.shared, u.shared, "bind")
	for _, m := range c.VolumeMounts {
		if p.folders[m.Name] == m.MountPath {
			check(t, os.MkdirAll(m.MountPath, 0o700))
		}
		mount("bind", p.folders[m.Name], m.MountPath, "rbind", "rprivate", map[bool]string{true: "ro", false: "rw"}[m.ReadOnly])
	}
	if !slices.ContainsFunc(mounts, func(m object) bool { return m["destination"] == "/dev" }) {
		mount("tmpfs", "tmpfs", "/dev", "mode=755")
	}
	spec, err := json.Marshal(object{
		"ociVersion": "1.0.2", "root": object{"path": u.root, "readonly": c.SecurityContext.ReadOnlyRootFilesystem}, "mounts": mounts,
		"process": object{
			"args": args, "env": append(env, u.config.Env...), "cwd": u.config.WorkingDir, "noNewPrivileges": !privileged, "oomScoreAdj": 990,
			"user":         object{"uid": p.SecurityContext.RunAsUser, "gid": p.SecurityContext.RunAsGroup},
			"capabilities": object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
		},
		"linux": object{
			"namespaces": []object{pids, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}},
			"resources":  object{"devices": []object{{"allow": privileged, "access": "rwm"}}},
		},
	})
	check(t, err)
	bundle, id := filepath.Dir(write(t, filepath.Join(t.TempDir(), "config.json"), string(spec))), "chart-test-"+rand.Text()
	t.Cleanup(func() { testhost.Output(t, exec.Command("runc", "--root", u.state, "delete", "--force", id)) })
	return exec.Command("runc", "--root", u.state, "run", "--bundle", bundle, id)
}

// onAnotherPort lets a second node share the network.
func onAnotherPort(spec podSpec) podSpec {
	c := &spec.Containers[0]
	c.Ports[0].ContainerPort++
	c.Args = append(c.Args, fmt.Sprint("--health-listen=:", c.Ports[0].ContainerPort))
	return spec
}

func TestTheImageRunsTheChartsPods(t *testing.T) {
	testhost.Require(t)
	if *imageArchive == "" {
		t.Skip("NOT TESTED: the container image. That takes the flag -image, and runc")
	}
	k := startKube(t)
	database, s3 := testpg.Start(t), tests3.Start(t)
	check(t, os.Chmod(database.Dir, 0o711))
	image := unpack(t, database.Dir)
	k.await(t, "the API server", func() bool { return k.answers(kubeURL + "/readyz") })
	n := k.newNamespace(t, "least", "privileged")
	admin := connect(t, n, database, s3, "--set", "replicas.settings.default_registry=127.0.0.1:1")
	hutch := func(args ...string) string {
		command := exec.Command(testhost.Program("hutch"), args...)
		command.Env = []string{"HUTCH_CONFIG=/dev/null", "HUTCH_URL=http://127.0.0.1:8080", "HUTCH_TOKEN=" + admin}
		return testhost.Output(t, command)
	}

	replica, job := n.newPod(t, n.pod(t, "deployments"), "", image), n.newPod(t, n.pod(t, "jobs"), "", image).start(t)
	serving := replica.start(t)
	replica.passes(t, serving, replica.Containers[0].ReadinessProbe)
	job.succeeds(t)
	first, second := n.newPod(t, n.pod(t, "daemonsets"), "first", image), n.newPod(t, onAnotherPort(n.pod(t, "daemonsets")), "second", image)
	ready := func(node *pod) *daemon {
		d := node.start(t)
		node.passes(t, d, node.Containers[0].ReadinessProbe)
		return d
	}
	working := ready(first)

	hutch("volume", "create", "kept")
	sandboxes := []string{hutch("create", "--runtime", "gvisor", "--volume", "kept:/data"), hutch("create", "--runtime", "qemu")}
	for _, id := range sandboxes {
		equal(t, "Python's answer", hutch("exec", id, "--", "python", "-c", "print(6 * 7)"), "42")
		hutch("exec", "-d", "--user", "root", id, "--", "sh", "-c", `mkdir -p /data; while :; do echo >>/data/log; sleep .2; done`)
	}
	expectCountingOn := func(node string) {
		for _, id := range sandboxes {
			var sandbox struct{ Node string }
			serving.await(t, "a sandbox on "+node, func() bool {
				check(t, json.Unmarshal([]byte(hutch("inspect", "--json", id)), &sandbox))
				return sandbox.Node == node
			})
			count := func() string { return hutch("exec", id, "--", "wc", "-l", "/data/log") }
			before := count()
			serving.await(t, "counting on "+node, func() bool { return count() != before })
		}
	}
	terminate := func(d *daemon) {
		check(t, d.Process.Signal(syscall.SIGTERM))
		d.succeeds(t)
	}

	// A rolling update.
	other := ready(second)
	terminate(working)
	expectCountingOn("second")
	working = ready(first)
	terminate(other)
	expectCountingOn("first")
	hutch(append([]string{"rm"}, sandboxes...)...)
	terminate(working)
	terminate(serving)
}
