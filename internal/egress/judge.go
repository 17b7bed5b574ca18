package egress

import (
	"cmp"
	"net/netip"
	"slices"
)

// Claim is what a connection has said of its destination's name.
type Claim int

// The claims.
const (
	// Pending has said nothing yet. It is denied only if nothing that it could say would help.
	Pending Claim = iota
	// Named has given a TLS server name or an HTTP Host.
	Named
	// Nameless is TLS or HTTP with no name.
	Nameless
	// Opaque is any other protocol, which has no place for one.
	Opaque
)

// Target is where a guest is connecting.
type Target struct {
	Protocol Protocol
	// Address is not valid if only a proxy knows it.
	Address    netip.Addr
	Port       uint16
	OwnAddress bool
	// Resolved are the names for which the gateway gave the guest this address, the latest first.
	Resolved []string
	Claim    Claim
	Name     string
}

// Naming returns the target once it has spoken TLS or HTTP, with that name or "".
func (t Target) Naming(name string) Target {
	if t.Claim, t.Name = Named, name; name == "" {
		t.Claim = Nameless
	}
	return t
}

// Claiming returns the target with a claim that has no name.
func (t Target) Claiming(claim Claim) Target {
	t.Claim, t.Name = claim, ""
	return t
}

// Decision describes the target, as yet with no outcome.
func (t Target) Decision() Decision {
	d := Decision{Protocol: t.Protocol, Name: t.Name, Address: t.Address, Port: t.Port}
	if d.Name == "" && len(t.Resolved) > 0 {
		d.Name = t.Resolved[0]
	}
	return d
}

// onWebPort is true where one address serves many names, so that the address alone proves nothing.
func (t Target) onWebPort() bool { return t.Port == 80 || t.Port == 443 }

// Judge applies one sandbox's policy within the operator's.
type Judge struct {
	Policy Policy
	Limits Limits

	own, ceiling Lists
	open         Rules
}

// Lookup decides whether a clean name may be resolved.
func (j *Judge) Lookup(name string) Decision {
	return j.withinCeiling(func(l Lists) Decision { return l.lookup(name) })
}

// Closed returns the closed range that holds the target, or "". With port 0, that is the range closed on every port.
func (j *Judge) Closed(t Target) string { return closing(j.open, t) }

// Connection decides about a TCP connection or a UDP flow.
func (j *Judge) Connection(t Target) Decision {
	t.Address = Spellings(t.Address)[0]
	if closed := j.Closed(t); closed != "" {
		return t.Decision().Deny(ClosedRange, closed)
	} else if t.Port == anyPort {
		return t.Decision().Deny(Unsupported, "port 0")
	}
	d := j.withinCeiling(func(l Lists) Decision { return l.connection(t) })
	if d.Outcome != Denied && t.Protocol == UDP && t.Port == 443 && (j.deniesNames() || j.Policy.Intercepts()) {
		return d.Deny(Unsupported, "QUIC under a policy that has to see names")
	}
	return d
}

// MindsNames reports whether the decision about a target may depend on the names that it goes on to give.
func (j *Judge) MindsNames(t Target) bool {
	return j.deniesNames() || j.Connection(t.Claiming(Nameless)).Outcome != Allowed
}

func (j *Judge) deniesNames() bool {
	isName := func(r Rule) bool { return r.name != "" }
	return slices.ContainsFunc(j.own.Deny, isName) || slices.ContainsFunc(j.ceiling.Deny, isName)
}

// withinCeiling blames the ceiling first, since changing the policy would then be of no use.
func (j *Judge) withinCeiling(decide func(Lists) Decision) Decision {
	d := decide(j.ceiling)
	switch {
	case d.Outcome != Denied:
		return decide(j.own)
	case d.Reason == NotAllowed, d.Reason == DenyRule, decide(j.own).Outcome != Denied:
		return d.Deny(OverCeiling, d.Rule)
	default:
		return d
	}
}

// lookup counts an allow rule only if the deny list leaves it a port.
func (l Lists) lookup(name string) Decision {
	d := Decision{Protocol: DNS, Name: name}
	if l.AllowWins && l.Allow.HaveName(name) {
		l.Deny = nil
	}
	denying := l.Deny.forNames(anyPort, name)
	if denying != "" {
		return d.Deny(DenyRule, denying)
	}
	isLeft := func(port uint16) bool {
		denying = l.Deny.forNames(port, name)
		return denying == ""
	}
	rule := l.Allow.first(func(r Rule) bool {
		return r.hasName(name) && (len(r.ports) == 0 || slices.ContainsFunc(r.ports, isLeft))
	})
	if d = l.conclude(d, rule, NotAllowed); d.Outcome == Denied && denying != "" {
		return d.Deny(DenyRule, denying)
	}
	return d
}

func (l Lists) connection(t Target) Decision {
	if l.AllowWins {
		if d := (Lists{Allow: l.Allow}).connection(t); d.Outcome == Allowed {
			return d
		}
	}
	d := t.Decision()
	if rule := l.denying(t); rule != "" {
		return d.Deny(DenyRule, rule)
	} else if rule := l.Allow.forAddress(t.Address, t.Port); rule != "" {
		return l.conclude(d, rule, "")
	}
	names := t.Resolved
	switch {
	case t.Claim == Named && !slices.Contains(t.Resolved, t.Name):
		return l.conclude(d, "", NameMismatch)
	case t.Claim == Named:
		names = []string{t.Name}
	case len(names) > 0 && (t.Claim == Nameless || t.Claim == Opaque && t.onWebPort()):
		return l.conclude(d, "", NameMissing)
	}
	for _, name := range names {
		if rule := l.Allow.forNames(t.Port, name); rule != "" && l.Deny.forNames(t.Port, name) == "" {
			d.Name = name
			return l.conclude(d, rule, "")
		}
	}
	return l.conclude(d, "", NotAllowed)
}

// denying holds a connection to every name of its address, unless it has shown which one it means, or may yet.
func (l Lists) denying(t Target) (rule string) {
	for _, address := range Spellings(t.Address) {
		rule = cmp.Or(rule, l.Deny.forAddress(address, t.Port))
	}
	rule = cmp.Or(rule, l.Deny.forNames(t.Port, t.Name))
	for _, name := range t.Resolved {
		meant := t.Claim == Pending || t.Claim == Named && t.Name == name
		if meant && l.Deny.forNames(t.Port, name) == "" {
			return rule
		}
	}
	return cmp.Or(rule, l.Deny.forNames(t.Port, t.Resolved...))
}

// conclude takes the rule that allows, or else the reason why there is none.
func (l Lists) conclude(d Decision, rule string, lack Reason) Decision {
	switch {
	case rule != "" || l.Default == Allow:
		d.Outcome, d.Rule = Allowed, rule
	case l.Default == Learn:
		d.Outcome, d.Reason = Learned, lack
	default:
		d.Outcome, d.Reason = Denied, lack
	}
	return d
}
