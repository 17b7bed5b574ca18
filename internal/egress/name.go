package egress

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/net/idna"
)

const maxNameBytes = 253

var (
	// Real names have underscores, and hyphens anywhere.
	international = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

	cleanForm = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// Some resolvers and proxies take 2130706433, 0x7f.1 and 0177.0.0.1 for addresses.
	numericEnd = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// ParseName gives the one spelling of a name that a person wrote: lower case, in Punycode, with no dot at the end.
func ParseName(text string) (string, error) {
	// What a guest can ask for can be named in a rule, and a stored rule does not depend on the version of Unicode.
	if name := CleanName(text); name != "" {
		return name, nil
	}
	ascii, err := international.ToASCII(text[:min(len(text), 8*maxNameBytes)])
	name := CleanName(ascii)
	if err != nil || name == "" || len(text) > 8*maxNameBytes {
		return "", fmt.Errorf("%.64q is neither a name such as example.com nor an address such as 203.0.113.7", text)
	}
	return name, nil
}

// CleanName is ParseName for a name in a guest's packet, which is ASCII. It is empty if that is no host's name.
func CleanName(text string) string {
	name := strings.Map(lowerASCII, strings.TrimSuffix(text, "."))
	if len(name) > maxNameBytes || !cleanForm.MatchString(name) || numericEnd.MatchString(name) {
		return ""
	}
	return name
}

// lowerASCII differs from unicode.ToLower, which turns the Kelvin sign into k.
func lowerASCII(r rune) rune {
	if r >= 'A' && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
