package egress

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const web, ssh = "203.0.113.7:443", "203.0.113.7:22"

func to(destination string, resolved ...string) Target {
	parsed := netip.MustParseAddrPort(destination)
	return Target{Protocol: TCP, Address: parsed.Addr(), Port: parsed.Port(), Resolved: resolved}
}

func udp(t Target) Target {
	t.Protocol = UDP
	return t.Claiming(Opaque)
}

func policyOf(t tester, action Action, allow, deny string) Policy {
	t.Helper()
	return Policy{Lists: Lists{Default: action, Allow: rules(t, allow), Deny: rules(t, deny)}}
}

func verdict(d Decision) string {
	return strings.Join(strings.Fields(fmt.Sprint(d.Outcome, " ", d.Reason, " ", d.Rule)), " ")
}

func TestConnectionsAreJudgedByAddressPortAndName(t *testing.T) {
	const a, b = "a.example", "b.example"
	for name, c := range map[string]struct {
		action      Action
		allow, deny string
		target      Target
		want        string
	}{
		"nothing by default":          {"", "", "", to(web), "denied not_allowed"},
		"all":                         {Allow, "", "", to(web).Naming(a), "allowed"},
		"a range":                     {Deny, "203.0.113.0/24", "", to(web).Naming(b), "allowed 203.0.113.0/24"},
		"a range, mapped":             {Deny, "203.0.113.0/24", "", to("[::ffff:203.0.113.7]:22"), "allowed 203.0.113.0/24"},
		"the other family":            {Deny, "::/0", "", to("[::ffff:203.0.113.7]:22"), "denied not_allowed"},
		"a listed port":               {Deny, "[2001:db8::/32]:22,80", "", to("[2001:db8::1]:22"), "allowed [2001:db8::/32]:22,80"},
		"another port":                {Deny, "203.0.113.7:80 a.example:80", "", to(web, a), "denied not_allowed"},
		"a denied port":               {Allow, "", "0.0.0.0/0:22", to(ssh), "denied deny_rule 0.0.0.0/0:22"},
		"beside a denied port":        {Allow, "", "0.0.0.0/0:22 a.example:22", to(web, a).Naming(a), "allowed"},
		"a denied range beats a name": {Deny, a, "203.0.113.0/24", to(web, a).Naming(a), "denied deny_rule 203.0.113.0/24"},
		"a denied name beats a range": {Deny, "203.0.113.7", a, to(web).Naming(a), "denied deny_rule a.example"},
		"a wide denial beats a name":  {Deny, a, "*.example", to(web, a).Naming(a), "denied deny_rule *.example"},
		"a denial through NAT64":      {Allow, "", "203.0.113.7", to("[64:ff9b::cb00:7107]:22"), "denied deny_rule 203.0.113.7"},
		"a denial through 6to4":       {Allow, "", "203.0.113.7", to("[2002:cb00:7107::1%eth0]:22"), "denied deny_rule 203.0.113.7"},
		"a resolved name":             {Deny, a, "", to(web, b, a).Naming(a), "allowed a.example"},
		"a name yet to be given":      {Deny, a, b, to(web, b, a), "allowed a.example"},
		"a name never resolved":       {Deny, a, "", to(web), "denied not_allowed"},
		"a forged name":               {Deny, a, "", to(web, b).Naming(a), "denied name_mismatch"},
		"a stranger on the address":   {Deny, a, "", to(web, a).Naming(b), "denied name_mismatch"},
		"a neighbour on the address":  {Deny, a, "", to(web, a, b).Naming(b), "denied not_allowed"},
		"no name in TLS":              {Deny, a, "", to(ssh, a).Naming(""), "denied name_missing"},
		"no name on a web port":       {Deny, a, "", to(web, a).Claiming(Opaque), "denied name_missing"},
		"a protocol without names":    {Deny, a, "", to(ssh, a).Claiming(Opaque), "allowed a.example"},
		"beside a denied name":        {Allow, "", b, to(web, b, a).Naming(a), "allowed"},
		"perhaps a denied name":       {Allow, "", b, to(ssh, a, b).Claiming(Opaque), "denied deny_rule b.example"},
		"a denied name in disguise":   {Allow, "", b, to(web, b).Naming(a), "denied deny_rule b.example"},
		"only a denied name":          {Allow, "", b, to(web, b), "denied deny_rule b.example"},
		"an address only a proxy has": {Deny, a, "", Target{Protocol: TCP, Port: 22, Resolved: []string{a}}, "allowed a.example"},
		"UDP by name":                 {Deny, a, "", udp(to(ssh, a)), "allowed a.example"},
		"QUIC by name":                {Deny, a, "", udp(to(web, a)), "denied name_missing"},
		"QUIC under all":              {Allow, "", "", udp(to(web, a)), "allowed"},
		"QUIC beside a denied name":   {Allow, "", b, udp(to(web, a)), "denied unsupported QUIC under a policy that has to see names"},
		"learning what is lacking":    {Learn, b, "", to(web, a).Naming(a), "learned not_allowed"},
		"learning what is listed":     {Learn, a, "", to(web, a).Naming(a), "allowed a.example"},
		"learning what is denied":     {Learn, "", a, to(web, a).Naming(a), "denied deny_rule a.example"},
	} {
		if got := verdict(operator(t, "").Judge(policyOf(t, c.action, c.allow, c.deny)).Connection(c.target)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestANameIsResolvedOnlyIfItCouldBeUsed(t *testing.T) {
	judge := operator(t, "").Judge(policyOf(t, Deny,
		"*.a.example b.example:22,443 *.c.example:443 0.0.0.0/0", "no.a.example ssh.a.example:22 b.example:22 no.c.example:443"))
	for name, want := range map[string]string{
		"x.a.example": "allowed *.a.example", "x.y.a.example": "allowed *.a.example", "x.no.a.example": "allowed *.a.example",
		"a.example": "denied not_allowed", "xa.example": "denied not_allowed", "x.a.example.org": "denied not_allowed",
		"x.b.example": "denied not_allowed", "b.example": "allowed b.example:22,443", "ssh.a.example": "allowed *.a.example",
		"no.a.example": "denied deny_rule no.a.example", "no.c.example": "denied deny_rule no.c.example:443",
	} {
		if got := verdict(judge.Lookup(name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestTheCeilingIsBlamedBeforeThePolicy(t *testing.T) {
	o := operator(t, "[ceiling]\nallow = ['*.example:443']\ndeny = ['b.example']")
	for _, policy := range []Policy{{}, allowAll, {Lists: Lists{Default: Learn}}} {
		judge := o.Judge(policy)
		for _, d := range []Decision{
			judge.Lookup("example.org"), judge.Lookup("b.example"), judge.Connection(to(ssh, "a.example")), judge.Connection(to(web)),
		} {
			if d.Outcome != Denied || d.Reason != OverCeiling || d.Remedy() != "" {
				t.Errorf("under %q: %s", policy.Default, d.Message())
			}
		}
	}
}

var (
	anyName    = rapid.SampledFrom([]string{"a.example", "b.example", "x.a.example"})
	anyAction  = rapid.SampledFrom([]Action{Deny, Allow, Learn})
	anyAddress = rapid.SampledFrom([]string{"203.0.113.7", "198.51.100.1", "[2001:db8::1]", "[64:ff9b::cb00:7107]", "10.0.0.1"})
	anyRules   = rapid.Custom(func(t *rapid.T) (drawn Rules) {
		hosts := rapid.SampledFrom(strings.Fields("a.example b.example *.example *.a.example 203.0.113.7 0.0.0.0/0 [2001:db8::/32]"))
		for _, host := range rapid.SliceOfN(hosts, 0, 3).Draw(t, "hosts") {
			drawn = append(drawn, rules(t, host+rapid.SampledFrom([]string{"", ":443", ":22,80"}).Draw(t, "ports"))...)
		}
		return drawn
	})
)

// forAnyJudge gives the property each claim that a connection could make, starting with Pending.
func forAnyJudge(t *testing.T, property func(*rapid.T, Operator, Policy, []Target)) {
	rapid.Check(t, func(t *rapid.T) {
		o := operator(t, "")
		if o.ceiling.Deny = anyRules.Draw(t, "ceiling.deny"); rapid.Bool().Draw(t, "listed") {
			o.ceiling.Default, o.ceiling.Allow = Deny, anyRules.Draw(t, "ceiling.allow")
		}
		policy := Policy{Lists: Lists{anyAction.Draw(t, "default"), anyRules.Draw(t, "allow"), anyRules.Draw(t, "deny"), rapid.Bool().Draw(t, "allow wins")}}
		address, resolved := anyAddress.Draw(t, "address"), rapid.SliceOfN(anyName, 0, 2).Draw(t, "resolved")
		for _, port := range []string{":22", ":443"} {
			target := to(address+port, resolved...)
			property(t, o, policy, []Target{
				target, target.Claiming(Opaque), target.Naming(""), target.Naming("a.example"), target.Naming("b.example"), target.Naming("x.a.example"),
			})
		}
	})
}

func TestNothingIsAllowedThatTheCeilingOrThePolicyAloneDenies(t *testing.T) {
	forAnyJudge(t, func(t *rapid.T, o Operator, policy Policy, targets []Target) {
		both, ceiling, own := o.Judge(policy), operator(t, "").Judge(Policy{Lists: o.ceiling}), operator(t, "").Judge(policy)
		for _, target := range targets {
			for _, decide := range []func(*Judge) Decision{
				func(j *Judge) Decision { return j.Connection(target) },
				func(j *Judge) Decision { return j.Lookup(target.Name) },
			} {
				if d := decide(both); (d.Outcome == Denied) != (decide(ceiling).Outcome == Denied || decide(own).Outcome == Denied) {
					t.Fatal(target, d.Message())
				}
			}
		}
	})
}

func TestOneListBeatsTheOther(t *testing.T) {
	forAnyJudge(t, func(t *rapid.T, o Operator, policy Policy, targets []Target) {
		for _, target := range targets {
			for _, rule := range rules(t, target.Name+" "+target.Address.String()) {
				denying := policy
				denying.Allow, denying.Deny = append(Rules{rule}, policy.Allow...), append(slices.Clone(policy.Deny), rule)
				allowing := Policy{Lists: Lists{Allow: denying.Allow}}
				allowed := policy.AllowWins && o.Judge(allowing).Connection(target).Outcome == Allowed
				if d := o.Judge(denying).Connection(target); (d.Outcome != Denied) != allowed {
					t.Fatal(rule, d.Message())
				}
			}
		}
	})
}

func TestAConnectionIsDeniedEarlyOnlyIfNoNameWouldHelp(t *testing.T) {
	forAnyJudge(t, func(t *rapid.T, o Operator, policy Policy, targets []Target) {
		judge := o.Judge(policy)
		for _, target := range targets {
			if d := judge.Connection(target); d.Outcome != Denied && judge.Connection(targets[0]).Outcome == Denied {
				t.Fatal(target, d.Message())
			}
		}
	})
}

func TestNamesAreMindedWheneverTheyMatter(t *testing.T) {
	forAnyJudge(t, func(t *rapid.T, o Operator, policy Policy, targets []Target) {
		judge := o.Judge(policy)
		for _, target := range targets {
			if d := judge.Connection(target); d.Outcome != Allowed && !judge.MindsNames(target) {
				t.Fatal(target, d.Message())
			}
		}
	})
}

func TestWhatIsLearnedIsEnoughToAllowIt(t *testing.T) {
	forAnyJudge(t, func(t *rapid.T, o Operator, policy Policy, targets []Target) {
		policy.Default = Learn
		for _, target := range targets[1:] {
			if learned := o.Judge(policy).Connection(target); learned.Outcome == Learned {
				strict := Policy{Lists: Lists{Default: Deny, Allow: append(rules(t, learned.Remedy()), policy.Allow...), Deny: policy.Deny}}
				if d := o.Judge(strict).Connection(target); d.Outcome != Allowed {
					t.Fatal(learned.Remedy(), d.Message())
				}
			}
		}
	})
}

func TestADecisionSaysWhyAndWhatWouldHelp(t *testing.T) {
	d := to("[2001:db8::1]:443", "a.example").Decision()
	for _, c := range []struct {
		decision        Decision
		message, remedy string
	}{
		{d.Deny(NotAllowed, ""), "denied a.example:443 (tcp): no rule allows it", "a.example:443"},
		{d.Deny(DenyRule, "*.example"), "denied a.example:443 (tcp): the rule *.example denies it", ""},
		{d.Deny(NameMismatch, ""), "denied a.example:443 (tcp): the gateway did not resolve that name to 2001:db8::1", "[2001:db8::1]:443"},
		{to(ssh).Decision().Deny(NotAllowed, ""), "denied 203.0.113.7:22 (tcp): no rule allows it", ssh},
		{Decision{Outcome: Learned, Protocol: DNS, Name: "a.example", Reason: NotAllowed}, "learned a.example (dns): no rule allows it", "a.example"},
		{Decision{Outcome: Allowed, Protocol: DNS, Name: "a.example"}, "allowed a.example (dns): the policy allows all", ""},
		{Decision{Outcome: Allowed, Protocol: TCP, Name: "a", Port: 1, Secret: "key"}, "allowed a:1 (tcp): the secret key was sent", ""},
		{Decision{Outcome: Failed, Protocol: TCP, Name: "a", Port: 1, Rule: "connection refused"}, "failed a:1 (tcp): connection refused", ""},
	} {
		if shown := c.decision.Present(); shown.Message != c.message || shown.Allow != c.remedy {
			t.Errorf("got %q and %q, want %q and %q", shown.Message, shown.Allow, c.message, c.remedy)
		}
	}
}

func TestAStoredDecisionKeepsItsFormat(t *testing.T) {
	const want = `{"outcome":"denied","protocol":"tcp","name":"a.example","address":"203.0.113.7","port":443,"reason":"deny_rule","rule":"*.example"}`
	if got, err := json.Marshal(to(web, "a.example").Decision().Deny(DenyRule, "*.example")); err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
