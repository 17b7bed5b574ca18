package egress

import (
	"fmt"
	"net/netip"
	"testing"
)

var allowAll = Policy{Lists: Lists{Default: Allow}}

// everySpelling writes an address in each way that leads to it.
func everySpelling(text string) []netip.Addr {
	address := netip.MustParseAddr(text)
	if address.Is6() {
		return []netip.Addr{address, address.WithZone("eth0")}
	}
	b := address.As4()
	groups := fmt.Sprintf("%02x%02x:%02x%02x", b[0], b[1], b[2], b[3])
	all := []netip.Addr{address}
	for _, form := range []string{"::ffff:%s", "64:ff9b::%s", "2002:%s::1"} {
		all = append(all, everySpelling(fmt.Sprintf(form, groups))...)
	}
	return all
}

const metadata = "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254"

func TestClosedRangesStayClosedInEverySpellingUnderEveryPolicy(t *testing.T) {
	for _, rule := range rules(t, metadata+` 0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255
		169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.1 192.0.0.2 192.88.99.1 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255
		224.0.0.1 239.255.255.250 240.0.0.0 255.255.255.255
		:: ::1 ::127.0.0.1 ::ffff:0:127.0.0.1 64:ff9b:1::a00:1 100::1 2001:0:4136:e378::80ff:fffe fc00:: fdff::1 fe80::1 febf::1 fec0::1 ff02::1`) {
		byRule := Policy{Lists: Lists{Allow: append(rules(t, "a.example 0.0.0.0/0 ::/0"), rule)}}
		for _, address := range everySpelling(rule.String()) {
			for _, policy := range []Policy{allowAll, {Lists: Lists{Default: Learn}}, byRule} {
				for _, protocol := range []Protocol{TCP, UDP} {
					target := Target{Protocol: protocol, Address: address, Port: 80, Resolved: []string{"a.example"}}.Naming("a.example")
					if d := operator(t, "").Judge(policy).Connection(target); d.Outcome != Denied || d.Reason != ClosedRange || d.Remedy() != "" {
						t.Errorf("%s under %v: %s", address, policy.Lists, d.Message())
					}
				}
			}
		}
	}
}

func TestTheNeighboursOfClosedRangesAreOpen(t *testing.T) {
	judge := operator(t, "").Judge(allowAll)
	for _, rule := range rules(t, `1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0
		172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 2001:1::1 2001:db8::1`) {
		for _, address := range everySpelling(rule.String()) {
			if d := judge.Connection(Target{Protocol: TCP, Address: address, Port: 80}); d.Outcome != Allowed {
				t.Error(d.Message())
			}
		}
	}
}

func TestTheOperatorOpensNoMoreThanIsNamed(t *testing.T) {
	for _, c := range []struct {
		open, address string
		port          uint16
		own           bool
		closed        string
	}{
		{"10.0.0.0/8", "10.1.2.3", 80, false, ""},
		{"10.0.0.0/8", "192.168.0.1", 80, false, "192.168.0.0/16"},
		{"10.1.0.0/16", "10.2.0.1", 80, false, "10.0.0.0/8"},
		{"10.1.2.3:5432", "10.1.2.3", 5432, false, ""},
		{"10.1.2.3:5432", "10.1.2.3", 22, false, "10.0.0.0/8"},
		{"::ffff:10.1.2.3", "10.1.2.3", 80, false, ""},
		{"fd00::/8", "fd00::1", 80, false, ""},
		{"169.254.169.254", "169.254.169.254", 80, false, ""},
		{"10.0.0.0/8", "10.1.2.3", 80, true, "10.1.2.3/32"},
		{"127.0.0.0/8", "127.0.0.1", 80, true, "127.0.0.1/32"},
		{"203.0.113.0/24", "203.0.113.7", 80, true, "203.0.113.7/32"},
		{"10.0.0.0/8", "2001:db8::1", 80, true, "2001:db8::1/128"},
		{"127.0.0.1:8080", "127.0.0.1", 8080, true, ""},
		{"127.0.0.1:8080", "127.0.0.1", 22, true, "127.0.0.1/32"},
		{"127.0.0.1:8080", "::1", 8080, true, "::1/128"},
	} {
		judge := operator(t, fmt.Sprintf("open = [%q]", c.open)).Judge(allowAll)
		for i, address := range everySpelling(c.address) {
			d := judge.Connection(Target{Protocol: TCP, Address: address, Port: c.port, OwnAddress: c.own})
			// The host's own address is opened only as it is written, and not through a translator.
			translated := c.own && len(Spellings(address)) > 1
			if denied := c.closed != "" || translated; (d.Reason == ClosedRange) != denied || i == 0 && d.Rule != c.closed {
				t.Errorf("%+v as %s: %s", c, address, d.Message())
			}
		}
	}
}

func TestOpeningANetworkLeavesItsMetadataServiceClosed(t *testing.T) {
	judge := operator(t, `open = ["169.254.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "fc00::/7"]`).Judge(allowAll)
	for _, rule := range rules(t, metadata) {
		for _, address := range everySpelling(rule.String()) {
			if d := judge.Connection(Target{Protocol: TCP, Address: address, Port: 80}); d.Reason != ClosedRange {
				t.Error(d.Message())
			}
		}
	}
}

func TestAnOpenedAddressStillNeedsThePolicy(t *testing.T) {
	if d := operator(t, `open = ["10.0.0.0/8"]`).Judge(Policy{}).Connection(to("10.0.0.1:80")); d.Reason != NotAllowed {
		t.Error(d.Message())
	}
}

func TestOpeningOnePortOpensLookUpsButNotPortZero(t *testing.T) {
	judge, target := operator(t, `open = ["10.0.0.1:5432"]`).Judge(allowAll), to("10.0.0.1:0")
	if closed, d := judge.Closed(target), judge.Connection(target); closed != "" || d.Outcome != Denied {
		t.Errorf("closed by %q; %s", closed, d.Message())
	}
}
