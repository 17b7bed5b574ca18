package egress

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	requested = `{"version": "v1", "egress": {"default_action": "learn", "profiles": ["pypi"],
		"allow": [{"domain": "API.example.", "ports": [443, 80]}, {"wildcard_domain": "*.bücher.example"}, {"cidr": "2001:db8::1/32", "ports": [22]}],
		"deny": [{"ip": "::ffff:203.0.113.7"}]},
		"tls_interception_exemptions": [{"domain": "pinned.example"}],
		"network_credential_rules": [{"rule_id": "r", "destination": {"exact_host": "API.example", "path_prefix": "/v1/é/"},
			"supported_http_methods": ["get"],
			"credential_header_bindings": [{"header_name": "authorization", "secret": "key", "credential_reference_id": "id", "prefix": "Bearer "}],
			"placeholder_bindings": [{"secret": "git", "env": "TOKEN", "header_name": "x-token"}]}],
		"limits": {"connections": 1, "pending_dials": 2, "dns_per_second": 3, "bytes_per_second": 1024}}`
	stored = `{"default":"learn","allow":["api.example:80,443","*.xn--bcher-kva.example","[2001:db8::/32]:22"],"deny":["203.0.113.7"],` +
		`"profiles":["pypi"],"interception":"on","exemptions":["pinned.example"],` +
		`"secret_rules":[{"id":"r","host":"api.example","port":443,"path_prefix":"/v1/%C3%A9","methods":["GET"],` +
		`"headers":[{"name":"Authorization","secret":"key","secret_id":"id","prefix":"Bearer "}],` +
		`"swaps":[{"secret":"git","env":"TOKEN","header":"X-Token"}]}],` +
		`"limits":{"connections":1,"pending_dials":2,"dns_per_second":3,"bytes_per_second":1024}}`
)

func parse(text string) (*Policy, error) {
	var given *apiv1.NetworkPolicy
	if err := json.Unmarshal([]byte(text), &given); err != nil {
		return nil, err
	}
	return ParsePolicy(given, "p")
}

func TestAStoredPolicyKeepsItsFormat(t *testing.T) {
	policy, err := parse(requested)
	check(t, err)
	written, err := json.Marshal(policy)
	check(t, err)
	var read Policy
	check(t, json.Unmarshal([]byte(stored), &read))
	if string(written) != stored || !reflect.DeepEqual(&read, policy) {
		t.Errorf("wrote %s\nread %+v", written, read)
	}
}

func TestAPolicyThatSaysNothingDenies(t *testing.T) {
	empty, err := parse("{}")
	check(t, err)
	if empty.Default != Deny || empty.Intercepts() || (Policy{}).Present().Egress.DefaultAction != apiv1.EgressDeny {
		t.Errorf("got %+v, and %+v for none", empty, Policy{}.Present())
	}
	if absent, err := parse("null"); absent != nil || err != nil {
		t.Errorf("got %v, %v", absent, err)
	}
}

