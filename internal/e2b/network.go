package e2b

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// everywhere stands for IPv6 and for names too.
	everywhere    = "0.0.0.0/0"
	secretOpening = "${e2b.secrets."
)

var placeholder = regexp.MustCompile(`\$\{e2b\.[^}]*\}`)

type egressSettings struct {
	AllowOut    []string                 `json:"allowOut,omitempty"`
	DenyOut     []string                 `json:"denyOut,omitempty"`
	Rules       map[string][]networkRule `json:"rules,omitempty"`
	EgressProxy any                      `json:"egressProxy,omitempty"`
	DNSServers  []string                 `json:"dnsServers,omitempty"`
}

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

type networkSettings struct {
	egressSettings
	AllowPublicTraffic   *bool    `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"`
	MaskRequestHost      string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []uint16 `json:"httpsPorts,omitempty"`
}

func (n networkSettings) addIngress(request *control.SandboxRequest) error {
	if isFalse(n.ExposeLocalhostPorts) {
		return errs.Field("network.exposeLocalhostPorts", "hutch reaches every port by the guest's loopback: set allowPublicTraffic to false")
	}
	request.Ingress = store.Ingress{Public: !isFalse(n.AllowPublicTraffic), TLSPorts: n.HTTPSPorts, Host: n.MaskRequestHost}
	return nil
}

// defaultPolicy is E2B's, the open internet, or as much of it as the caller's token may have.
func defaultPolicy(c *call) (*egress.Policy, error) { return policyFor(c, egressSettings{}, nil) }

func policyFor(c *call, asked egressSettings, internet *bool) (*egress.Policy, error) {
	policy, err := asked.policy(internet)
	if err != nil {
		return nil, err
	}
	for _, rule := range policy.SecretRules {
		for i := range rule.Headers {
			rule.Headers[i].Secret = secretNamed(c, rule.Headers[i].Secret)
		}
	}
	if policy.Default != egress.Allow || len(policy.Deny) > 0 {
		return policy, nil
	}
	_, token, err := c.Control.Identity(c.ctx)
	if token != nil && token.Grant.Egress != nil {
		widest := token.Grant.Egress.Policy()
		policy.Default, policy.Allow, policy.Profiles = egress.Deny, slices.Concat(policy.Allow, widest.Allow), widest.Profiles
	}
	return policy, err
}

func (s egressSettings) policy(internet *bool) (*egress.Policy, error) {
	switch {
	case s.EgressProxy != nil:
		return nil, errs.Field("network.egressProxy", "hutch does not support one for each sandbox: the operator can set one for all")
	case len(s.DNSServers) > 0:
		return nil, errs.Field("network.dnsServers", "hutch does not support them: its gateway answers every look-up")
	}
	allow, allowErr := destinations("network.allowOut", s.AllowOut)
	deny, denyErr := destinations("network.denyOut", slices.DeleteFunc(slices.Clone(s.DenyOut), func(text string) bool { return text == everywhere }))
	rules, rulesErr := credentialRules(s.Rules)
	if err := cmp.Or(allowErr, denyErr, rulesErr); err != nil {
		return nil, err
	}
	native := apiv1.NetworkPolicy{Egress: apiv1.Egress{DefaultAction: apiv1.EgressAllow, Allow: allow, Deny: deny, AllowWins: true}, CredentialRules: rules}
	if (isFalse(internet) || slices.Contains(s.DenyOut, everywhere)) && !slices.Contains(s.AllowOut, everywhere) {
		native.Egress.DefaultAction = apiv1.EgressDeny
	}
	return egress.ParsePolicy(&native, "network")
}

func destinations(field string, texts []string) (parsed []apiv1.Destination, err error) {
	for i, text := range texts {
		rule, err := egress.ParseRule(text)
		if err != nil {
			return nil, errs.Field(fmt.Sprintf("%s[%d]", field, i), "%v", err)
		}
		parsed = append(parsed, rule.Present())
	}
	return parsed, nil
}

func credentialRules(byHost map[string][]networkRule) (rules []apiv1.CredentialRule, err error) {
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		headers := map[string]string{}
		for _, rule := range byHost[host] {
			maps.Copy(headers, rule.Transform.Headers)
		}
		rule := apiv1.CredentialRule{Destination: apiv1.CredentialDestination{ExactHost: host}}
		if strings.HasPrefix(host, "*") {
			rule.Destination = apiv1.CredentialDestination{WildcardHost: host}
		}
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			binding, err := headerBinding(name, headers[name])
			if err != nil {
				return nil, err
			}
			rule.Headers = append(rule.Headers, binding)
		}
		if len(headers) > 0 {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// headerBinding never repeats the value, which may be a credential.
func headerBinding(name, value string) (apiv1.HeaderBinding, error) {
	found := placeholder.FindAllString(value, 2)
	if len(found) == 0 {
		return apiv1.HeaderBinding{HeaderName: name, Value: value}, nil
	}
	secret, isSecret := strings.CutPrefix(strings.TrimSuffix(found[0], "}"), secretOpening)
	if len(found) > 1 || !isSecret {
		return apiv1.HeaderBinding{}, errs.Field("network.rules", "in the header %.64q, hutch supports one placeholder, and only a secret's", name)
	}
	prefix, suffix, _ := strings.Cut(value, found[0])
	return apiv1.HeaderBinding{HeaderName: name, Secret: secret, Prefix: prefix, Suffix: suffix}, nil
}

func putNetwork(c *call) error {
	var asked struct {
		egressSettings
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	policy, err := policyFor(c, asked.egressSettings, asked.AllowInternetAccess)
	if err != nil {
		return err
	}
	return c.done(c.update(control.UpdateRequest{Network: &store.NetworkChange{Policy: policy}}))
}

func isOpen(p egress.Policy) bool { return p.Default == egress.Allow || p.Default == egress.Learn }

func presentNetwork(s store.Settings) networkSettings {
	shown := networkSettings{AllowPublicTraffic: &s.Ingress.Public, MaskRequestHost: s.Ingress.Host, HTTPSPorts: s.Ingress.TLSPorts}
	policy := s.Policy()
	for _, rule := range policy.Allow {
		shown.AllowOut = append(shown.AllowOut, rule.String())
	}
	for _, rule := range policy.Deny {
		shown.DenyOut = append(shown.DenyOut, rule.String())
	}
	if !isOpen(policy) {
		shown.DenyOut = append(shown.DenyOut, everywhere)
	}
	shown.Rules = map[string][]networkRule{}
	for _, rule := range policy.SecretRules {
		var transform networkRule
		transform.Transform.Headers = map[string]string{}
		for _, h := range rule.Headers {
			transform.Transform.Headers[h.Name] = h.Prefix + cmp.Or(h.Value, placeholderOf(h.Secret)) + h.Suffix
		}
		shown.Rules[rule.Host] = append(shown.Rules[rule.Host], transform)
	}
	return shown
}

func placeholderOf(secret string) string { return secretOpening + secret + "}" }
