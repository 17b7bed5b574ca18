package egress

import "net/netip"

// ParseTarget is for a host that the server itself is to connect to. A name's target has no address yet.
func ParseTarget(host string, port uint16) (Target, error) {
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return Target{Protocol: TCP, Address: address.Unmap(), Port: port, Claim: Nameless}, nil
	}
	name, err := ParseName(host)
	return Target{Protocol: TCP, Port: port, Resolved: []string{name}, Claim: Named, Name: name}, err
}

// JudgeWebhook returns the judge of a webhook whose token has that ceiling, or nil. What is open to sandboxes is not to webhooks.
func (o Operator) JudgeWebhook(ceiling *Ceiling) *Judge {
	policy := Policy{Lists: Lists{Default: Allow}}
	if ceiling != nil {
		policy = ceiling.Policy()
	}
	o.open = o.openToWebhooks
	return o.Judge(policy)
}

// PolicyAllows leaves aside the closed ranges and the operator's ceiling.
func (j *Judge) PolicyAllows(t Target) bool { return j.own.connection(t).Outcome != Denied }
