package egress

import (
	"bufio"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
)

var chat = SecretRule{PathPrefix: "/v1/chat", Methods: []string{"GET", "POST"}}

func request(line, header string) (*http.Request, error) {
	return http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\nHost: a.example\r\n" + header + "\r\n\r\n")))
}

func expectCovered(t *testing.T, rule SecretRule, line, header string, want bool) {
	t.Helper()
	r, err := request(line, header)
	check(t, err)
	if rule.Covers(r) != want {
		t.Errorf("%+v covers %q with %q: want %v", rule, line, header, want)
	}
}

const (
	inside = `/v1/chat /v1/chat/ /v1/chat/a/b /v1/chat?a=/../.. /v1/chat/a..b /v1/chat/a...b /v1/chat/./a /v1/chat/a%2Fb /v1/chat/50%25/a..b
		/v1/chat?payment_method=a /v1/chat?_methods=a https://a.example/v1/chat`
	outside = `/ /v1 /v1/chatter /v1/chat;a /v1/chat%2Fa /V1/chat //v1/chat /a/v1/chat /?/v1/chat a:/v1/other
		/v1/chat/.. /v1/chat/../a /v1/chat/a/../../b /v1/chat/%2e%2E/a /v1/chat/.%2e%2fa /v1/chat/%252e%252e/a /v1/chat/%25252525252e
		/v1/chat/..;/a /v1/chat/..%5ca /v1/chat/..\a /v1/chat/..%00 /v1/chat/..%20/a /v1/chat/..%3f /v1/chat/.%09./a /v1/chat/.../a
		/v1/chat/%25zz/%252e%252e/a /v1/chat/%25%2532%2565%25%2532%2565/a /v1/chat/%25u002e%25u002e/a /v1/chat/%c0%ae%c0%ae/a /v1/chat/．．/a
		/v1/chat?_method=DELETE /v1/chat?%5fmethod=DELETE /v1/chat?a=1;_method=DELETE /v1/chat?_method=DELETE;a /v1/chat?.method=DELETE
		/v1/chat?_HttpMethod=DELETE`
)

func TestARuleCoversWholeSegmentsThatCannotClimbOut(t *testing.T) {
	for targets, want := range map[string]bool{inside: true, outside: false} {
		for target := range strings.FieldsSeq(targets) {
			expectCovered(t, chat, "POST "+target, "", want)
		}
	}
}

func TestARuleCoversOnlyItsMethodsAndNoOverride(t *testing.T) {
	for _, c := range [][2]string{
		{"DELETE", ""}, {"get", ""}, {"POST", "X-HTTP-Method-Override: DELETE"}, {"POST", "x_http_method_override: DELETE"},
		{"POST", "X-HTTP-Method: DELETE"}, {"POST", "X-Method-Override: DELETE"}, {"GET", "X-Original-URL: /a"}, {"GET", "X_Rewrite_URL: /a"},
	} {
		expectCovered(t, chat, c[0]+" /v1/chat", c[1], false)
		expectCovered(t, SecretRule{}, c[0]+" /../a?_method=PUT", c[1], true)
	}
}

func TestNoRuleCoversATargetThatHidesAnotherHost(t *testing.T) {
	expectCovered(t, SecretRule{}, "GET a:https://b.example/", "", false)
}

func TestTLSIsEndedOnlyForTheHostsOfSecrets(t *testing.T) {
	policy, err := parse(requested)
	check(t, err)
	all := *policy
	all.Interception = ForAll
	for name, c := range map[string]struct {
		target       Target
		secrets, all bool
	}{
		"the host":     {to(web, "api.example").Naming("api.example"), true, true},
		"another port": {to(ssh, "api.example").Naming("api.example"), false, true},
		"a forgery":    {to(web, "b.example").Naming("api.example"), false, true},
		"a neighbour":  {to(web, "api.example", "b.example").Naming("b.example"), false, true},
		"no name":      {to(web, "api.example").Naming(""), false, false},
		"an exemption": {to(web, "pinned.example").Naming("pinned.example"), false, false},
	} {
		if policy.InterceptsTLS(c.target) != c.secrets || all.InterceptsTLS(c.target) != c.all || (all.RulesFor(c.target) != nil) != c.secrets {
			t.Errorf("%s: want %+v", name, c)
		}
	}
	if d := operator(t, "").Judge(*policy).Connection(udp(to("198.51.100.1:443"))); d.Reason != Unsupported {
		t.Errorf("QUIC goes round the gateway: %s", d.Message())
	}
}

func TestAPolicyKnowsItsSecretsAndTheirPlaceholders(t *testing.T) {
	policy, err := parse(requested)
	check(t, err)
	if !maps.Equal(policy.Env(), map[string]string{"TOKEN": "hutch-secret-git-placeholder"}) || !policy.Uses("key") || !policy.Uses("git") || policy.Uses("id") {
		t.Errorf("got %v of %+v", policy.Env(), policy.SecretRules)
	}
}

func FuzzACoveredPathStaysBelowItsPrefix(f *testing.F) {
	for target := range strings.FieldsSeq(inside + " " + outside) {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		r, err := request("GET "+target, "")
		if err != nil || !chat.Covers(r) {
			return
		}
		sent, _, _ := strings.Cut(r.URL.RequestURI(), "?")
		for range 8 {
			if cleaned := path.Clean(strings.ReplaceAll(sent, `\`, "/")); !strings.HasPrefix(cleaned+"/", chat.PathPrefix+"/") {
				t.Fatalf("a server may take it for %q", cleaned)
			} else if sent, err = url.PathUnescape(sent); err != nil {
				return
			}
		}
	})
}
