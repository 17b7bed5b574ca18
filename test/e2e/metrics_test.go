package e2e

import (
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const alertsFile, dashboardFile = "../../deploy/prometheus/alerts.yml", "../../deploy/grafana/dashboard.json"

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	program, err := exec.LookPath("promtool")
	if err != nil {
		program = "../../.cache/tools/bin/promtool"
	}
	command := exec.CommandContext(bounded(t), program, args...)
	command.Stdin = strings.NewReader(stdin)
	if said, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s, which `scripts/need.sh promtool` installs: %v\n%s", args, err, said)
	}
}

func textOf(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func TestPromtoolAcceptsTheAlertsAndTheDashboard(t *testing.T) {
	testhost.Require(t)
	promtool(t, "", "check", "rules", alertsFile)
	promtool(t, "", "test", "rules", strings.Replace(alertsFile, ".yml", "_test.yml", 1))
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	check(t, json.Unmarshal([]byte(textOf(t, dashboardFile)), &dashboard))
	rules, variables := "groups:\n- name: dashboard\n  rules:\n", strings.NewReplacer("$__rate_interval", "1m", "$instance", ".*")
	for i, panel := range dashboard.Panels {
		equal(t, "whether "+panel.Title+" has queries", len(panel.Targets) > 0, panel.Type != "row")
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: 'panel%d:query%d', expr: %q}\n", i, j, variables.Replace(target.Expr))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	check(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", path)
}

func TestWhatRunsForEachSandboxLinksNoTelemetry(t *testing.T) {
	testhost.Require(t)
	for program, want := range map[string]bool{"hutch": true, "hutch-agent": false, "hutch-runsc": false} {
		built, err := buildinfo.ReadFile(testhost.Program(program))
		check(t, err)
		equal(t, "whether "+program+" links Prometheus's client", strings.Contains(built.String(), "prometheus/client_golang"), want)
	}
}

// scraped is a server with an address for metrics.
type scraped struct {
	*host
	metricsURL string
}

func scrapedHost(t *testing.T) scraped {
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--metrics-listen", "127.0.0.1:0", "--default-registry", "127.0.0.1:1")
	return scraped{h, regexp.MustCompile(`for=metrics address=(\S+)`).FindStringSubmatch(h.log.String())[1]}
}

