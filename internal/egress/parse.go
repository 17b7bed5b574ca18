package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of a policy. docs/network.md lists them.
const (
	maxRules       = 1024
	maxSecretRules = 64
	maxBindings    = 16
	maxTextBytes   = 1024
	maxValueBytes  = 8192
)

var (
	envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

	// reservedHeaders frame or route a request.
	reservedHeaders = []string{
		"Connection", "Content-Length", "Host", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Accept-Encoding",
	}
)

// IsVariable reports whether a placeholder may be given in a variable of that name.
func IsVariable(name string) bool { return envName.MatchString(name) }

// parser keeps the first fault, with its field.
type parser struct{ err error }

func (p *parser) check(field string, err error) {
	if p.err == nil && err != nil {
		p.err = errs.Field(field, "%w", err)
	}
}

func (p *parser) require(field string, holds bool, format string, args ...any) {
	if !holds {
		p.check(field, fmt.Errorf(format, args...))
	}
}

func each[Item, Parsed any](p *parser, field string, items []Item, most int, parse func(string, Item) Parsed) (parsed []Parsed) {
	p.require(field, len(items) <= most, "has %d entries, and the limit is %d", len(items), most)
	for i := 0; i < len(items) && p.err == nil; i++ {
		parsed = append(parsed, parse(fmt.Sprintf("%s[%d]", field, i), items[i]))
	}
	return parsed
}

// ParsePolicy checks the policy in that field of a request, and gives every name its one spelling. It is nil for nil.
func ParsePolicy(given *apiv1.NetworkPolicy, field string) (*Policy, error) {
	if given == nil {
		return nil, nil
	}
	p := &parser{}
	policy := &Policy{
		Lists: Lists{
			Default: cmp.Or(Action(given.Egress.DefaultAction), Deny),
			Allow:   each(p, field+".egress.allow", given.Egress.Allow, maxRules, p.destination),
			Deny:    each(p, field+".egress.deny", given.Egress.Deny, maxRules, p.destination),

			AllowWins: given.Egress.AllowWins,
		},
		Profiles:     each(p, field+".egress.profiles", given.Egress.Profiles, maxSecretRules, func(_, name string) string { return name }),
		Interception: Interception(strings.TrimPrefix(given.TLSInterception, "off")),
		Exemptions:   each(p, field+".tls_interception_exemptions", given.Exemptions, maxRules, p.destination),
		SecretRules:  each(p, field+".network_credential_rules", given.CredentialRules, maxSecretRules, p.secretRule),
		Limits:       Limits(given.Limits),
	}
	p.require(field+".version", given.Version == "" || given.Version == "v1", "must be v1")
	p.require(field+".egress.default_action", slices.Contains([]Action{Deny, Allow, Learn}, policy.Default), "must be deny, allow or learn")
	p.require(field+".tls_interception", slices.Contains([]string{"", "off", "on", "all"}, given.TLSInterception), "must be off, on or all")
	env := policy.Env()
	for i, rule := range policy.SecretRules {
		for k, swap := range rule.Swaps {
			p.require(fmt.Sprintf("%s.network_credential_rules[%d].placeholder_bindings[%d].env", field, i, k),
				swap.Env == "" || env[swap.Env] == Placeholder(swap.Secret), "%s is also given to another secret", swap.Env)
		}
		policy.Interception = cmp.Or(policy.Interception, ForSecrets)
		p.require(field+".tls_interception", given.TLSInterception != "off", "cannot be off, since credential rules need it")
		p.require(fmt.Sprintf("%s.network_credential_rules[%d].destination", field, i),
			policy.Exemptions.forNames(rule.Port, rule.Host) == "", "%s is exempt from interception, so it could get no secret", rule.Host)
	}
	for _, limit := range policy.Limits.each() {
		p.require(field+".limits."+limit.name, *limit.value == 0 || *limit.value >= limit.least, "must be at least %d", limit.least)
	}
	return policy, p.err
}

func (p *parser) destination(field string, d apiv1.Destination) Rule {
	var given []string
	var key, text string
	for k, value := range map[string]string{"domain": d.Domain, "wildcard_domain": d.WildcardDomain, "ip": d.IP, "cidr": d.CIDR} {
		if value != "" {
			given, key, text = append(given, k), k, value
		}
	}
	p.require(field, len(given) == 1, "must have exactly one of domain, wildcard_domain, ip and cidr")
	rule, err := ParseRule(text)
	p.check(field+"."+key, err)
	p.require(field+"."+key, len(rule.ports) == 0, `takes no port: write %q, and "ports": [%d]`, rule.host(), append(rule.ports, 0)[0])
	p.require(field+"."+key, rule.key() == key || key == "cidr" && rule.key() == "ip", "%s belongs under the key %s", rule, rule.key())
	p.require(field+".ports", d.Ports == nil || len(d.Ports) > 0, "is empty: leave it out to mean all ports")
	rule, err = rule.onPorts(d.Ports)
	p.check(field+".ports", err)
	return rule
}

