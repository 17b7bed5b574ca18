package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// exampleOutputs are patterns for all that each prints.
var exampleOutputs = map[string]string{
	"hutch_api.py": ``,
	"first_sandbox.py": `sbx_\S+ is running on .+
42
sbx_\S+ is deleted
`,
	"agent_loop.py": `write_file: {"written": "primes.py"}
write_file: {"error": ".*/etc/motd.*denied.*"}
shell: {"exit_code": 0, "output": "25\\n"}
answer: 25
the agent's token cannot open the network: the token lacks the scope sandboxes:manage
`,
	"grader.py": `right: accepted
wrong: wrong answer
crashes: failed with exit code 1
spins: over a limit: cpu_time_limit
hoards: over a limit: out_of_memory
forks: over a limit: process_limit
floods: over a limit: output_limit
phones: tried to use the network
`,
	"fork_fixes.py": `the fix 'sort' fails: AssertionError: it does not average
the fix 'average' fails: AssertionError: it does not sort
the fix 'both' passes
the original, which no copy has touched, fails: AssertionError: it does not sort
the original, with 'both', passes
`,
}

func TestExamples(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--default-registry", "127.0.0.1:1")
	paths, err := filepath.Glob("../../examples/*.py")
	check(t, err)
	equal(t, "the number of examples", len(paths), len(exampleOutputs))
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			example := prepare(t, h.data, "python3", "-B", path)
			example.Env = append(example.Env, "HUTCH_URL="+h.url, "HUTCH_TOKEN="+h.token)
			got, want := finish(t, example), exampleOutputs[filepath.Base(path)]
			if got.code != 0 || got.stderr != "" || !regexp.MustCompile("^"+want+"$").MatchString(got.stdout) {
				t.Errorf("it ended with %d, after\n%s%s\nwant\n%s", got.code, got.stdout, got.stderr, want)
			}
			h.expectEmpty(t)
		})
	}
}
