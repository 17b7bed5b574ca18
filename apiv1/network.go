package apiv1

import "time"

// NetworkPolicy says where a sandbox may connect. Without one, that is nowhere. Unknown keys are refused.
type NetworkPolicy struct {
	Version string `json:"version,omitempty" doc:"v1."`
	Egress  Egress `json:"egress"`

	TLSInterception string           `json:"tls_interception,omitempty" doc:"on, which credential rules imply, ends TLS for their hosts; all does for every host; or off."`
	Exemptions      []Destination    `json:"tls_interception_exemptions,omitempty" doc:"Never intercepted. This allows nothing."`
	CredentialRules []CredentialRule `json:"network_credential_rules,omitempty" doc:"They allow nothing: egress must allow their hosts."`

	Limits NetworkLimits `json:"limits,omitzero" doc:"At most the operator's."`
}

// Egress is what is allowed. Deny beats allow, and both beat the default.
type Egress struct {
	DefaultAction EgressAction  `json:"default_action" required:"false"`
	Allow         []Destination `json:"allow" required:"false" nullable:"true"`
	Deny          []Destination `json:"deny" required:"false" nullable:"true"`
	Profiles      []string      `json:"profiles,omitempty" doc:"Names of the operator's allow lists."`
	AllowWins     bool          `json:"allow_wins,omitempty" doc:"Allow beats deny."`
}

// EgressAction is what happens to a destination that is in neither list.
type EgressAction string

// The default actions.
const (
	EgressDeny  EgressAction = "deny"
	EgressAllow EgressAction = "allow"
	EgressLearn EgressAction = "learn" // allow, and report what the allow list lacks
)

// Values lists the actions.
func (EgressAction) Values() []EgressAction {
	return []EgressAction{EgressDeny, EgressAllow, EgressLearn}
}

// Destination has one of its first four fields.
type Destination struct {
	Domain         string `json:"domain,omitempty"`
	WildcardDomain string `json:"wildcard_domain,omitempty" doc:"*.example.com is every name below example.com, and not that itself."`
	IP             string `json:"ip,omitempty"`
	CIDR           string `json:"cidr,omitempty"`
	Ports          []int  `json:"ports,omitempty" doc:"The default is all."`
}

// CredentialRule has the gateway put secrets into HTTPS requests.
type CredentialRule struct {
	RuleID       string                `json:"rule_id,omitempty"`
	Destination  CredentialDestination `json:"destination"`
	Methods      []string              `json:"supported_http_methods,omitempty" doc:"The default is all."`
	Headers      []HeaderBinding       `json:"credential_header_bindings,omitempty"`
	Placeholders []PlaceholderBinding  `json:"placeholder_bindings,omitempty"`
}

// CredentialDestination is where a CredentialRule holds.
type CredentialDestination struct {
	ExactHost    string `json:"exact_host,omitempty"`
	WildcardHost string `json:"wildcard_host,omitempty" doc:"In its place. Only the rules of the narrowest host that matches apply."`
	Port         int    `json:"port,omitempty" doc:"The default is 443."`
	PathPrefix   string `json:"path_prefix,omitempty" doc:"Whole segments: /a covers /a/b, and not /ab."`
}

// HeaderBinding sets a header to a secret.
type HeaderBinding struct {
	HeaderName string `json:"header_name"`
	Secret     string `json:"secret,omitempty" doc:"Its name."`
	SecretID   string `json:"credential_reference_id,omitempty" doc:"Its ID, in place of its name."`
	Prefix     string `json:"prefix,omitempty" doc:"Goes before the value, as Bearer and a space do."`
	Suffix     string `json:"suffix,omitempty"`
	Value      string `json:"value,omitempty" doc:"Plain text in place of a secret. It is stored and shown as it is, and not masked."`
}

// PlaceholderBinding swaps a secret's placeholder for its value in a request's headers, also within Basic credentials.
type PlaceholderBinding struct {
	Secret     string `json:"secret"`
	Env        string `json:"env,omitempty" doc:"A variable in which commands get the placeholder."`
	HeaderName string `json:"header_name,omitempty" doc:"Swaps it only in this header."`
}

