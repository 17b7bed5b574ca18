package chart

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const (
	kubeURL = "https://127.0.0.1:6443"
	// release is also the name of most of its objects.
	release = "hutch"
)

type object = map[string]any

// kube is a real API server, with neither controllers nor kubelets.
type kube struct {
	*daemon
	// The same pair serves the API server, its accounts' tokens, and hutch.
	certificate, key string
	admin, config    string
	client           *http.Client
}

func newCertificate(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: []string{"api.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "test"
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	check(t, err)
	encoded, err := x509.MarshalECPrivateKey(private)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded}))
}

// startKube does not wait for it.
func startKube(t *testing.T) *kube {
	require(t, "helm", "etcd", "kube-apiserver", "curl")
	if interfaces, _ := net.Interfaces(); countUp(interfaces) != 1 {
		t.Skip("NOT TESTED: the chart's install, which needs root for a network namespace")
	}
	dir, k, roots := t.TempDir(), &kube{admin: rand.Text()}, x509.NewCertPool()
	k.certificate, k.key = newCertificate(t)
	roots.AppendCertsFromPEM([]byte(k.certificate))
	k.client = &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	certificate, key := write(t, filepath.Join(dir, "tls.crt"), k.certificate), write(t, filepath.Join(dir, "tls.key"), k.key)
	k.config = write(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, kubeURL, certificate, k.admin))

	const etcdURL = "http://127.0.0.1:2379"
	etcd := start(t, "etcd", exec.Command("etcd", "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL, "--listen-peer-urls", "http://127.0.0.1:2380"))
	etcd.await(t, "etcd", func() bool { return k.answers(etcdURL + "/health") })
	k.daemon = start(t, "kube-apiserver", exec.Command("kube-apiserver", "--etcd-servers", etcdURL, "--watch-cache=false",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file", certificate, "--tls-private-key-file", key, "--allow-privileged", "--authorization-mode=RBAC",
		"--token-auth-file", write(t, filepath.Join(dir, "tokens"), k.admin+",admin,admin,system:masters\n"),
		"--service-account-issuer", kubeURL, "--service-account-key-file", key, "--service-account-signing-key-file", key))
	return k
}

func countUp(interfaces []net.Interface) (count int) {
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 {
			count++
		}
	}
	return count
}

func (k *kube) answers(url string) bool {
	reply, err := k.client.Get(url)
	return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
}

func (k *kube) send(t *testing.T, token, method, url string, body any) (status int, reply []byte) {
	t.Helper()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // it has only plain values
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(text))
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := k.client.Do(request)
	check(t, err)
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, reply
}

func call[T any](t *testing.T, k *kube, method, path string, body any) (result T) {
	t.Helper()
	status, reply := k.send(t, k.admin, method, kubeURL+path, body)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s", method, path, reply)
	}
	check(t, json.Unmarshal(reply, &result))
	return result
}

// namespace is named after the set of values that its release has.
type namespace struct {
	*kube
	name string
}

func (k *kube) newNamespace(t *testing.T, name, securityLevel string) namespace {
	n := namespace{k, name}
	call[object](t, k, http.MethodPost, "/api/v1/namespaces", object{
		"metadata": object{"name": name, "labels": object{"pod-security.kubernetes.io/enforce": securityLevel}},
	})
	// Controllers would make these.
	n.create(t, "serviceaccounts", "default", object{})
	n.create(t, "configmaps", "kube-root-ca.crt", object{"data": object{"ca.crt": k.certificate}})
	return n
}

func (n namespace) path(resource string) string {
	return "/api/v1/namespaces/" + n.name + "/" + resource
}

func (n namespace) create(t *testing.T, resource, name string, content object) {
	t.Helper()
	content["metadata"] = object{"name": name}
	call[object](t, n.kube, http.MethodPost, n.path(resource), content)
}

func (n namespace) helm(t *testing.T, verb string, args ...string) {
	t.Helper()
	testhost.Output(t, helm(t, n.name, append([]string{verb, release, "--kubeconfig", n.config, "--namespace", n.name}, args...)...))
}

func (n namespace) configMap(t *testing.T, name string) map[string]string {
	return call[struct{ Data map[string]string }](t, n.kube, http.MethodGet, n.path("configmaps/"+name), nil).Data
}

func (n namespace) secret(t *testing.T, name string) map[string]string {
	values := map[string]string{}
	for key, value := range call[struct{ Data map[string][]byte }](t, n.kube, http.MethodGet, n.path("secrets/"+name), nil).Data {
		values[key] = string(value)
	}
	return values
}

func (n namespace) accountToken(t *testing.T, account string) string {
	return call[struct{ Status struct{ Token string } }](t, n.kube, http.MethodPost, n.path("serviceaccounts/"+account+"/token"), object{}).Status.Token
}

// specs returns the pod of each deployment, daemonset, job or cronjob, as the API server has it.
func (n namespace) specs(t *testing.T, resource string) (specs []json.RawMessage) {
	type template struct{ Spec json.RawMessage }
	type workload struct {
		Spec struct {
			Template    template
			JobTemplate struct{ Spec struct{ Template template } }
		}
	}
	group := map[string]string{"deployments": "apps", "daemonsets": "apps", "jobs": "batch", "cronjobs": "batch"}[resource]
	for _, item := range call[struct{ Items []workload }](t, n.kube, http.MethodGet, "/apis/"+group+"/v1/namespaces/"+n.name+"/"+resource, nil).Items {
		specs = append(specs, append(item.Spec.Template.Spec, item.Spec.JobTemplate.Spec.Template.Spec...))
	}
	return specs
}

func (n namespace) spec(t *testing.T, resource string) json.RawMessage {
	t.Helper()
	specs := n.specs(t, resource)
	if len(specs) != 1 {
		t.Fatalf("there are %d %s", len(specs), resource)
	}
	return specs[0]
}

func (n namespace) pod(t *testing.T, resource string) (p podSpec) {
	t.Helper()
	check(t, json.Unmarshal(n.spec(t, resource), &p))
	return p
}
