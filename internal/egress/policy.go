package egress

import (
	"cmp"
	"slices"
)

// Action is what happens to a destination that is in neither list. The zero value denies.
type Action string

// The actions.
const (
	Deny  Action = "deny"
	Allow Action = "allow"
	Learn Action = "learn"
)

// Lists are the rules of a sandbox, or the operator's ceiling.
type Lists struct {
	Default Action `json:"default,omitempty"`
	Allow   Rules  `json:"allow,omitempty"`
	Deny    Rules  `json:"deny,omitempty"`
	// AllowWins is for a destination that is in both.
	AllowWins bool `json:"allow_wins,omitempty"`
}

// Interception says for which hosts the gateway ends TLS.
type Interception string

// The kinds of interception. The zero value is none.
const (
	ForSecrets Interception = "on"
	ForAll     Interception = "all"
)

// Policy is a sandbox's. The zero value allows nothing. The JSON is a stored format.
type Policy struct {
	Lists
	Profiles     []string     `json:"profiles,omitempty"`
	Interception Interception `json:"interception,omitempty"`
	Exemptions   Rules        `json:"exemptions,omitempty"`
	SecretRules  []SecretRule `json:"secret_rules,omitempty"`
	Limits       Limits       `json:"limits,omitzero"`
}

// Limits bound one sandbox.
type Limits struct {
	Connections    int `json:"connections,omitempty" toml:"connections"`
	PendingDials   int `json:"pending_dials,omitempty" toml:"pending_dials"`
	DNSPerSecond   int `json:"dns_per_second,omitempty" toml:"dns_per_second"`
	BytesPerSecond int `json:"bytes_per_second,omitempty" toml:"bytes_per_second"` // 0 is no limit
}

// limit is one of Limits, and the least that it may be set to.
type limit struct {
	name  string
	value *int
	least int
}

func (l *Limits) each() []limit {
	return []limit{
		{"connections", &l.Connections, 1}, {"pending_dials", &l.PendingDials, 1}, {"dns_per_second", &l.DNSPerSecond, 1},
		{"bytes_per_second", &l.BytesPerSecond, 1024},
	}
}

// within takes the lower of each, of those that are set.
func (l Limits) within(bounds Limits) Limits {
	for i, bound := range bounds.each() {
		own := l.each()[i].value
		*own = min(cmp.Or(*own, *bound.value), cmp.Or(*bound.value, *own))
	}
	return l
}

// Intercepts reports whether the guest has to trust the gateway's authority.
func (p Policy) Intercepts() bool { return p.Interception == ForAll || len(p.SecretRules) > 0 }

// InterceptsTLS reports whether the gateway ends a TLS connection to the target.
func (p Policy) InterceptsTLS(t Target) bool {
	exempt := p.Exemptions.forAddress(t.Address, t.Port) != "" || p.Exemptions.forNames(t.Port, t.Name) != ""
	return t.Claim == Named && !exempt && (p.Interception == ForAll || len(p.RulesFor(t)) > 0)
}

// RulesFor returns the secret rules for the target's name and port: those of the name itself, or else of the narrowest
// wildcard. The name must be that of its address.
func (p Policy) RulesFor(t Target) (rules []SecretRule) {
	for _, rule := range p.SecretRules {
		switch applies := (Rule{name: rule.Host}).hasName(t.Name) && rule.Port == t.Port && slices.Contains(t.Resolved, t.Name); {
		case !applies:
		case len(rules) == 0, rule.Host == rules[0].Host:
			rules = append(rules, rule)
		case (Rule{name: rules[0].Host}).hasName(rule.Host):
			rules = []SecretRule{rule}
		}
	}
	return rules
}

// WithoutValues returns a copy for a record, without the headers' plain values, which may be credentials too. It is nil for nil.
func (p *Policy) WithoutValues() *Policy {
	if p == nil {
		return nil
	}
	shown := *p
	shown.SecretRules = slices.Clone(p.SecretRules)
	for i := range shown.SecretRules {
		headers := slices.Clone(shown.SecretRules[i].Headers)
		for k := range headers {
			headers[k].Value = ""
		}
		shown.SecretRules[i].Headers = headers
	}
	return &shown
}

// Env holds the placeholders that commands get.
func (p Policy) Env() map[string]string {
	env := map[string]string{}
	for _, rule := range p.SecretRules {
		for _, swap := range rule.Swaps {
			if swap.Env != "" {
				env[swap.Env] = Placeholder(swap.Secret)
			}
		}
	}
	return env
}

// Uses reports whether a rule names the secret.
func (p Policy) Uses(secret string) bool {
	return slices.ContainsFunc(p.SecretRules, func(r SecretRule) bool { return slices.Contains(r.Secrets(), secret) })
}