func (p *parser) secretRule(field string, given apiv1.CredentialRule) SecretRule {
	key, kind, form := "exact_host", "domain", "must be one name, with no wildcard or port"
	if given.Destination.WildcardHost != "" {
		key, kind, form = "wildcard_host", "wildcard_domain", "must be such as *.example.com, with no port"
		p.require(field+".destination", given.Destination.ExactHost == "", "has both exact_host and wildcard_host")
	}
	host, err := ParseRule(cmp.Or(given.Destination.WildcardHost, given.Destination.ExactHost))
	if err == nil && (host.key() != kind || len(host.ports) > 0) {
		err = errors.New(form)
	}
	p.check(field+".destination."+key, err)
	port := cmp.Or(given.Destination.Port, 443)
	_, err = Rule{}.onPorts([]int{port})
	p.check(field+".destination.port", err)
	p.require(field+".rule_id", len(given.RuleID) <= maxTextBytes, "is longer than %d bytes", maxTextBytes)
	p.require(field, len(given.Headers)+len(given.Placeholders) > 0, "needs credential_header_bindings or placeholder_bindings")
	p.require(field+".supported_http_methods", given.Methods == nil || len(given.Methods) > 0, "is empty: leave it out to mean all methods")
	return SecretRule{
		ID: given.RuleID, Host: host.name, Port: uint16(port),
		PathPrefix: p.pathPrefix(field+".destination.path_prefix", given.Destination.PathPrefix),
		Methods:    each(p, field+".supported_http_methods", given.Methods, maxBindings, p.method),
		Headers:    each(p, field+".credential_header_bindings", given.Headers, maxBindings, p.header),
		Swaps:      each(p, field+".placeholder_bindings", given.Placeholders, maxBindings, p.swap),
	}
}

// pathPrefix returns it as a client would send it.
func (p *parser) pathPrefix(field, text string) string {
	parsed, err := url.Parse("//host" + text)
	valid := err == nil && (text == "" || text[0] == '/') && !strings.ContainsAny(text, "?#*") &&
		len(parsed.EscapedPath()) <= maxTextBytes && !climbs(parsed.EscapedPath())
	if p.require(field, valid, "must be a path such as /v1/chat, with no query, wildcard or .."); !valid {
		return ""
	}
	return strings.TrimRight(parsed.EscapedPath(), "/")
}

func (p *parser) method(field, text string) string {
	p.require(field, httpguts.ValidHeaderFieldName(text) && len(text) <= maxTextBytes, "%.64q is not a method such as GET", text)
	return strings.ToUpper(text)
}

func (p *parser) headerName(field, text string) string {
	name := http.CanonicalHeaderKey(text)
	p.require(field, httpguts.ValidHeaderFieldName(text) && len(text) <= maxTextBytes, "%.64q is not a header's name", text)
	p.require(field, !slices.Contains(reservedHeaders, name) && !strings.HasPrefix(name, "X-Space-"), "%s cannot carry a secret", name)
	return name
}

func (p *parser) header(field string, given apiv1.HeaderBinding) Header {
	hasSecret := given.Secret != "" || given.SecretID != ""
	p.require(field+".secret", hasSecret || given.Value != "", "is required, or else credential_reference_id or value")
	p.require(field+".value", !hasSecret || given.Value == "", "cannot be given with a secret")
	p.require(field+".value", httpguts.ValidHeaderFieldValue(given.Value) && len(given.Value) <= maxValueBytes, "must be one line of up to %d bytes", maxValueBytes)
	p.require(field+".prefix", httpguts.ValidHeaderFieldValue(given.Prefix) && len(given.Prefix) <= maxTextBytes, "must be one short line")
	p.require(field+".suffix", httpguts.ValidHeaderFieldValue(given.Suffix) && len(given.Suffix) <= maxTextBytes, "must be one short line")
	return Header{
		Name: p.headerName(field+".header_name", given.HeaderName), Secret: given.Secret, SecretID: given.SecretID,
		Prefix: given.Prefix, Suffix: given.Suffix, Value: given.Value,
	}
}

func (p *parser) swap(field string, given apiv1.PlaceholderBinding) Swap {
	swap := Swap{Secret: given.Secret, Env: given.Env}
	p.require(field+".secret", given.Secret != "", "is required")
	p.require(field+".env", given.Env == "" || IsVariable(given.Env), "%.64q is not a variable's name", given.Env)
	if given.HeaderName != "" {
		swap.Header = p.headerName(field+".header_name", given.HeaderName)
	}
	return swap
}
