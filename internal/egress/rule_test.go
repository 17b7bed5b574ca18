package egress

import (
	"reflect"
	"strings"
	"testing"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatal(...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rules(t tester, list string) (parsed Rules) {
	t.Helper()
	for text := range strings.FieldsSeq(list) {
		rule, err := ParseRule(text)
		check(t, err)
		parsed = append(parsed, rule)
	}
	return parsed
}

var longestName = strings.Repeat(strings.Repeat("a", 63)+".", 3) + strings.Repeat("b", 61)

var spellings = map[string]string{
	"example.com": "example.com", "\tEXAMPLE.Com.\r\n": "example.com", "example。com。": "example.com", "ｅxample.com": "example.com",
	"BÜCHER.example": "xn--bcher-kva.example", "XN--BCHER-KVA.example": "xn--bcher-kva.example", "faß.example": "xn--fa-hia.example",
	"*.Bücher.example.:443": "*.xn--bcher-kva.example:443", "xn--a.example": "xn--a.example",
	"_sip._tcp.example": "_sip._tcp.example", "r3---sn-.example": "r3---sn-.example", "db": "db", "1.example": "1.example",
	longestName + ".": longestName, "example.com:443,80,443": "example.com:80,443", "example.com:65535,1": "example.com:1,65535",
	"203.0.113.7": "203.0.113.7", "203.0.113.7/32:22": "203.0.113.7:22", "203.0.113.7/24": "203.0.113.0/24", "0.0.0.0/0": "0.0.0.0/0",
	"::ffff:203.0.113.7": "203.0.113.7", "::ffff:cb00:7100/120": "203.0.113.0/24", "[::ffff:203.0.113.7]:80": "203.0.113.7:80",
	"2001:DB8:0::1": "2001:db8::1", "[2001:db8::1]": "2001:db8::1", "[2001:db8::1]:443": "[2001:db8::1]:443",
	"[2001:db8::1/32]:443,80": "[2001:db8::/32]:80,443", "::/0": "::/0",
}

func TestARuleHasOneSpelling(t *testing.T) {
	for text, want := range spellings {
		if rule, err := ParseRule(text); err != nil || rule.String() != want {
			t.Errorf("%q: got %s, %v; want %s", text, rule, err, want)
		}
	}
}

var malformedRules = map[string]string{
	"": "neither a name", ".": "neither a name", ".example.com": "neither a name", "a..example": "neither a name", "example.com..": "neither a name",
	"a b.example": "neither a name", "a\x00.example": "neither a name", "a.example,b.example": "one host", "*.": "neither a name",
	longestName + "b": "neither a name", strings.Repeat("a", 64) + ".example": "neither a name", "a" + strings.Repeat("\u00ad", 2000): "neither a name",
	"2130706433": "neither a name", "0x7f.1": "neither a name", "0177.0.0.1": "neither a name", "127.1": "neither a name", "１.２.３.４": "neither a name",
	"203.0.113.256": "neither a name", "fe80::1%eth0": "neither a name", "[2001:db8::1": "neither a name", "＊.example.com": "neither a name",
	"*": "--network all", "*example.com": "write *.example.com", "a.*.example": "write *.example.com", "*.*.example": "write *.example.com",
	"example.com:": "not a port", "example.com:0": "not a port", "example.com:65536": "not a port", "example.com:https": "not a port",
	"example.com:80-90": "not a port", "example.com:80,": "not a port", "example.com:1" + strings.Repeat(",1", maxPorts): "the limit is 64",
	"a.example:80,b.example:80": "one host", "a.example:53/udp": "both TCP and UDP",
	"203.0.113.0/33": "not a range", "203.0.113/24": "not a range", "300.0.0.0/8": "not a range", "2001:db8::/129": "not a range",
}

func TestAMalformedRuleIsRefusedWithTheRightForm(t *testing.T) {
	for text, want := range malformedRules {
		if rule, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 500 {
			t.Errorf("%.80q: got %s, %v; want %q", text, rule, err, want)
		}
	}
}

func TestAPastedURLIsShownAsARuleAndNotRepeated(t *testing.T) {
	const general = "example.com or example.com:443"
	for text, want := range map[string]string{
		"https://PyPI.example/simple/": "pypi.example", "http://a.example:8080": "a.example:8080", "a.example/hunter2": "a.example",
		"https://me:hunter2@a.example/": "a.example", "me:hunter2@a.example": "a.example", "a.example?key=hunter2": "a.example",
		"https://[2001:db8::1]:8443/": "[2001:db8::1]:8443", "203.0.113.7/": "203.0.113.7", "203.0.113.7/2fa/hunter2": "203.0.113.7",
		"https://*.a.example/": "*.a.example", "https://bücher.example": "xn--bcher-kva.example",
		"git@a.example:me/hunter2.git": general, "https://me:hunter2%@a.example": general, "file:///hunter2": general,
	} {
		if _, err := ParseRule(text); err == nil || !strings.HasSuffix(err.Error(), ": write "+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAGuestsNameIsASCIIAndNoAddress(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM.": "example.com", "\u212a.example": "", "bücher.example": "", "a.example\n": "", `a\.b.example`: "", "*.example": "",
		"203.0.113.7": "", "0X7F000001": "", "::1": "", "a.example:80": "", "": "",
	} {
		if got := CleanName(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for _, table := range []map[string]string{spellings, malformedRules} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if name := CleanName(text); name != "" && (err != nil || rule.String() != name) {
			t.Fatalf("a guest can ask for %s, and its rule is %s, %v", name, rule, err)
		} else if err != nil {
			return
		}
		stored, err := rule.MarshalText()
		check(t, err)
		var read Rule
		check(t, read.UnmarshalText(stored))
		p := &parser{}
		shown := p.destination("rule", rule.Present())
		check(t, p.err)
		if !reflect.DeepEqual(read, rule) || !reflect.DeepEqual(shown, rule) || !rule.covers(rule) || !rule.overlaps(rule) {
			t.Errorf("%s is read back as %s, and presented as %s", rule, read, shown)
		}
	})
}