func TestAMalformedPolicyIsRefusedWithItsFieldNamed(t *testing.T) {
	const rule, allow = "network_credential_rules[0]", "egress.allow"
	const header, swap = rule + ".credential_header_bindings[0]", rule + ".placeholder_bindings[0]"
	const host, prefix = rule + ".destination.exact_host", rule + ".destination.path_prefix"
	long := strings.Repeat("a", maxTextBytes+1)
	for _, c := range [][3]string{
		{`"v1"`, `"v2"`, "version"},
		{`learn`, `Allow`, "egress.default_action"},
		{`"pypi"`, strings.Repeat(`"a",`, maxSecretRules) + `"a"`, "egress.profiles"},
		{`"allow": [`, `"allow": [` + strings.Repeat(`{"domain": "a"},`, maxRules), allow},
		{`"allow": [`, `"allow": [{},`, allow + "[0]"},
		{`"ports": [22]`, `"ip": "203.0.113.7"`, allow + "[2]"},
		{`API.example.`, `https://api.example/`, allow + "[0].domain"},
		{`API.example.`, `api.example:443`, allow + "[0].domain"},
		{`API.example.`, `*.example`, allow + "[0].domain"},
		{`API.example.`, `203.0.113.7`, allow + "[0].domain"},
		{`[443, 80]`, `[]`, allow + "[0].ports"},
		{`[443, 80]`, `[0]`, allow + "[0].ports"},
		{`[443, 80]`, `[65979]`, allow + "[0].ports"},
		{`*.bücher`, `bücher`, allow + "[1].wildcard_domain"},
		{`/32`, `/129`, allow + "[2].cidr"},
		{`::ffff:203.0.113.7`, `203.0.113.0/24`, "egress.deny[0].ip"},
		{`"version": "v1"`, `"tls_interception": "offon"`, "tls_interception"},
		{`"version": "v1"`, `"tls_interception": "off"`, "tls_interception"},
		{`pinned.example`, `a b`, "tls_interception_exemptions[0].domain"},
		{`pinned.example`, `api.example`, rule + ".destination"},
		{`"r"`, `"` + long + `"`, rule + ".rule_id"},
		{`_rules": [`, `_rules": [{"destination": {"exact_host": "a"}},`, rule},
		{`"API.example"`, `""`, host}, {`"API.example"`, `"*.example"`, host}, {`"API.example"`, `"a:443"`, host}, {`"API.example"`, `"::1"`, host},
		{`"API.example"`, `"a", "port": 65979`, rule + ".destination.port"},
		{`/v1/é/`, `v1`, prefix}, {`/v1/é/`, `@host`, prefix}, {`/v1/é/`, `/v1/*`, prefix}, {`/v1/é/`, `/v1?a`, prefix}, {`/v1/é/`, `/%zz`, prefix},
		{`/v1/é/`, `/v1/%2e%2e`, prefix}, {`é/`, strings.Repeat("é", maxTextBytes/4), prefix},
		{`["get"]`, `[]`, rule + ".supported_http_methods"},
		{`["get"]`, `["GET,POST"]`, rule + ".supported_http_methods[0]"},
		{`authorization`, `a:b`, header + ".header_name"},
		{`authorization`, `HOST`, header + ".header_name"},
		{`authorization`, `x-space-a`, header + ".header_name"},
		{`"secret": "key", "credential_reference_id": "id",`, ``, header + ".secret"},
		{`Bearer `, `a\r\nHost: b`, header + ".prefix"},
		{`"git"`, `""`, swap + ".secret"},
		{`TOKEN`, `A=B`, swap + ".env"},
		{`"x-token"}`, `"x-token"}, {"secret": "other", "env": "TOKEN"}`, swap + ".env"},
		{`x-token`, `transfer-encoding`, swap + ".header_name"},
		{`"connections": 1`, `"connections": -1`, "limits.connections"},
		{`1024`, `1023`, "limits.bytes_per_second"},
	} {
		_, err := parse(strings.Replace(requested, c[0], c[1], 1))
		if !errors.Is(err, errs.Invalid) || errs.From(err).Detail("field") != "p."+c[2] {
			t.Errorf("%.60s: got %v, want a fault at %s", c[1], err, c[2])
		}
	}
}

func FuzzAPolicyIsPresentedAndStoredWhole(f *testing.F) {
	for _, seed := range []string{requested, "{}", `{"tls_interception": "all"}`, `{"tls_interception": "off", "egress": {"allow": [{"cidr": "::1"}]}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := parse(text)
		if err != nil || policy == nil {
			return
		}
		shown, err := json.Marshal(policy.Present())
		check(t, err)
		again, err := parse(string(shown))
		check(t, err)
		written, err := json.Marshal(policy)
		check(t, err)
		var read Policy
		check(t, json.Unmarshal(written, &read))
		if !reflect.DeepEqual(again, policy) || !reflect.DeepEqual(&read, policy) {
			t.Errorf("parsed    %+v\npresented %+v\nstored    %+v", policy, again, read)
		}
	})
}
