package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// sdkFolder has the tests that run through other people's clients.
const sdkFolder = "../sdk"

// sdkProgram returns the path of one that test/sdk/requirements.txt brings.
func sdkProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.Abs("../../.cache/tools/sdks/bin/" + name)
	check(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: `scripts/need.sh sdks` installs it", err)
	}
	return path
}

// sdkEnvironment points E2B's SDKs at the host, by what `hutch env e2b` prints, and hutch's own clients too.
func (h *host) sdkEnvironment(t testing.TB) []string {
	t.Helper()
	ask := exec.CommandContext(bounded(t), testhost.Program("hutch"), "env", "e2b", "--json")
	own := []string{"HUTCH_URL=" + h.url, "HUTCH_TOKEN=" + h.token, "HUTCH_PROGRAM=" + testhost.Program("hutch"), "PYTHONDONTWRITEBYTECODE=1"}
	ask.Env = environment(own...)
	printed, err := ask.Output()
	check(t, err)
	var variables map[string]string
	check(t, json.Unmarshal(printed, &variables))
	env := slices.DeleteFunc(ask.Env, func(entry string) bool { return strings.HasPrefix(entry, "E2B_") })
	for name, value := range variables {
		env = append(env, name+"="+value)
	}
	return env
}

// pytest runs a file of test/sdk/python. Each of more is a NAME=VALUE for it, or else an argument.
func (h *host) pytest(t *testing.T, file string, more ...string) {
	t.Helper()
	h.runSuite(t, regexp.MustCompile(`(?m)^\d+ passed(, \d+ (deselected|warnings?))* in .*`), more,
		sdkProgram(t, "pytest"), "-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:schemathesis", "python/"+file)
}

// nodeTest is pytest for a file of test/sdk/js.
func (h *host) nodeTest(t *testing.T, file string, more ...string) {
	t.Helper()
	h.runSuite(t, nodePassed, more, "node", "--test", "--test-reporter=tap", "js/"+file)
}

var nodePassed = regexp.MustCompile(`# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0`)

// runSuite takes only a summary in which something has passed, and nothing was skipped.
func (h *host) runSuite(t *testing.T, passed *regexp.Regexp, more []string, program string, args ...string) {
	t.Helper()
	suite := exec.CommandContext(t.Context(), program, args...)
	suite.Dir, suite.Env = sdkFolder, h.sdkEnvironment(t)
	for _, item := range more {
		if strings.Contains(item, "=") && !strings.HasPrefix(item, "-") {
			suite.Env = append(suite.Env, item)
		} else {
			suite.Args = append(suite.Args, item)
		}
	}
	output, err := suite.CombinedOutput()
	if err != nil || !passed.Match(output) {
		t.Fatalf("%v:\n%s", err, output)
	}
	t.Logf("%s", passed.Find(output))
}
