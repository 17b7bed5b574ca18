package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// buildAt returns the program hutch, with its helpers beside it, as of a commit. A test could not fetch that one's modules.
func buildAt(t *testing.T, commit string) string {
	program, err := filepath.Abs("../../.cache/tools/earlier/" + commit + "/hutch")
	if check(t, err); !fsutil.Exists(program) {
		t.Skipf("NOT TESTED: an upgrade from %s, which `scripts/need.sh earlier` builds if this clone's history has it", commit)
	}
	return program
}

func TestWhatAnEarlierBuildMadeStillWorks(t *testing.T) {
	commits, err := os.ReadFile("testdata/earlier-builds")
	check(t, err)
	for commit := range strings.FieldsSeq(string(commits)) {
		t.Run(commit, func(t *testing.T) { upgradeFrom(t, connect(t), buildAt(t, commit)) })
	}
}

func upgradeFrom(t *testing.T, n *internet, program string) {
	data := testhost.Data(t)
	trust := "ca_file = '" + n.caFile() + "'"
	check(t, os.WriteFile(configOf(data), []byte("[network]\n"+trust), 0o600))
	check(t, os.WriteFile(filepath.Join(string(data), "network.toml"), []byte(trust), 0o600)) // for builds that have no --config
	h := ownHostOf(t, program, data)
	root := filepath.Join(t.TempDir(), "root.tar")
	check(t, os.WriteFile(root, smallRootTar(t, layerFile("mark", "imported")), 0o600))
	h.cli(t, "template", "import", "earlier", root)
	h.setSecret(t, "KEY", apiKey)
	token, revoked := h.cli(t, "token", "create"), h.cli(t, "token", "create", "--json")
	h.cli(t, "token", "revoke", tokenIn(t, revoked).ID)
	var sandboxes []sandbox
	var waiting []*running
	for _, runtimeName := range []string{"gvisor", "qemu"} {
		live, suspended := n.guest(t, h, runtimeName, "--secret KEY@api.test"), n.guest(t, h, runtimeName, "--secret KEY@api.test")
		for _, s := range []sandbox{live, suspended} {
			s.sh(t, "echo on disk >note; echo in memory >/dev/shm/note")
		}
		h.cli(t, "suspend", suspended.id)
		sandboxes, waiting = append(sandboxes, live, suspended), append(waiting, live.begin(t, "echo before; until [ -e go ]; do sleep .2; done; echo after"))
	}
	check(t, h.stop())

	h = h.again(t)
	for _, s := range sandboxes {
		h.cli(t, "wake", s.id)
		s.try(t,
			attempt{`touch go; cat note /dev/shm/note; curl -sS -H "Authorization: $KEY" https://api.test/`, "on disk\nin memory\nhello api.test", ""},
			attempt{"get https://web.test/", "Could not resolve", "dns web.test not_allowed"})
	}
	equal(t, "the requests with the secret", n.sent("api.test", "/", apiKey), len(sandboxes))
	for _, command := range waiting {
		_, err := command.wait()
		check(t, err)
		equal(t, "a stream", command.output.String(), "before\nafter\n")
	}
	equal(t, "a sandbox on its template", h.cli(t, "run", "--runtime", "gvisor", "--template", "earlier", "--", "cat", "/mark"), "imported")
	_, err := h.api.As(token).Sandbox(bounded(t), sandboxes[0].id)
	check(t, err)
	_, err = h.api.As(tokenIn(t, revoked).Secret).Identity(bounded(t))
	equal(t, "a revoked token", refusal(err).Detail("reason"), "token_revoked")
	h.cli(t, "audit", "verify")
}

func tokenIn(t *testing.T, text string) (token apiv1.Token) {
	check(t, json.Unmarshal([]byte(text), &token))
	return token
}
