package e2e

import (
	"bufio"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// audited has a line for each record: its action and outcome, and those of the details that it has.
func (h *host) audited(t testing.TB, filter client.AuditFilter, keys ...string) (text string) {
	t.Helper()
	for r, err := range h.api.Audit(bounded(t), filter) {
		check(t, err)
		text += r.Action + " " + r.Outcome
		for _, key := range keys {
			if value := map[bool]string{true: r.Actor, false: r.Details[key]}[key == "actor"]; value != "" {
				text += " " + value
			}
		}
		text += "\n"
	}
	return text
}

func TestAuditSaysWhoDidWhat(t *testing.T) {
	h, ctx := buildHost(t), bounded(t)
	app, stranger := h.project(t, "app"), h.project(t, "stranger")
	s := app.plain(t)
	agent := sandbox{app.minted(t, apiv1.CreateTokenRequest{
		Scopes: []apiv1.Scope{apiv1.ScopeExec, apiv1.ScopeFilesRead, apiv1.ScopeFilesWrite, apiv1.ScopeAudit}, Bounds: apiv1.Bounds{SandboxID: s.id},
	}), s.id}
	files := agent.api.Files(s.id, apiv1.FileAccess{})
	check(t, files.Upload(ctx, "in", 0o644, strings.NewReader("12345")))
	agent.exec(t, script("cat in in >out; exit 3 # "+agent.token))
	download, err := files.Download(ctx, "out")
	check(t, err)
	_, err = io.Copy(io.Discard, download)
	check(t, errors.Join(err, download.Close()))
	eventually(t, "the download's record", func() bool { return s.audited(t, client.AuditFilter{Action: "file.download"}) != "" })
	agent.call(t, http.MethodPost, s.path()+"/files:read", `{"path":"absent","length":1}`).expect(t, http.StatusNotFound)
	agent.call(t, http.MethodDelete, s.path(), "").expect(t, http.StatusForbidden)
	stranger.call(t, http.MethodDelete, s.path(), "").expect(t, http.StatusNotFound)
	agent.begin(t, "echo; sleep 600")
	app.wait(t, http.MethodDelete, s.path(), "")

	names := strings.NewReplacer(app.tokenID(t), "APP", agent.tokenID(t), "AGENT", stranger.tokenID(t), "STRANGER")
	equal(t, "what the sandbox's token reads",
		names.Replace(agent.audited(t, client.AuditFilter{}, "actor", "template", "argv", "status", "exit_code", "path", "bytes", "call", "scope")),
		`sandbox.create ok APP base
token.create ok APP
file.upload ok AGENT in 5
command.start ok AGENT ["sh","-c","cat in in >out; exit 3 # hutch_***"]
command.exit ok AGENT exited 3
file.download ok AGENT out 10
file.read failed AGENT absent 0
request refused AGENT deleteSandbox sandboxes:manage
command.start ok AGENT ["sh","-c","echo; sleep 600"]
command.exit ok AGENT unknown
sandbox.delete ok APP
`)
	equal(t, "what another project reads", stranger.audited(t, client.AuditFilter{}), "token.create ok\n")
	for _, chain := range []string{apiv1.ServerChain, apiv1.DefaultProject, "absent"} {
		stranger.call(t, http.MethodGet, "/v1/audit?chain="+chain, "").expect(t, http.StatusNotFound)
	}
	for range 200 {
		h.as("wrong").call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusUnauthorized)
	}
	equal(t, "the server's chain", names.Replace(h.audited(t, client.AuditFilter{Chain: apiv1.ServerChain}, "actor", "name", "call", "address")),
		`server.start ok hutch
project.create ok admin app 127.0.0.1
project.create ok admin stranger 127.0.0.1
request refused STRANGER deleteSandbox 127.0.0.1
request refused STRANGER listAuditRecords 127.0.0.1
request refused anonymous listSandboxes 127.0.0.1
`)
}

func TestABackgroundExitIsRecordedOnceAcrossARestart(t *testing.T) {
	data := testhost.Data(t)
	first := ownHost(t, data)
	s := first.plain(t)
	detach := func(text string) {
		request := script(text)
		request.Detach = true
		_, err := s.api.CreateCommand(bounded(t), s.id, request)
		check(t, err)
	}
	exits := func() string { return s.audited(t, client.AuditFilter{Action: "command.exit"}, "exit_code") }
	detach("until [ -e go ]; do sleep 0.05; done; exit 7")
	s.sh(t, "true")
	check(t, first.stop())
	s.host = ownHost(t, data)
	check(t, s.api.Files(s.id, apiv1.FileAccess{}).MakeDirectory(bounded(t), "go"))
	eventually(t, "the exit's record", func() bool { return strings.Contains(exits(), "7") })
	detach("exit 8")
	eventually(t, "the last command's end", func() bool { return s.call(t, http.MethodGet, s.path()+"/processes", "").get("data.0") == "<nil>" })
	s.wait(t, http.MethodDelete, s.path(), "")
	equal(t, "the exits", exits(), "command.exit ok 0\ncommand.exit ok 7\ncommand.exit ok 8\n")
}

