package egress

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// docs/network.md lists these.
var defaultLimits = Limits{Connections: 512, PendingDials: 128, DNSPerSecond: 200}

// Operator is the server's settings for all sandboxes. NewOperator makes one.
type Operator struct {
	profiles map[string]Rules
	ceiling  Lists
	open     Rules
	limits   Limits

	openToWebhooks Rules

	// Proxy carries all TCP but that to Direct. If it Resolves, it is given names, which the host then never looks up.
	Proxy    *url.URL
	Resolves bool
	Direct   Rules
	// CAFile has authorities that the gateway trusts beside the host's.
	CAFile string
}

// Settings are the table [network] of the configuration file. They keep rules as text, so that an error can name their key.
type Settings struct {
	Open     []string            `toml:"open"`
	CAFile   string              `toml:"ca_file"`
	Profiles map[string][]string `toml:"profiles"`
	Ceiling  struct {
		Allow *[]string `toml:"allow"`
		Deny  []string  `toml:"deny"`
	} `toml:"ceiling"`
	Proxy struct {
		URL      string   `toml:"url"`
		Resolves bool     `toml:"resolves"`
		Direct   []string `toml:"direct"`
	} `toml:"proxy"`
	Limits   Limits `toml:"limits"`
	Webhooks struct {
		Open []string `toml:"open"`
	} `toml:"webhooks"`
}

// DefaultSettings are those of an operator who has given none.
func DefaultSettings() Settings { return Settings{Limits: defaultLimits} }

// NewOperator checks the settings. Each line of its error starts with a key.
func NewOperator(s Settings) (Operator, error) {
	var failures error
	parse := func(key string, texts []string) (rules Rules) {
		for i, text := range texts {
			rule, err := ParseRule(text)
			if err == nil && (key == "open" || key == "webhooks.open") {
				err = checkOpening(rule)
			}
			if rules = append(rules, rule); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s[%d]: %w", key, i, err))
			}
		}
		return rules
	}
	o := Operator{
		profiles: map[string]Rules{}, ceiling: Lists{Default: Allow, Deny: parse("ceiling.deny", s.Ceiling.Deny)},
		open: parse("open", s.Open), openToWebhooks: parse("webhooks.open", s.Webhooks.Open), limits: s.Limits,
		Resolves: s.Proxy.Resolves, Direct: parse("proxy.direct", s.Proxy.Direct), CAFile: s.CAFile,
	}
	if s.Ceiling.Allow != nil {
		o.ceiling.Default, o.ceiling.Allow = Deny, parse("ceiling.allow", *s.Ceiling.Allow)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Profiles)) {
		o.profiles[name] = parse("profiles."+name, s.Profiles[name])
	}
	for i, limit := range o.limits.each() {
		if optional := *defaultLimits.each()[i].value == 0; *limit.value < limit.least && (!optional || *limit.value != 0) {
			failures = errors.Join(failures, fmt.Errorf("limits.%s: must be at least %d", limit.name, limit.least))
		}
	}
	var err error
	if s.Proxy.URL != "" || s.Proxy.Resolves {
		o.Proxy, err = parseProxy(s.Proxy.URL)
	}
	return o, errors.Join(failures, err)
}

// parseProxy never repeats the text, which may hold a password.
func parseProxy(text string) (*url.URL, error) {
	proxy, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) || !isHostAndPort(proxy) {
		return nil, errors.New("proxy.url: must be http://, https:// or socks5://, then any USER:PASSWORD@, then HOST:PORT")
	}
	return proxy, nil
}

func isHostAndPort(u *url.URL) bool {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && port > 0 && u.Hostname() != "" && strings.TrimPrefix(u.Path, "/")+u.RawQuery+u.Fragment == ""
}

// Judge returns the judge of a policy. A profile that the operator has since removed allows nothing.
func (o Operator) Judge(p Policy) *Judge {
	j := &Judge{Policy: p, Limits: p.Limits.within(o.limits), own: p.Lists, ceiling: o.ceiling, open: o.open}
	for _, name := range p.Profiles {
		j.own.Allow = slices.Concat(j.own.Allow, o.profiles[name])
	}
	return j
}

// Opening returns the settings with more closed ranges open, one on each line. A line that is no such rule opens nothing.
func (o Operator) Opening(lines string) Operator {
	for text := range strings.Lines(lines) {
		if rule, err := ParseRule(text); err == nil && checkOpening(rule) == nil {
			o.open = append(slices.Clip(o.open), rule)
		}
	}
	return o
}

// Admit refuses a policy that asks for what it could never get. One that is only wider than the ceiling gets the ceiling.
func (o Operator) Admit(p Policy, field string) error {
	for i, name := range p.Profiles {
		if _, known := o.profiles[name]; !known {
			return errs.Field(fmt.Sprintf("%s.egress.profiles[%d]", field, i), "the operator has defined no profile %.64q, only %q",
				name, slices.Sorted(maps.Keys(o.profiles)))
		}
	}
	beyond := func(key, format string, args ...any) error {
		return errs.New(errs.Forbidden, "%s: %s", key, fmt.Sprintf(format, args...)).With("field", key).With("reason", string(OverCeiling))
	}
	for i, rule := range p.Allow {
		denied := slices.ContainsFunc(o.ceiling.Deny, func(r Rule) bool { return r.covers(rule) })
		if denied || o.ceiling.Default != Allow && !slices.ContainsFunc(o.ceiling.Allow, rule.overlaps) {
			return beyond(fmt.Sprintf("%s.egress.allow[%d]", field, i), "%s is beyond the operator's ceiling", rule)
		}
	}
	for i, limit := range p.Limits.each() {
		if bound := *o.limits.each()[i].value; bound > 0 && *limit.value > bound {
			return beyond(field+".limits."+limit.name, "the operator's limit is %d", bound)
		}
	}
	return nil
}
