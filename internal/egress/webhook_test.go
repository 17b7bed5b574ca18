package egress

import (
	"net/netip"
	"strings"
	"testing"
)

func TestEveryClosedRangeIsClosedToWebhooksThoughItIsOpenToSandboxes(t *testing.T) {
	for _, closed := range closedRanges {
		operator := Operator{ceiling: Lists{Default: Allow}, open: Rules{blockRule(closed)}}
		literal, err := ParseTarget(closed.Addr().String(), 443)
		named, _ := ParseTarget("example.test", 443)
		named.Address = closed.Addr()
		for _, target := range []Target{literal, named} {
			if d := operator.JudgeWebhook(nil).Connection(target); err != nil || d.Reason != ClosedRange {
				t.Errorf("%s: %+v, %v", closed, d, err)
			}
		}
	}
}

func TestAWebhookKeepsToTheOperatorAndToItsToken(t *testing.T) {
	operator, err := parseOperator(`
		profiles.partners = ["partner.test"]
		ceiling.deny = ["billing.test"]
		webhooks.open = ["10.1.0.0/16:443", "169.254.0.0/16"]`)
	if err != nil {
		t.Fatal(err)
	}
	allowed, _ := ParseRule("a.test:443")
	narrow := &Ceiling{Allow: Rules{allowed}, Profiles: []string{"partners"}}
	for _, c := range []struct {
		ceiling *Ceiling
		host    string
		port    uint16
		want    Reason
	}{
		{nil, "203.0.113.7", 80, ""}, {nil, "billing.test", 443, OverCeiling},
		{nil, "10.1.2.3", 443, ""}, {nil, "10.1.2.3", 80, ClosedRange}, {nil, "10.2.2.3", 443, ClosedRange}, {nil, "169.254.169.254", 80, ClosedRange},
		{nil, "::ffff:127.0.0.1", 80, ClosedRange}, {nil, "64:ff9b::7f00:1", 80, ClosedRange}, {nil, "2002:a02::", 80, ClosedRange},
		{narrow, "a.test", 443, ""}, {narrow, "a.test", 80, NotAllowed}, {narrow, "partner.test", 80, ""}, {narrow, "10.1.2.3", 443, NotAllowed},
		{&Ceiling{}, "a.test", 443, NotAllowed},
	} {
		target, err := ParseTarget(c.host, c.port)
		judge := operator.JudgeWebhook(c.ceiling)
		if d := judge.Connection(target); err != nil || d.Reason != c.want || judge.PolicyAllows(target) != (c.want != NotAllowed) {
			t.Errorf("%+v gave %+v, %v", c, d, err)
		}
	}
	if operator.Judge(Policy{}).Closed(Target{Address: netip.MustParseAddr("10.1.2.3"), Port: 443}) == "" {
		t.Error("what is open to webhooks is open to sandboxes")
	}
	if _, err := parseOperator(`webhooks.open = ["0.0.0.0/0"]`); err == nil || !strings.HasPrefix(err.Error(), "webhooks.open[0]") {
		t.Errorf("a rule that opens nothing gave %v", err)
	}
}
