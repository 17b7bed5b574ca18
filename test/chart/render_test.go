package chart

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestTheChartPassesLint(t *testing.T) {
	require(t, "helm")
	for _, set := range valueSets {
		testhost.Output(t, helm(t, set, "lint", "--strict"))
	}
	kind := exec.Command("helm", "template", release, chartFolder, "-f", "../../packaging/helm/kind.yaml")
	kind.Env = []string{"HOME=" + t.TempDir()}
	contains(t, "the chart for Kind", testhost.Output(t, kind), "run: s3")
}

func TestRenderingRefusesWhatIsMissingOrUnsafe(t *testing.T) {
	require(t, "helm")
	for values, refusals := range map[string][]string{
		"image.repository=,image.tag=,blobs=": {"image.repository is required", "image.tag or image.digest is required", "blobs is required"},
		"secrets.databaseURL.name=,secrets.blobsCredentials.name=,secrets.secretsKey.name=,secrets.adminToken.name=": {
			"secrets.databaseURL.name is required", "secrets.blobsCredentials.name is required",
			"secrets.secretsKey.name is required", "secrets.adminToken.name is required",
		},
		"database=postgres://u:p@db.test/d,network.proxy.url=http://u:p@proxy.test:1": {
			"database has a password", "both give the database", "network.proxy.url has a password",
		},
		"nodes.settings.database=x,tls.secretName=tls,console.url=http://console.test": {"nodes.settings.database is the chart's", "must be https"},
		"joinTokens.expiresIn=25h,nodes.drainSecond=1,clusterRanges={all}":             {"expiresIn", "drainSecond", "clusterRanges"},
	} {
		output, err := helm(t, "least", "template", "hutch", "--set", values).CombinedOutput()
		equal(t, "a failure with "+values, err != nil, true)
		for _, refusal := range refusals {
			contains(t, "the refusal", string(output), refusal)
		}
	}
}

// Replacing a node's pod moves all of its sandboxes.
func TestOnlyAChangeThatConcernsNodesReplacesThem(t *testing.T) {
	require(t, "helm")
	nodes := func(values string) string {
		return testhost.Output(t, helm(t, "least", "template", "hutch", "--show-only", "templates/nodes.yaml", "--set", values))
	}
	before := nodes("replicas.count=2")
	equal(t, "the same, with other replicas", nodes("replicas.count=5,replicas.settings.log_level=debug,metrics.enabled=true") == before, true)
	equal(t, "the same, with another network", nodes("network.limits.connections=9") == before, false)
}

func TestLongNamesFitAndStayApart(t *testing.T) {
	require(t, "helm")
	name := regexp.MustCompile(`(?m)^kind: CronJob\nmetadata:\n  name: (.{1,52})$`)
	var names []string
	for _, end := range []string{"a", "b"} {
		found := name.FindStringSubmatch(testhost.Output(t, helm(t, "least", "template", strings.Repeat("x", 52)+end)))
		if found == nil {
			t.Fatal("there is no CronJob with a name that is short enough")
		}
		names = append(names, found[1])
	}
	equal(t, "the names are the same", names[0] == names[1], false)
}
