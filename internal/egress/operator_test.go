package egress

import (
	"errors"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const settings = `open = ["10.0.0.0/8:5432"]
ca_file = "/etc/ca.pem"
[profiles]
pypi = ["PyPI.example:443", "*.files.example"]
[ceiling]
allow = ["*.example:80,443", "203.0.113.0/24"]
deny = ["*.no.example", "web.example:80", "203.0.113.128/25"]
[proxy]
url = "socks5://me:hunter2@proxy.example:1080"
resolves = true
direct = ["*.corp.example", "10.0.0.0/8"]
[limits]
connections = 10
bytes_per_second = 4096
`

func parseOperator(text string) (Operator, error) {
	s := DefaultSettings()
	if err := toml.Unmarshal([]byte(text), &s); err != nil {
		return Operator{}, err
	}
	return NewOperator(s)
}

func operator(t tester, text string) Operator {
	t.Helper()
	o, err := parseOperator(text)
	check(t, err)
	return o
}

func TestSettingsReachTheOperator(t *testing.T) {
	o := operator(t, settings)
	if o.Proxy.Host != "proxy.example:1080" || !o.Resolves || o.CAFile != "/etc/ca.pem" ||
		!o.Direct.HaveName("a.corp.example") || !o.Direct.Match(to("10.0.0.1:80")) || o.Direct.Match(to(web, "a.example")) {
		t.Errorf("got %+v", o)
	}
}

var malformedSettings = map[string]string{
	"open = ['10.0.0.1', 'db.example']": "open[1]: only an address", "open = ['0.0.0.0/0']": "open[0]: 0.0.0.0/0 is wider", "open = ['::/0']": "is wider",
	"ceiling.allow = ['a b']": "ceiling.allow[0]: ", "ceiling.deny = ['*']": "ceiling.deny[0]: ", "proxy.direct = ['']": "proxy.direct[0]: ",
	"profiles.npm = ['https://me:hunter2@npm.example/']": "profiles.npm[0]: that is a URL",
	"limits.connections = 0":                             "limits.connections: must be at least 1", "limits.pending_dials = -1": "limits.pending_dials: ",
	"limits.dns_per_second = 0": "limits.dns_per_second: ", "limits.bytes_per_second = 5": "limits.bytes_per_second: must be at least 1024",
	"proxy.resolves = true": "proxy.url: ", "proxy.url = 'p.example:3128'": "proxy.url: ", "proxy.url = 'ftp://me:hunter2@p.example:21'": "proxy.url: ",
	"proxy.url = 'http://me:hunter2@p.example'": "proxy.url: ", "proxy.url = 'http://me:hunter2%@p.example:1'": "proxy.url: ",
	"proxy.url = 'http://p.example:0'": "proxy.url: ", "proxy.url = 'http://p.example:65536'": "proxy.url: ",
	"proxy.url = 'http://me:12/hunter2@p.example:1'": "proxy.url: ",
}

func TestABadSettingIsNamedAndItsPasswordIsNot(t *testing.T) {
	for text, want := range malformedSettings {
		if _, err := parseOperator(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnEmptyCeilingAllowsNothingAndAnAbsentOneAll(t *testing.T) {
	for text, want := range map[string]Outcome{"": Allowed, "[ceiling]": Allowed, "ceiling.deny = []": Allowed, "ceiling.allow = []": Denied} {
		if d := operator(t, text).Judge(allowAll).Connection(to(web)); d.Outcome != want {
			t.Errorf("%q: %s", text, d.Message())
		}
	}
}

func TestAProfileAddsToOnePolicysAllowList(t *testing.T) {
	o, policy := operator(t, settings), policyOf(t, Deny, "a.example", "x.files.example")
	policy.Profiles = []string{"removed", "pypi"}
	for name, want := range map[string]Outcome{"a.example": Allowed, "pypi.example": Allowed, "x.files.example": Denied, "b.example": Denied} {
		if d := o.Judge(policy).Lookup(name); d.Outcome != want {
			t.Error(d.Message())
		}
	}
	if d := o.Judge(Policy{Profiles: []string{"pypi"}}).Lookup("a.example"); d.Outcome != Denied {
		t.Error(d.Message())
	}
}

func TestEachLimitIsTheLowerOfThoseThatAreSet(t *testing.T) {
	for _, c := range []struct {
		settings    string
		asked, want Limits
	}{
		{"", Limits{}, Limits{512, 128, 200, 0}},
		{"", Limits{1, 999, 0, 2048}, Limits{1, 128, 200, 2048}},
		{settings, Limits{}, Limits{10, 128, 200, 4096}},
		{settings, Limits{11, 2, 3, 8192}, Limits{10, 2, 3, 4096}},
	} {
		if got := operator(t, c.settings).Judge(Policy{Limits: c.asked}).Limits; got != c.want {
			t.Errorf("%+v: got %+v, want %+v", c.asked, got, c.want)
		}
	}
}

func TestAPolicyIsRefusedOnlyForWhatItCouldNeverGet(t *testing.T) {
	o := operator(t, settings)
	for _, policy := range []Policy{
		{}, allowAll, {Profiles: []string{"pypi"}, Limits: Limits{Connections: 10}},
		policyOf(t, Deny, "a.example a.example:22,443 *.example no.example web.example 0.0.0.0/0 203.0.113.7:22", "example.org"),
	} {
		check(t, o.Admit(policy, "p"))
	}
	expect := func(policy Policy, class errs.Class, field string) {
		t.Helper()
		if err := o.Admit(policy, "p"); !errors.Is(err, class) || errs.From(err).Detail("field") != field {
			t.Errorf("%+v: got %v, want %s at %s", policy, err, class, field)
		}
	}
	for text := range strings.FieldsSeq("example.org a.example:22 x.no.example *.x.no.example web.example:80 198.51.100.1 203.0.113.192/26 ::/0") {
		expect(policyOf(t, Deny, "a.example "+text, ""), errs.Forbidden, "p.egress.allow[1]")
	}
	expect(Policy{Profiles: []string{"pypi", "npm"}}, errs.Invalid, "p.egress.profiles[1]")
	expect(Policy{Limits: Limits{BytesPerSecond: 4097}}, errs.Forbidden, "p.limits.bytes_per_second")
}

func FuzzNewOperator(f *testing.F) {
	f.Add(settings)
	for text := range malformedSettings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, err := parseOperator(text)
		if err != nil {
			return
		}
		judge := o.Judge(Policy{})
		if l := judge.Limits; min(l.Connections, l.PendingDials, l.DNSPerSecond) < 1 || l.BytesPerSecond < 0 || o.Resolves && o.Proxy == nil {
			t.Errorf("got %+v", o)
		} else if judge.Connection(to(web)).Outcome != Denied || judge.Lookup("a.example").Outcome != Denied {
			t.Error("the settings allow what no policy does")
		}
	})
}
