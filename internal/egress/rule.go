// Package egress decides where a sandbox may connect. It sends nothing and opens nothing: package gateway enforces it.
package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	wildcard = "*."
	maxPorts = 64
)

// blockForm has ranges with a slip in them too, which are not to be called URLs.
var blockForm = regexp.MustCompile(`^\[?([0-9.]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/[0-9]+]?(:[^/@?#]*)?$`)

// These are forms that other tools take.
var (
	hostList     = regexp.MustCompile(`,[^,]*\.`)
	withProtocol = regexp.MustCompile(`(?i)^[^/]*:[0-9]+/(tcp|udp)$`)
)

// Rule is a name, the names below one, or a range of addresses, on some ports or all. Its text is a stored format.
type Rule struct {
	name  string // may start with wildcard
	block netip.Prefix
	ports []uint16 // sorted
}

// ParseRule reads HOST[:PORT[,PORT]...], where HOST is a name, *.name, an address or a CIDR. With ports, IPv6 is in brackets.
func ParseRule(text string) (Rule, error) {
	text = strings.TrimSpace(text)
	if withProtocol.MatchString(text) {
		return Rule{}, errors.New("a rule covers both TCP and UDP: leave out what follows the port")
	} else if err := refuseURL(text); err != nil {
		return Rule{}, err
	}
	if hostList.MatchString(text) {
		return Rule{}, errors.New("a rule has one host: give each in a flag or an entry of its own")
	}
	host, portList, hasPorts := splitPorts(text)
	rule, err := parseHost(host)
	if err != nil || !hasPorts {
		return rule, err
	}
	var ports []int
	for item := range strings.SplitSeq(portList, ",") {
		port, err := strconv.ParseUint(item, 10, 16)
		if err != nil {
			return Rule{}, fmt.Errorf("%.64q is not a port from 1 to 65535", item)
		}
		ports = append(ports, int(port))
	}
	return rule.onPorts(ports)
}

func splitPorts(text string) (host, ports string, found bool) {
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		if host, ports, found = strings.Cut(inner, "]:"); found {
			return host, ports, true
		} else if host, closed := strings.CutSuffix(inner, "]"); closed {
			return host, "", false
		}
	}
	if strings.Count(text, ":") > 1 {
		return text, "", false
	}
	return strings.Cut(text, ":")
}

// refuseURL never repeats the text, which may hold a password.
func refuseURL(text string) error {
	if !strings.ContainsAny(text, "/@?#") || blockForm.MatchString(text) {
		return nil
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	example := "example.com or example.com:443"
	if pasted, err := url.Parse(text); err == nil {
		if rule, err := parseHost(pasted.Hostname()); err == nil {
			port, _ := strconv.Atoi(pasted.Port())
			if withPort, err := rule.onPorts([]int{port}); err == nil {
				rule = withPort
			}
			example = rule.String()
		}
	}
	return fmt.Errorf("that is a URL, and a destination has no scheme, user or path: write %s", example)
}

func parseHost(host string) (Rule, error) {
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return blockRule(netip.PrefixFrom(address, address.BitLen())), nil
	} else if strings.Contains(host, "/") {
		block, err := netip.ParsePrefix(host)
		if err != nil {
			return Rule{}, fmt.Errorf("%.64q is not a range such as 203.0.113.0/24", host)
		}
		return blockRule(block), nil
	}
	below, isWildcard := strings.CutPrefix(host, wildcard)
	if host == "*" {
		return Rule{}, errors.New("* is no rule: for everything, give --network all or none, which is the default_action allow or deny")
	} else if strings.Contains(below, "*") {
		return Rule{}, fmt.Errorf("%.64q has a * that is not its whole first label: write *.example.com", host)
	}
	name, err := ParseName(below)
	if isWildcard {
		name = wildcard + name
	}
	return Rule{name: name}, err
}

func blockRule(block netip.Prefix) Rule {
	if block.Addr().Is4In6() && block.Bits() >= 96 {
		block = netip.PrefixFrom(block.Addr().Unmap(), block.Bits()-96)
	}
	return Rule{block: block.Masked()}
}

func (r Rule) onPorts(ports []int) (Rule, error) {
	if len(ports) > maxPorts {
		return Rule{}, fmt.Errorf("it has %d ports, and the limit is %d", len(ports), maxPorts)
	}
	for _, port := range ports {
		if port < 1 || port > 65535 {
			return Rule{}, fmt.Errorf("%d is not a port from 1 to 65535", port)
		}
		r.ports = append(r.ports, uint16(port))
	}
	slices.Sort(r.ports)
	r.ports = slices.Compact(r.ports)
	return r, nil
}

func (r Rule) host() string {
	switch {
	case r.name != "":
		return r.name
	case r.block.IsSingleIP():
		return r.block.Addr().String()
	default:
		return r.block.String()
	}
}

// String gives what ParseRule reads.
func (r Rule) String() string { return withPorts(r.host(), r.ports...) }

func withPorts(host string, ports ...uint16) string {
	if len(ports) == 0 || ports[0] == anyPort {
		return host
	} else if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	texts := make([]string, len(ports))
	for i, port := range ports {
		texts[i] = strconv.Itoa(int(port))
	}
	return host + ":" + strings.Join(texts, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rule) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRule(string(text))
	return err
}

// anyPort is the port of a look-up, which does not know where its answer will be used. Only a rule for all ports has it.
const anyPort = 0

func (r Rule) hasPort(port uint16) bool { return len(r.ports) == 0 || slices.Contains(r.ports, port) }

func (r Rule) hasName(name string) bool {
	if suffix, isWildcard := strings.CutPrefix(r.name, "*"); isWildcard {
		return strings.HasSuffix(name, suffix)
	}
	return r.name != "" && r.name == name
}

func (r Rule) coversHost(other Rule) bool {
	if other.name != "" {
		return r.hasName(other.name)
	}
	return r.block.Contains(other.block.Addr()) && r.block.Bits() <= other.block.Bits()
}

func (r Rule) covers(other Rule) bool {
	lacksPort := slices.ContainsFunc(other.ports, func(port uint16) bool { return !r.hasPort(port) })
	return r.coversHost(other) && !lacksPort && (len(other.ports) > 0 || len(r.ports) == 0)
}

func (r Rule) overlaps(other Rule) bool {
	return (r.coversHost(other) || other.coversHost(r)) && (len(r.ports) == 0 || slices.ContainsFunc(r.ports, other.hasPort))
}

// Rules is a list of them.
type Rules []Rule

// first returns the text of the first rule that matches, or "".
func (rules Rules) first(matches func(Rule) bool) string {
	if i := slices.IndexFunc(rules, matches); i >= 0 {
		return rules[i].String()
	}
	return ""
}

func (rules Rules) forAddress(address netip.Addr, port uint16) string {
	return rules.first(func(r Rule) bool { return r.block.Contains(address) && r.hasPort(port) })
}

func (rules Rules) forNames(port uint16, names ...string) string {
	return rules.first(func(r Rule) bool { return slices.ContainsFunc(names, r.hasName) && r.hasPort(port) })
}

// Match reports whether a rule has the target's address, or a name that resolved to it.
func (rules Rules) Match(t Target) bool {
	return rules.forAddress(t.Address, t.Port) != "" || rules.forNames(t.Port, t.Resolved...) != ""
}

// HaveName reports whether a rule has the name, on any port.
func (rules Rules) HaveName(name string) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.hasName(name) })
}
