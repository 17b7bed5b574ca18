package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// closedRanges are out of every sandbox's reach, unless the operator opens them. The narrowest come first.
var closedRanges = blocks(`
	169.254.169.254/32 169.254.170.2/32 169.254.170.23/32 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32
	fd00:ec2::254/128 fd00:ec2::23/128 fd20:ce::254/128
	0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.88.99.0/24 192.168.0.0/16
	198.18.0.0/15 224.0.0.0/4 240.0.0.0/4
	::/96 ::ffff:0:0:0/96 64:ff9b:1::/48 100::/64 2001::/32 fc00::/7 fe80::/10 fec0::/10 ff00::/8`)

var (
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
)

func blocks(list string) (parsed []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

// Spellings returns an address in its plain form, and then the IPv4 address that a translator would take it for, if any.
func Spellings(address netip.Addr) []netip.Addr {
	address = address.Unmap().WithZone("")
	bytes := address.As16()
	switch {
	case nat64.Contains(address):
		return []netip.Addr{address, netip.AddrFrom4([4]byte(bytes[12:]))}
	case sixToFour.Contains(address):
		return []netip.Addr{address, netip.AddrFrom4([4]byte(bytes[2:6]))}
	default:
		return []netip.Addr{address}
	}
}

// checkOpening refuses a rule that would not open what it seems to.
func checkOpening(r Rule) error {
	if r.name != "" {
		return errors.New("only an address or a range can be opened, since a name may come to mean any")
	}
	within := func(closed netip.Prefix) bool { return Rule{block: closed}.coversHost(r) }
	if slices.ContainsFunc(closedRanges, r.block.Overlaps) && !slices.ContainsFunc(closedRanges, within) {
		return fmt.Errorf("%s is wider than a closed range, and so opens nothing: name each, such as 10.0.0.0/8", r.block)
	}
	return nil
}

// closing returns the closed range that holds the target, or "". Only a rule that is no wider than that range opens it, so
// opening a private network opens neither the host nor a metadata service in it.
func closing(open Rules, t Target) string {
	for _, address := range Spellings(t.Address) {
		i := slices.IndexFunc(closedRanges, func(block netip.Prefix) bool { return block.Contains(address) })
		var closed netip.Prefix
		switch {
		case t.OwnAddress:
			closed = netip.PrefixFrom(address, address.BitLen())
		case i >= 0:
			closed = closedRanges[i]
		default:
			continue
		}
		if !slices.ContainsFunc(open, func(r Rule) bool {
			return r.block.Contains(address) && r.block.Bits() >= closed.Bits() && (t.Port == anyPort || r.hasPort(t.Port))
		}) {
			return closed.String()
		}
	}
	return ""
}
