package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestCLIShowsHostileTextHarmlessly(t *testing.T) {
	const hostile = "mark\x1b[2J\u009b\u202e\t\r\nforged"
	steering := regexp.MustCompile(`[^\PC\n]|(?m:^forged)`)
	h := ownHost(t, testhost.Data(t), "--default-registry", "127.0.0.1:1")
	s := h.create(t, apiv1.CreateSandboxRequest{Name: "mark\u202e", Metadata: map[string]any{"note": hostile}})
	s.begin(t, "echo; sleep 600; : '"+hostile+"'")
	eventually(t, "the command's record", func() bool { return strings.Contains(hutch(t, h.data, "audit").stdout, "command.start") })
	folder := t.TempDir()
	check(t, os.WriteFile(filepath.Join(folder, "Dockerfile"), []byte("FROM base\nRUN printf 'mark\\033[2J\\233\\342\\200\\256'; false\n"), 0o644))

	for _, args := range [][]string{
		{"ls"}, {"ls", "--json"}, {"inspect", s.id}, {"ps", s.id}, {"ps", "--json", s.id}, {"audit"}, {"audit", "export"},
		{"cp", s.id + ":" + hostile, folder}, {"exec", s.id, "--", hostile}, {"template", "build", "loud", folder},
	} {
		got := hutch(t, h.data, args...)
		if text := got.stdout + got.stderr; !strings.Contains(text, "mark") || steering.MatchString(text) {
			t.Errorf("hutch %q printed %q", args, text)
		}
	}
	equal(t, "a command's own output", hutch(t, h.data, "exec", s.id, "--", "printf", "%s", hostile).stdout, hostile)
}