// NetworkLimits bound one sandbox. 0 is the operator's value.
type NetworkLimits struct {
	Connections    int `json:"connections,omitempty" doc:"TCP connections and UDP flows at once."`
	PendingDials   int `json:"pending_dials,omitempty"`
	DNSPerSecond   int `json:"dns_per_second,omitempty"`
	BytesPerSecond int `json:"bytes_per_second,omitempty" doc:"In each direction."`
}

// NetworkPolicyUpdate replaces a sandbox's policy.
type NetworkPolicyUpdate struct {
	Mode   string         `json:"mode" doc:"set, with a policy, or inherit_template_default, which is no network."`
	Policy *NetworkPolicy `json:"policy,omitempty"`
}

// EgressDecision is what the gateway did about one destination.
type EgressDecision struct {
	Outcome     string `json:"outcome" doc:"allowed, denied, learned, or failed: allowed, but not reached."`
	Protocol    string `json:"protocol" doc:"dns, tcp, udp or icmp."`
	Destination string `json:"destination" doc:"The name, or else the address, with any port."`
	Name        string `json:"name,omitempty"`
	Address     string `json:"address,omitempty"`
	Port        int    `json:"port,omitempty"`
	Reason      string `json:"reason,omitempty" doc:"not_allowed, deny_rule, closed_range, ceiling, name_mismatch, name_missing, limit or unsupported."`
	Rule        string `json:"rule,omitempty" doc:"The rule, range or limit that decided."`
	Secret      string `json:"secret,omitempty" doc:"The name of a secret that was sent."`
	Message     string `json:"message"`
	Allow       string `json:"allow,omitempty" doc:"What the allow list would need, if that would help."`
}

// NetworkEvent is a decision, and how often it was made.
type NetworkEvent struct {
	EgressDecision

	Seq     uint64    `json:"seq" doc:"A repeat moves the event to the end, with a new number."`
	Count   uint64    `json:"count"`
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
}

// EgressReport is what the gateway refused a sandbox while a command ran.
type EgressReport struct {
	EgressDenied  []EgressDecision `json:"egress_denied,omitempty" doc:"The latest 32."`
	EgressLearned []string         `json:"egress_learned,omitempty" doc:"With the default action learn: what the allow list lacked."`
}

// NetworkStats are the gateway's own figures. Its totals start again with the server.
type NetworkStats struct {
	NetGatewayReachable  bool   `json:"net_gateway_reachable"`
	NetworkTxBytes       uint64 `json:"network_tx_bytes" doc:"Of the frames that the guest sent."`
	NetworkRxBytes       uint64 `json:"network_rx_bytes"`
	BytesForwarded       uint64 `json:"bytes_forwarded" doc:"To and from the outside, without headers."`
	TCPActiveConnections uint64 `json:"tcp_active_connections"`
	TCPTotalConnections  uint64 `json:"tcp_total_connections"`
	TCPDeniedConnections uint64 `json:"tcp_denied_connections"`
	TCPPendingDials      uint64 `json:"tcp_pending_dials"`
	UDPActiveMappings    uint64 `json:"udp_active_mappings"`
	DNSQueries           uint64 `json:"dns_queries"`
	DNSDeniedQueries     uint64 `json:"dns_denied_queries"`
	NetworkLimitHits     uint64 `json:"network_limit_hits" doc:"Connections and look-ups that a limit refused."`
}

// Secret describes one. Nothing returns its value.
type Secret struct {
	ID          string    `json:"id"`
	Name        string    `json:"name"`
	Placeholder string    `json:"placeholder"`
	CreatedAt   time.Time `json:"created_at"`
	UpdatedAt   time.Time `json:"updated_at"`
}

// SetSecretRequest stores a value.
type SetSecretRequest struct {
	Value string `json:"value" doc:"4 to 8192 bytes, on one line."`
}
