package egress

import (
	"fmt"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Ceiling is the most that a token's policies may allow. Unlike the operator's, it never narrows a policy: one is within it,
// or is refused. The JSON is a stored format.
type Ceiling struct {
	Allow Rules `json:"allow,omitempty"`
	// Profiles go by name, since the operator may change what they hold.
	Profiles []string `json:"profiles,omitempty"`
}

// ParseCeiling checks the one in that field of a request. It is nil for nil.
func ParseCeiling(given *apiv1.EgressCeiling, field string) (*Ceiling, error) {
	if given == nil {
		return nil, nil
	}
	p := &parser{}
	return &Ceiling{
		Allow: each(p, field+".allow", given.Allow, maxRules, p.destination),
		Profiles: each(p, field+".profiles", given.Profiles, maxSecretRules, func(at, name string) string {
			p.require(at, len(name) <= maxTextBytes, "is longer than %d bytes", maxTextBytes)
			return name
		}),
	}, p.err
}

// Present gives the ceiling as the API has it.
func (c *Ceiling) Present() *apiv1.EgressCeiling {
	if c == nil {
		return nil
	}
	return &apiv1.EgressCeiling{Allow: c.Allow.Present(), Profiles: c.Profiles}
}

// Policy is the widest that is within the ceiling.
func (c *Ceiling) Policy() Policy { return Policy{Lists: Lists{Allow: c.Allow}, Profiles: c.Profiles} }

// Excess returns the first key of a policy's egress that goes beyond the ceiling, and its value, or "". A nil ceiling is none.
func (c *Ceiling) Excess(p Policy) (key, value string) {
	if c == nil {
		return "", ""
	} else if p.Default == Allow || p.Default == Learn {
		return "default_action", string(p.Default)
	}
	for i, rule := range p.Allow {
		if !slices.ContainsFunc(c.Allow, func(r Rule) bool { return r.covers(rule) }) {
			return fmt.Sprintf("allow[%d]", i), rule.String()
		}
	}
	for i, name := range p.Profiles {
		if !slices.Contains(c.Profiles, name) {
			return fmt.Sprintf("profiles[%d]", i), name
		}
	}
	return "", ""
}
