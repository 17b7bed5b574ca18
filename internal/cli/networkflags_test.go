package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

func TestNetworkFlagsMakeAPolicy(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{
		"windows.json": "\ufeff{\r\n\"egress\": {\"default_action\": \"allow\", \"deny\": [{\"ip\": \"203.0.113.7\"}]}}\r\n",
		"typo.json":    `{"egress": {"deni": []}}`, "two.json": `{"egress": {}} {}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"":                        "null",
		"--network none":          `"default_action":"deny"`,
		"--allow Bücher.Test.:80": `"allow":[{"domain":"xn--bcher-kva.test","ports":[80]}]`,
		"--profile a,b":           `"profiles":["a","b"]`,
		"--secret K@a.test:8443/v1": `"allow":[{"domain":"a.test","ports":[8443]}],"deny":null},"network_credential_rules":[{"destination":` +
			`{"exact_host":"a.test","port":8443,"path_prefix":"/v1"},"placeholder_bindings":[{"secret":"K","env":"K"}]}]`,
		"--network-policy windows.json --deny b.test": `"allow","allow":null,"deny":[{"ip":"203.0.113.7"},{"domain":"b.test"}]`,

		"--network a.test":                    "to allow one host, give --allow",
		"--allow https://me:hunter2@a.test/x": "--allow: that is a URL, and a destination has no scheme, user or path: write a.test",
		"--secret K=hunter2":                  "must be NAME@HOST",
		"--secret K@*.test":                   "must be NAME@HOST",
		"--network-policy typo.json":          `unknown field "deni"`,
		"--network-policy two.json":           "it goes on after its first value",
	} {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		network := addNetworkFlags(flags)
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		policy, err := network.policy()
		got, _ := json.Marshal(policy)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) || strings.Contains(string(got), "hunter2") {
			t.Errorf("%s\ngave %s\nwant %s", args, got, want)
		}
	}
}

func TestAFaultInAPolicyFileIsPlaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.json")
	for text, want := range map[string]string{
		"": "it is empty", "{\n\"egress\": {},\n}": "line 3: ", `{"egress": {"allow": ["a.example"]}}`: "each rule in egress.allow must be an object",
		`{"egress": {"allow": [{"ports": "443"}]}}`: "egress.allow.ports has a JSON string",
	} {
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), readPolicy(path, &apiv1.NetworkPolicy{})); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAValueInThePlaceOfASecretsNameIsNotRepeated(t *testing.T) {
	for _, text := range []string{"KEY=hunter2@a.example", "sk-hunter2@a.example", "@a.example"} {
		if err := egress.AddSecret(&apiv1.NetworkPolicy{}, text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