func TestAuditFromTheCLI(t *testing.T) {
	h, folder := buildHost(t), t.TempDir()
	follow := prepare(t, h.data, testhost.Program("hutch"), "audit", "--follow", "--action", "secret")
	followed, err := follow.StdoutPipe()
	check(t, errors.Join(err, follow.Start()))
	defer func() { _, _ = follow.Process.Kill(), follow.Wait() }()
	for lines, i := bufio.NewReader(followed), 0; i < 3; i++ {
		h.call(t, http.MethodPut, fmt.Sprint("/v1/secrets/KEY", i), `{"value":"the stored value"}`).expect(t, http.StatusOK)
		line, _ := lines.ReadString('\n')
		contains(t, "a followed line", strings.Join(strings.Fields(line), " "), fmt.Sprint("secret.set ok admin - address=127.0.0.1 secret=KEY", i))
	}
	save := func(name, text string) string {
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), 0o600))
		return filepath.Join(folder, name)
	}
	export, heads := h.cli(t, "audit", "export"), save("heads", h.cli(t, "audit", "verify"))
	equal(t, "whether the export has the value", strings.Contains(export, "the stored value"), false)
	h.cli(t, "audit", "verify", "--heads", heads, "--file", save("export", export))
	fails := func(want string, args ...string) {
		t.Helper()
		got := hutch(t, h.data, append([]string{"audit", "verify"}, args...)...)
		equal(t, "a failure's output", result{stdout: got.stdout, code: got.code}, result{code: 1})
		contains(t, "its message", got.stderr, want)
	}
	fails("default: record 2 was changed", "--file", save("forged", strings.Replace(export, "KEY1", "KEY9", 1)))
	fails("has none", "--heads", save("empty", ""))

	db, err := sql.Open("sqlite", h.data.Database()+"?_pragma=busy_timeout(10000)")
	check(t, err)
	defer db.Close()
	_, err = db.Exec(`DELETE FROM audit WHERE chain = 'default' AND seq = 3`)
	check(t, err)
	h.cli(t, "audit", "verify")
	fails("default: the chain was cut short", "--heads", heads)
	h.call(t, http.MethodDelete, "/v1/secrets/KEY0", "").expect(t, http.StatusOK)
	fails("default: the chain was rewritten", "--heads", heads)
}

func TestAGatewayUsesAndRecordsItsOwnProjectsSecret(t *testing.T) {
	n := connect(t)
	h := n.host(t, "")
	app := h.project(t, "app")
	h.call(t, http.MethodPut, "/v1/secrets/KEY", `{"value":"the default's"}`).expect(t, http.StatusOK)
	app.call(t, http.MethodPut, "/v1/secrets/KEY", `{"value":"`+apiKey+`"}`).expect(t, http.StatusOK)
	s := sandbox{app, h.cli(t, "create", "--project", "app", "--secret", "KEY@api.test", "-e", "WORD=Marked-Word", "--redact", "WORD")}
	s.sh(t, `curl -sS -H "Authorization: Bearer $KEY" https://api.test/own; curl -s http://$WORD.test/
		python -c 'import socket
for i in range(140):
    try: socket.gethostbyname(f"n{i}.test")
    except OSError: pass'`)
	equal(t, "requests with the project's value", n.sent("api.test", "/own", "Bearer "+apiKey), 1)
	equal(t, "its use", s.audited(t, client.AuditFilter{Action: "secret.use"}, "actor", "secret", "host", "port"), "secret.use ok guest KEY api.test 443\n")
	contains(t, "the connections", s.audited(t, client.AuditFilter{Action: "network.connect"}, "host", "rule"), "network.connect ok api.test api.test:443\n")
	denied := s.audited(t, client.AuditFilter{Action: "network.lookup", Outcome: apiv1.AuditRefused}, "host", "reason")
	contains(t, "the denials", denied, "refused **************** not_allowed\nnetwork.lookup refused n0.test not_allowed\n")
	equal(t, "how many of a flood are kept", strings.Count(denied, "\n"), 128)
	equal(t, "whether the record has the secret", strings.Contains(h.cli(t, "audit", "export"), apiKey), false)
}

func TestAStartThatACrashCutShortIsFinishedAndRecorded(t *testing.T) {
	first := ownHost(t, testhost.Data(t))
	s := first.plain(t)
	app := first.bound(t, apiv1.Bounds{})
	actor := app.tokenID(t)
	command, err := app.api.CreateCommand(bounded(t), s.id, script("echo once >>runs"))
	check(t, errors.Join(err, first.stop()))
	db, err := sql.Open("sqlite", first.data.Database())
	check(t, err)
	_, err = db.Exec(`UPDATE commands SET state = 'open', progress = json_set(progress, '$.started_at', $1)`, time.Now().Format(time.RFC3339Nano))
	check(t, errors.Join(err, db.Close()))

	s.host = ownHost(t, first.data)
	eventually(t, "its exit", func() bool {
		return s.call(t, http.MethodGet, s.path()+"/processes/"+command.ID, "").get("exit_code") == "0"
	})
	equal(t, "the record", s.audited(t, client.AuditFilter{Action: "command.start"}, "actor"), "command.start ok "+actor+"\n")
	equal(t, "its runs", s.sh(t, "cat runs"), "once")
	s.wait(t, http.MethodDelete, s.path(), "")
}
