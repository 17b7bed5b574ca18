package chart

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/config"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

const tokenSecret = release + "-join-token"

func TestARealAPIServerAcceptsTheChart(t *testing.T) {
	testhost.Require(t)
	k := startKube(t)
	// Their starts overlap the API server's.
	database, s3 := testpg.Start(t), tests3.Start(t)
	k.await(t, "the API server", func() bool { return k.answers(kubeURL + "/readyz") })

	restricted := k.newNamespace(t, "restricted", "restricted")
	restricted.create(t, "serviceaccounts", tokenSecret, object{})
	installed := map[string]namespace{}
	for _, set := range valueSets {
		n := k.newNamespace(t, set, "privileged")
		installed[set] = n
		n.helm(t, "install")
		t.Run(set, func(t *testing.T) {
			checkSecurityLevels(t, n, restricted)
			checkNodesHaveNoSecret(t, n)
			checkSettingsExist(t, n, "deployments", "serve")
			checkSettingsExist(t, n, "daemonsets", "node")
		})
	}
	equal(t, "jobs, where the operator gives the token", len(installed["otherwise"].specs(t, "jobs"))+len(installed["otherwise"].specs(t, "cronjobs")), 0)
	t.Run("the cluster is closed to sandboxes", func(t *testing.T) { checkNetwork(t, installed["most"]) })
	t.Run("the job can only patch its Secret", func(t *testing.T) { checkTheJobsRights(t, installed["least"]) })
	t.Run("a node joins with the job's token", func(t *testing.T) { checkJoining(t, installed["most"], database, s3) })
}

func checkSecurityLevels(t *testing.T, own, restricted namespace) {
	admit := func(n namespace, spec json.RawMessage) string {
		status, reply := n.send(t, n.admin, http.MethodPost, kubeURL+n.path("pods?dryRun=All"), object{"metadata": object{"name": "trial"}, "spec": spec})
		if status == http.StatusCreated {
			return "admitted"
		}
		return string(reply)
	}
	for _, spec := range slices.Concat(own.specs(t, "deployments"), own.specs(t, "jobs"), own.specs(t, "cronjobs")) {
		equal(t, "a pod under the restricted level", admit(restricted, spec), "admitted")
	}
	equal(t, "a node", admit(own, own.spec(t, "daemonsets")), "admitted")
	contains(t, "a node under the restricted level", admit(restricted, own.spec(t, "daemonsets")), "violates PodSecurity")
}

func checkNodesHaveNoSecret(t *testing.T, n namespace) {
	var spec any
	check(t, json.Unmarshal(n.spec(t, "daemonsets"), &spec))
	text, err := json.Marshal(spec)
	check(t, err)
	equal(t, "references to Secrets", len(regexp.MustCompile(`"(?i:secret|secretName|secretRef|secretKeyRef|serviceAccountToken)":`).FindAll(text, -1)), 1)
	node := n.pod(t, "daemonsets")
	for _, v := range node.Volumes {
		for _, source := range v.Projected.Sources {
			equal(t, "the one is the join token's", slices.Contains([]string{tokenSecret, "joining"}, source.Secret.Name), true)
		}
	}
	equal(t, "an account's token", node.AutomountServiceAccountToken, new(false))
	equal(t, "the stores, in its settings", regexp.MustCompile(`postgres:|s3:`).FindString(string(text)+n.configMap(t, release)["node.toml"]), "")
}

// An unknown variable would stop nothing.
func checkSettingsExist(t *testing.T, n namespace, resource, command string) {
	help := testhost.Output(t, exec.Command(testhost.Program("hutch"), command, "--help"))
	p := n.pod(t, resource)
	equal(t, "Services' variables", p.EnableServiceLinks, new(false))
	c := p.Containers[0]
	equal(t, "the command", c.Command[len(c.Command)-2:], []string{"hutch", command})
	for _, arg := range c.Args {
		flag, value, _ := strings.Cut(arg, "=")
		contains(t, "the help of "+command, help, " "+flag+" ")
		if drain, _ := apiv1.ParseDuration(value); flag == "--drain-on-stop" {
			equal(t, "the drain ends within the grace period", drain > 0 && int(drain/1e9) < p.TerminationGracePeriodSeconds, true)
		}
	}
	for _, variable := range c.Env {
		if strings.HasPrefix(variable.Name, "HUTCH_") {
			contains(t, "the help of "+command, help, "$"+variable.Name+"]")
		}
	}
}