// scrape waits until it is the only request under way, since a request is counted after its reply.
func (h scraped) scrape(t *testing.T) (text string, series map[string]float64) {
	t.Helper()
	alone := func() bool {
		text = visit(t, http.MethodGet, h.metricsURL+"/metrics", "").text
		return strings.Contains(text, "\nhutch_http_requests_in_flight 1\n")
	}
	eventually(t, "the end of all requests", alone)
	eventually(t, "a scrape that began after that", alone)
	series = map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^([^#].*) (\S+)$`).FindAllStringSubmatch(text, -1) {
		series[match[1]], _ = strconv.ParseFloat(match[2], 64) // promtool checks them
	}
	return text, series
}

func TestMetricsCountWhatHappened(t *testing.T) {
	h := scrapedHost(t)
	s, _ := h.begun(t, apiv1.CreateSandboxRequest{})
	eventually(t, "a spare", func() bool { return h.status(t).Pools[0].Ready > 0 })
	pooled, _ := h.begun(t, apiv1.CreateSandboxRequest{})
	check(t, h.api.Pause(bounded(t), pooled.id))
	s.sh(t, "getent hosts denied.test; true")
	noisy := script("yes")
	noisy.Limits.OutputBytes = new(1024)
	s.exec(t, noisy)

	small := h.project(t, "small")
	_, err := h.api.SetQuota(bounded(t), "small", apiv1.Quota{MemoryMiB: 1, RequestsPerSecond: 1})
	check(t, err)
	small.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`).expect(t, http.StatusTooManyRequests, "code", "quota_exceeded")
	small.call(t, http.MethodGet, "/metrics", "").expect(t, http.StatusForbidden)
	h.as("").call(t, http.MethodGet, "/metrics", "").expect(t, http.StatusUnauthorized)
	contains(t, "the admin's scrape", visit(t, http.MethodGet, h.url+"/metrics", "", "Authorization", "Bearer "+h.token).text, "hutch_build_info{")
	equal(t, "the API at the metrics' address",
		visit(t, http.MethodGet, h.metricsURL+"/v1/host", "", "Authorization", "Bearer "+h.token).status, http.StatusNotFound)
	for small.call(t, http.MethodGet, "/v1/identity", "").status == http.StatusOK {
		check(t, t.Context().Err())
	}

	text, series := h.scrape(t)
	for name, want := range map[string]float64{
		`pool_claims_total{result="hit"}`: 1, `pool_claims_total{result="miss"}`: 1, `create_seconds_count{runtime="gvisor",source="pool"}`: 1,
		`create_stage_seconds_count{stage="agent"}`: 2, `create_stage_seconds_count{stage="claim"}`: 1,
		`operations_total{action="create",outcome="succeeded"}`: 2, `operation_seconds_count{action="pause"}`: 1,
		`sandboxes{state="running"}`: 1, `sandboxes{state="paused"}`: 1, `runtime_sandboxes{isolation="application-kernel",runtime="gvisor"}`: 2,
		`limit_hits_total{limit="output_limit"}`: 1, `commands_total{status="exited"}`: 1,
		`quota_refusals_total{quota="memory_mib"}`: 1, `request_errors_total{class="rate_limited"}`: 1, `request_errors_total{class="internal"}`: 0,
		`http_requests_total{door="api",operation="createSandbox",status="2xx"}`: 2,
		`http_requests_total{door="api",operation="createSandbox",status="4xx"}`: 1,
	} {
		got, exists := series["hutch_"+name]
		equal(t, name, fmt.Sprint(got, exists), fmt.Sprint(want, true))
	}
	equal(t, "whether a denial was counted", series[`hutch_egress_denials_total{reason="not_allowed"}`] > 0, true)
	promtool(t, text, "check", "metrics")
	expectNamesIn(t, text)
}

// expectNamesIn holds the docs and the examples to a scrape, and the docs to all of hutch's own in it.
func expectNamesIn(t *testing.T, scrape string) {
	const docs = "../../docs/observability.md"
	selector, label := regexp.MustCompile(`\b((?:hutch|process)_\w+)(\{[^}]*\})?`), regexp.MustCompile(`(\w+)!?="([^"]*)"`)
	for _, file := range []string{alertsFile, dashboardFile, docs} {
		for _, used := range selector.FindAllStringSubmatch(strings.ReplaceAll(textOf(t, file), `\"`, `"`), -1) {
			lines := strings.Join(regexp.MustCompile(`(?m)^(# TYPE )?`+used[1]+`[{ ].*`).FindAllString(scrape, -1), "\n")
			equal(t, fmt.Sprintf("whether %s, of %s, exists", used[1], file), lines != "", true)
			for _, pair := range label.FindAllStringSubmatch(used[2], -1) {
				// The job is Prometheus's own, and the other two take what the test has not done.
				if pair[1] != "job" && pair[2] != "emulated-vm" && pair[2] != "snapshot" {
					contains(t, used[1], lines, pair[0])
				}
			}
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (hutch_\w+)`).FindAllStringSubmatch(scrape, -1) {
		equal(t, "whether the docs have "+family[1], strings.Contains(textOf(t, docs), "`"+family[1]+"`"), true)
	}
}

func TestOddInputMakesNoNewSeries(t *testing.T) {
	h := scrapedHost(t)
	s := h.plain(t)
	session := s.session(t, "port", `{"port":1}`)
	_, previews, _ := strings.Cut(strings.Split(session.get("attach.preview_url"), "/?")[0], ".")
	send := func(n int) []string {
		word, id := fmt.Sprint("odd", n), fmt.Sprintf("%032x", n)
		for _, method := range []string{http.MethodGet, http.MethodPost, strings.ToUpper(word)} {
			for _, address := range []string{
				h.url + "/" + word, h.url + "/v1/" + word + "%0A%22", h.url + "//" + word, h.url + "/v1/sandboxes/" + word, h.url + "/v1/templates/" + word,
				h.url + "/v1/sessions/" + session.get("session_id") + "/proxy/" + word, h.url + "/sandboxes/" + word, h.url + "/mcp?" + word,
				h.metricsURL + "/" + word, h.metricsURL + "/metrics?" + word, "http://" + word + "." + previews + "/" + word,
				strings.Replace(h.url, "127.0.0.1", fmt.Sprint(n, "-", id, ".localhost"), 1) + "/" + word,
			} {
				for _, headers := range [][]string{
					{"Authorization", "Bearer " + word}, {"Authorization", "Bearer " + h.token, "X-Request-Id", word},
					{"Authorization", "Bearer " + h.token, apiv1.HeaderProject, word}, {"X-Api-Key", word}, {"E2b-Sandbox-Id", id},
				} {
					visit(t, method, address, "", headers...)
				}
			}
		}
		owner := h.project(t, word)
		owner.call(t, http.MethodPost, "/v1/templates/"+word+":tag", `{"source":"base"}`).expect(t, http.StatusOK)
		owner.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base","runtime":"`+word+`"}`).expect(t, http.StatusBadRequest)
		owner.wait(t, http.MethodPost, "/v1/sandboxes", fmt.Sprintf(`{"template":%q,"name":%[1]q,"no_pool":true}`, word))
		s.sh(t, "getent hosts "+word+".test; true")
		text, series := h.scrape(t)
		equal(t, "whether a label has the word", strings.Contains(text, word), false)
		return slices.Sorted(maps.Keys(series))
	}
	before := send(1)
	for _, name := range send(2) {
		equal(t, "whether there was "+name, slices.Contains(before, name), true)
	}
}
