package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestMarkedValuesAreMaskedEverywhere(t *testing.T) {
	const ofSandbox, ofCommand = "sk-of-the-sandbox", "pw-of-a-command"
	stars := func(value string) string { return strings.Repeat("*", len(value)) }
	data := testhost.Data(t)
	first := ownHost(t, data, "--default-registry", "127.0.0.1:1")
	s := first.create(t, apiv1.CreateSandboxRequest{Env: map[string]string{"KEY": ofSandbox}, Redact: []string{ofSandbox}})
	create := func(argv string) reply {
		return s.call(t, http.MethodPost, s.path()+"/commands", fmt.Sprintf(`{"command":%s,"redact":[%q]}`, argv, ofCommand), "Idempotency-Key", argv)
	}
	command := create(fmt.Sprintf(`["sh","-c",%q,%q]`,
		`printf 'a sk-of'; until [ -e go ]; do sleep 0.05; done; printf -- "${KEY#sk-of} $0 sk"; printf "$KEY" >&2`, ofCommand))
	before, lastID := output(s.attach(t, command, "").until(t, "stdout"))
	equal(t, "what comes before the rest of a value", before, "a ")
	process := s.path() + "/processes/" + command.get("process_id")
	s.call(t, http.MethodGet, s.path()+"/processes", "").expect(t, http.StatusOK, "data.0.command.3", stars(ofCommand))
	pending := create(fmt.Sprintf(`[%q]`, ofCommand))

	check(t, first.stop())
	s.host = ownHost(t, data, "--default-registry", "127.0.0.1:1")
	check(t, s.api.Files(s.id, apiv1.FileAccess{}).Write(bounded(t), apiv1.FileWrite{Path: ofSandbox, Data: []byte{}}, apiv1.FileWrite{Path: "go", Data: []byte{}}))
	written := map[string]string{}
	for _, e := range s.attach(t, command, lastID).until(t, "closed") {
		written[e.name] += e.bytes()
	}
	equal(t, "the resumed stream", written["stdout"]+"|"+written["stderr"], stars(ofSandbox)+" "+stars(ofCommand)+" sk|"+stars(ofSandbox))
	s.call(t, http.MethodGet, process, "").expect(t, http.StatusOK, "command.3", stars(ofCommand))
	refused := s.call(t, http.MethodGet, pending.get("attach.events_url"), "", "Authorization", "Bearer "+pending.get("attach.token"))
	contains(t, "a program that is not found", refused.expect(t, http.StatusBadRequest).text, stars(ofCommand))

	terminal := s.open(t, s.session(t, "terminal", `{"command":["sh","-c","echo $KEY; printf 'two\\nlines'"],"redact":["two\nlines"]}`))
	shown, _ := output(terminal.until(t, "closed"))
	equal(t, "a terminal", shown, stars(ofSandbox)+"\r\n"+stars("two\r\nlines"))
	s.call(t, http.MethodPost, "/v1/run", fmt.Sprintf(`{"command":["echo",%q],"redact":[%[1]q]}`, ofCommand)).
		expect(t, http.StatusOK, "stdout", stars(ofCommand)+"\n")
	unwritable := fmt.Sprintf(`{"command":["true"],"files":[{"path":"/etc/%s","text":"x"}],"redact":[%[1]q]}`, ofCommand)
	contains(t, "a run's error", s.call(t, http.MethodPost, "/v1/run", unwritable).text, "/etc/"+stars(ofCommand))
	s.call(t, http.MethodPost, "/v1/run", `{"command":["true"],"redact":["abc"]}`).expect(t, http.StatusBadRequest, "details.0.value", "redact[0]")
	equal(t, "the CLI", hutch(t, data, "exec", "-e", "P="+ofCommand, "--redact", "P", s.id, "printenv", "P"), result{stdout: stars(ofCommand) + "\n"})
	log, err := s.buildFrom(t, apiv1.BuildRequest{Name: "built", Args: map[string]string{"P": ofCommand}, Redact: []string{ofCommand}},
		"FROM base\nARG P\nRUN echo is $P; exit 1")
	contains(t, "a build", log, "is "+stars(ofCommand))

	kept := map[string]string{"the audit record": s.cli(t, "audit", "export"), "a build": fmt.Sprint(log, err), "the log": first.log.String() + s.log.String()}
	contains(t, "the audit record", kept["the audit record"], stars(ofSandbox))
	files, _ := filepath.Glob(data.Database() + "*")
	for _, file := range files {
		content, err := os.ReadFile(file)
		check(t, err)
		kept["the database"] += string(content)
	}
	contains(t, "the database", kept["the database"], s.id)
	for where, text := range kept {
		equal(t, "whether "+where+" has a value", strings.Contains(text, ofSandbox) || strings.Contains(text, ofCommand), false)
	}
}

func TestTheAuditRecordConfirmsNoGuessAtAnotherProjectsValue(t *testing.T) {
	h := buildHost(t)
	s := h.create(t, apiv1.CreateSandboxRequest{Redact: []string{"1234"}})
	other := h.project(t, "other").minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeAudit}})
	other.call(t, http.MethodGet, s.path(), "", "X-Request-Id", "1233.1234").expect(t, http.StatusForbidden)
	equal(t, "the record", other.audited(t, client.AuditFilter{Action: "request"}, "request_id"), "request refused 1233.1234\n")
}