func checkNetwork(t *testing.T, n namespace) {
	files := n.configMap(t, release)
	_, table, _ := strings.Cut(files["node.toml"], "[network]")
	equal(t, "replicas have the same table", strings.HasSuffix(files["replica.toml"], "[network]"+table), true)
	file, err := config.Parse("node.toml", []byte("[network]"+table), config.Schema{})
	check(t, err)
	judge := file.Network.Judge(egress.Policy{Lists: egress.Lists{Default: egress.Allow}})
	for name, want := range map[string]egress.Outcome{"kubernetes.default.svc.cluster.local": egress.Denied, "billing.test": egress.Denied, "web.test": egress.Allowed} {
		equal(t, name, judge.Lookup(name).Outcome, want)
	}
	for address, want := range map[string]egress.Outcome{
		"10.96.0.1": egress.Denied, "203.0.113.7": egress.Denied, "2001:db8::7": egress.Denied, "10.20.0.7": egress.Allowed, "198.51.100.7": egress.Allowed,
	} {
		equal(t, address, judge.Connection(egress.Target{Protocol: egress.TCP, Address: netip.MustParseAddr(address), Port: 443}).Outcome, want)
	}
}

func checkTheJobsRights(t *testing.T, n namespace) {
	n.create(t, "secrets", "operators", object{})
	token, change := n.accountToken(t, n.pod(t, "jobs").ServiceAccountName), object{"stringData": object{"token": "x"}}
	try := func(method, path string) int {
		status, _ := n.send(t, token, method, kubeURL+path, change)
		return status
	}
	n.await(t, "the Role", func() bool { return try(http.MethodPatch, n.path("secrets/"+tokenSecret)) == http.StatusOK })
	for _, request := range [][2]string{
		{http.MethodPatch, n.path("secrets/operators")}, {http.MethodGet, n.path("secrets/operators")}, {http.MethodGet, n.path("secrets")},
		{http.MethodPost, n.path("secrets")}, {http.MethodDelete, n.path("secrets/" + tokenSecret)}, {http.MethodPost, n.path("pods")},
		{http.MethodPatch, n.path("configmaps/" + release)}, {http.MethodPatch, "/api/v1/namespaces/most/secrets/" + tokenSecret},
	} {
		equal(t, request[0]+" "+request[1], try(request[0], request[1]), http.StatusForbidden)
	}
	// A Job that kept its name could not take the new image.
	n.helm(t, "upgrade", "--set", "image.tag=next")
	equal(t, "the token after an upgrade", n.secret(t, tokenSecret)["token"], "x")
}

// connect gives the release its secrets and its stores.
func connect(t *testing.T, n namespace, database *testpg.Server, s3 *tests3.Server, more ...string) (adminToken string) {
	adminToken = rand.Text() + rand.Text()
	n.create(t, "secrets", "operators", object{"stringData": object{
		"database-url": database.URL(), "pgpass": "*:*:*:hutch:" + testpg.Password + "\n",
		"blobs-credentials": "AWS_ACCESS_KEY_ID=" + tests3.AccessKey + "\nAWS_SECRET_ACCESS_KEY=" + tests3.SecretKey,
		"admin-token":       adminToken + "\n", "secrets-key": strings.Repeat("a1", 32) + "\n", "blobs-key": strings.Repeat("b2", 32),
	}})
	n.create(t, "secrets", "tls", object{"stringData": object{"tls.crt": n.certificate, "tls.key": n.key, "ca.crt": n.certificate}})
	n.helm(t, "upgrade", append(more, "--install", "--set", "blobs="+s3.URL(n.name))...)
	return adminToken
}

func checkJoining(t *testing.T, n namespace, database *testpg.Server, s3 *tests3.Server) {
	address, err := url.Parse(database.URL())
	check(t, err)
	address.User = url.User("hutch")
	admin := connect(t, n, database, s3, "--set", "database="+address.String())

	replica, node := n.newPod(t, n.pod(t, "deployments"), "", nil), n.newPod(t, n.pod(t, "daemonsets"), "worker-1.test", nil)
	check(t, node.data().Create())
	check(t, testhost.Share(datadir.Dir(os.Getenv(testhost.EnvData)).Kernels(), node.data().Kernels()))
	t.Cleanup(func() { check(t, testhost.RemoveData(node.data())) })
	serving, working := replica.start(t), node.start(t)
	r, w := replica.Containers[0], node.Containers[0]
	replica.passes(t, serving, r.StartupProbe, r.LivenessProbe, r.ReadinessProbe)
	equal(t, "the metrics answer", n.answers("http://127.0.0.1:9464/metrics"), true)
	node.passes(t, working, w.StartupProbe, w.LivenessProbe)
	equal(t, "a node with no token is ready", n.answers(w.url(w.ReadinessProbe)), false)

	equal(t, "the CronJob's pod", string(n.spec(t, "cronjobs")), string(n.spec(t, "jobs")))
	n.newPod(t, n.pod(t, "jobs"), "", nil).start(t).succeeds(t)
	node.project(t)
	node.passes(t, working, w.ReadinessProbe)
	var joined apiv1.Node
	_, reply := n.send(t, admin, http.MethodGet, "https://127.0.0.1:8080/v1/nodes/worker-1.test", nil)
	check(t, json.Unmarshal(reply, &joined))
	equal(t, "the node's label", joined.Labels["pool"], "big")
}
