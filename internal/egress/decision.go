package egress

import (
	"cmp"
	"fmt"
	"net/netip"
)

// Protocol is what a guest spoke.
type Protocol string

// The protocols.
const (
	DNS  Protocol = "dns"
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	ICMP Protocol = "icmp"
)

// Outcome is what became of an attempt.
type Outcome string

// The outcomes.
const (
	Allowed Outcome = "allowed"
	Learned Outcome = "learned" // allowed, though the allow list lacks it
	Denied  Outcome = "denied"
	Failed  Outcome = "failed" // allowed, but not reached
)

// Reason says why an attempt was denied.
type Reason string

// The reasons.
const (
	NotAllowed   Reason = "not_allowed"
	DenyRule     Reason = "deny_rule"
	ClosedRange  Reason = "closed_range"
	OverCeiling  Reason = "ceiling"
	NameMismatch Reason = "name_mismatch"
	NameMissing  Reason = "name_missing"
	OverLimit    Reason = "limit"
	Unsupported  Reason = "unsupported"
)

// Decision is about one destination. The JSON is a stored format.
type Decision struct {
	Outcome  Outcome    `json:"outcome"`
	Protocol Protocol   `json:"protocol"`
	Name     string     `json:"name,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Reason   Reason     `json:"reason,omitempty"`
	// Rule is the rule, range or limit that decided, or what was unsupported or failed.
	Rule   string `json:"rule,omitempty"`
	Secret string `json:"secret,omitempty"`
}

// Deny returns the decision about the same destination, as a denial.
func (d Decision) Deny(reason Reason, rule string) Decision {
	d.Outcome, d.Reason, d.Rule = Denied, reason, rule
	return d
}

// Destination is the name, or else the address, with any port.
func (d Decision) Destination() string { return withPorts(cmp.Or(d.Name, d.Address.String()), d.Port) }

// Remedy is the allow rule that was lacking, or "" if none would have helped.
func (d Decision) Remedy() string {
	switch {
	case d.Reason == NotAllowed:
		return d.Destination()
	case (d.Reason == NameMismatch || d.Reason == NameMissing) && d.Address.IsValid():
		return withPorts(d.Address.String(), d.Port)
	default:
		return ""
	}
}

// Message is for the guest and for the caller alike.
func (d Decision) Message() string {
	why := map[Reason]string{
		NotAllowed:   "no rule allows it",
		DenyRule:     "the rule " + d.Rule + " denies it",
		ClosedRange:  d.Rule + " is the host's own, private or reserved, and only the operator can open it",
		OverCeiling:  "it is beyond the operator's ceiling",
		NameMismatch: fmt.Sprint("the gateway did not resolve that name to ", d.Address),
		NameMissing:  "it is allowed only by name, and the connection showed no TLS server name or HTTP Host",
		OverLimit:    "the sandbox is at its limit of " + d.Rule,
		Unsupported:  "the gateway does not carry " + d.Rule,
	}[d.Reason]
	switch {
	case d.Secret != "":
		why = "the secret " + d.Secret + " was sent"
	case d.Outcome == Failed:
		why = d.Rule
	case d.Outcome == Allowed && d.Rule == "":
		why = "the policy allows all"
	case d.Outcome == Allowed:
		why = "the rule " + d.Rule + " allows it"
	}
	return fmt.Sprintf("%s %s (%s): %s", d.Outcome, d.Destination(), d.Protocol, why)
}
