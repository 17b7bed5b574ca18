package egress

import (
	"cmp"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// key is the one that has the rule's host in a Destination.
func (r Rule) key() string {
	switch {
	case strings.HasPrefix(r.name, wildcard):
		return "wildcard_domain"
	case r.name != "":
		return "domain"
	case r.block.IsSingleIP():
		return "ip"
	default:
		return "cidr"
	}
}

// Present gives the rule as the API has it.
func (r Rule) Present() (d apiv1.Destination) {
	*map[string]*string{"domain": &d.Domain, "wildcard_domain": &d.WildcardDomain, "ip": &d.IP, "cidr": &d.CIDR}[r.key()] = r.host()
	for _, port := range r.ports {
		d.Ports = append(d.Ports, int(port))
	}
	return d
}

// Present gives the rules as the API has them.
func (rules Rules) Present() []apiv1.Destination {
	shown := make([]apiv1.Destination, len(rules))
	for i, rule := range rules {
		shown[i] = rule.Present()
	}
	return shown
}

// Present gives the policy as the API has it, which ParsePolicy takes back.
func (p Policy) Present() apiv1.NetworkPolicy {
	shown := apiv1.NetworkPolicy{
		Version: "v1",
		Egress: apiv1.Egress{
			DefaultAction: apiv1.EgressAction(cmp.Or(p.Default, Deny)), Allow: p.Allow.Present(), Deny: p.Deny.Present(), Profiles: p.Profiles,
			AllowWins: p.AllowWins,
		},
		TLSInterception: string(p.Interception), Exemptions: p.Exemptions.Present(), Limits: apiv1.NetworkLimits(p.Limits),
	}
	for _, r := range p.SecretRules {
		rule := apiv1.CredentialRule{
			RuleID: r.ID, Methods: r.Methods,
			Destination: apiv1.CredentialDestination{ExactHost: r.Host, Port: int(r.Port), PathPrefix: r.PathPrefix},
		}
		if strings.HasPrefix(r.Host, wildcard) {
			rule.Destination.ExactHost, rule.Destination.WildcardHost = "", r.Host
		}
		for _, h := range r.Headers {
			rule.Headers = append(rule.Headers, apiv1.HeaderBinding{
				HeaderName: h.Name, Secret: h.Secret, SecretID: h.SecretID, Prefix: h.Prefix, Suffix: h.Suffix, Value: h.Value,
			})
		}
		for _, s := range r.Swaps {
			rule.Placeholders = append(rule.Placeholders, apiv1.PlaceholderBinding{Secret: s.Secret, Env: s.Env, HeaderName: s.Header})
		}
		shown.CredentialRules = append(shown.CredentialRules, rule)
	}
	return shown
}

// Present gives the decision as the API has it.
func (d Decision) Present() apiv1.EgressDecision {
	address, _ := d.Address.MarshalText() // never fails, and is empty for none
	return apiv1.EgressDecision{
		Outcome: string(d.Outcome), Protocol: string(d.Protocol), Destination: d.Destination(),
		Name: d.Name, Address: string(address), Port: int(d.Port),
		Reason: string(d.Reason), Rule: d.Rule, Secret: d.Secret, Message: d.Message(), Allow: d.Remedy(),
	}
}
