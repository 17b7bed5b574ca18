package chart

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

type podSpec struct {
	InitContainers, Containers    []container
	Volumes                       []volume
	ServiceAccountName            string
	AutomountServiceAccountToken  *bool
	EnableServiceLinks            *bool
	ShareProcessNamespace         bool
	TerminationGracePeriodSeconds int
	SecurityContext               struct{ RunAsUser, RunAsGroup, FSGroup int }
}

type container struct {
	Name          string
	Command, Args []string
	Env           []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef     struct{ FieldPath string }
			SecretKeyRef struct{ Name, Key string }
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	SecurityContext                             struct{ Privileged, ReadOnlyRootFilesystem bool }
	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type probe struct {
	HTTPGet struct{ Scheme, Port, Path string }
}

type volume struct {
	Name      string
	HostPath  *struct{ Path string }
	ConfigMap *projection
	Projected struct {
		DefaultMode os.FileMode
		Sources     []struct {
			Secret, ConfigMap   *projection
			ServiceAccountToken *struct{ Path string }
		}
	}
}

type projection struct {
	Name     string
	Optional bool
	Items    []struct{ Key, Path string }
}

func (c container) port(name string) int {
	for _, port := range c.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}

func (c container) url(p probe) string {
	return fmt.Sprintf("%s://127.0.0.1:%d%s", strings.ToLower(p.HTTPGet.Scheme), c.port(p.HTTPGet.Port), p.HTTPGet.Path)
}

// pod stands in for a kubelet. All pods share the test's network, where a Service leads straight to the one replica.
type pod struct {
	podSpec
	in       namespace
	nodeName string
	folders  map[string]string // by volume
	// image is nil where the built programs are run as plain processes.
	image *unpackedImage
}

func (n namespace) newPod(t *testing.T, spec podSpec, nodeName string, image *unpackedImage) *pod {
	p := &pod{podSpec: spec, in: n, nodeName: nodeName, folders: map[string]string{}, image: image}
	for _, v := range p.Volumes {
		if v.HostPath != nil && v.Name != "data" {
			p.folders[v.Name] = v.HostPath.Path
			continue
		}
		// Beside the prepared folder, since hard links stay within a file system.
		folder, err := os.MkdirTemp(filepath.Dir(os.Getenv(testhost.EnvData)), "test-")
		check(t, err)
		t.Cleanup(func() { check(t, os.RemoveAll(folder)) })
		check(t, cmp.Or(os.Chown(folder, 0, p.SecurityContext.FSGroup), os.Chmod(folder, 0o775)))
		p.folders[v.Name] = folder
	}
	p.project(t)
	return p
}

func (p *pod) data() datadir.Dir { return datadir.Dir(filepath.Join(p.folders["data"], "data")) }

// project brings the pod's files up to date.
func (p *pod) project(t *testing.T) {
	for _, v := range p.Volumes {
		files := map[string]string{}
		add := func(from *projection, values map[string]string) {
			for _, item := range from.Items {
				if value, found := values[item.Key]; found {
					files[item.Path] = value
				} else if !from.Optional {
					t.Fatalf("%s has no key %s", from.Name, item.Key)
				}
			}
		}
		if v.ConfigMap != nil {
			files = p.in.configMap(t, v.ConfigMap.Name)
		}
		for _, source := range v.Projected.Sources {
			switch {
			case source.Secret != nil:
				add(source.Secret, p.in.secret(t, source.Secret.Name))
			case source.ConfigMap != nil:
				add(source.ConfigMap, p.in.configMap(t, source.ConfigMap.Name))
			default:
				files[source.ServiceAccountToken.Path] = p.in.accountToken(t, p.ServiceAccountName)
			}
		}
		for name, text := range files {
			path := write(t, filepath.Join(p.folders[v.Name], name+".new"), text)
			check(t, cmp.Or(os.Chown(path, 0, p.SecurityContext.FSGroup), os.Chmod(path, cmp.Or(v.Projected.DefaultMode, 0o644)),
				os.Rename(path, strings.TrimSuffix(path, ".new"))))
		}
	}
}

// serviceAddresses pairs each Service's address with the replica's.
func (p *pod) serviceAddresses(t *testing.T) (pairs []string) {
	type service struct {
		Metadata struct{ Name string }
		Spec     struct {
			Ports []struct {
				Port       int
				TargetPort string
			}
		}
	}
	replica := p.in.pod(t, "deployments").Containers[0]
	for _, s := range call[struct{ Items []service }](t, p.in.kube, http.MethodGet, p.in.path("services"), nil).Items {
		for _, port := range s.Spec.Ports {
			pairs = append(pairs, fmt.Sprintf("%s.%s.svc:%d", s.Metadata.Name, p.in.name, port.Port), fmt.Sprint("127.0.0.1:", replica.port(port.TargetPort)))
		}
	}
	return pairs
}

func (p *pod) command(t *testing.T, c container) *exec.Cmd {
	pairs := append(p.serviceAddresses(t), "$$", "$")
	if p.image == nil {
		for _, mount := range c.VolumeMounts {
			pairs = append(pairs, mount.MountPath, p.folders[mount.Name])
		}
	}
	env := []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443"}
	for _, variable := range c.Env {
		fields := map[string]string{"status.podIP": "127.0.0.1", "spec.nodeName": p.nodeName}
		value := cmp.Or(fields[variable.ValueFrom.FieldRef.FieldPath], strings.NewReplacer(pairs...).Replace(variable.Value))
		if from := variable.ValueFrom.SecretKeyRef; from.Name != "" {
			value = p.in.secret(t, from.Name)[from.Key]
		}
		env, pairs = append(env, variable.Name+"="+value), append(pairs, "$("+variable.Name+")", value)
	}
	args := slices.Concat(c.Command, c.Args)
	for i, arg := range args {
		args[i] = strings.NewReplacer(pairs...).Replace(arg)
	}
	if p.image != nil {
		return p.image.command(t, p, c, args, env)
	}
	// env looks the program up on the PATH that it is given.
	return exec.Command("env", slices.Concat([]string{"-i", "PATH=" + os.Getenv(testhost.EnvBin) + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}, env, args)...)
}

func (p *pod) start(t *testing.T) *daemon {
	// Only the image has what they copy.
	if p.image != nil {
		for _, c := range p.InitContainers {
			start(t, c.Name, p.command(t, c)).succeeds(t)
		}
	}
	return start(t, p.Containers[0].Name+" "+p.nodeName, p.command(t, p.Containers[0]))
}

func (p *pod) passes(t *testing.T, d *daemon, probes ...probe) {
	t.Helper()
	for _, each := range probes {
		url := p.Containers[0].url(each)
		d.await(t, url, func() bool { return p.in.answers(url) })
	}
}
