package mcp

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

// setting is a key of the URL's query, named after the flag of `hutch create` that does the same.
type setting struct {
	set     func(text string) error
	repeats bool
}

// requestIn reads a session's sandbox from a query. The token's bounds are checked when that is made.
func requestIn(rawQuery string) (apiv1.CreateSandboxRequest, error) {
	r := apiv1.CreateSandboxRequest{Resources: &apiv1.Resources{}}
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return r, fmt.Errorf("the URL's query cannot be read: %w", err)
	}
	settings := settingsOf(&r)
	for _, key := range slices.Sorted(maps.Keys(query)) {
		s, known := settings[key]
		if !known {
			return r, fmt.Errorf("%.64q is not a setting: the URL's query takes %s", key, strings.Join(slices.Sorted(maps.Keys(settings)), ", "))
		} else if len(query[key]) > 1 && !s.repeats {
			return r, fmt.Errorf("%s: is given more than once", key)
		}
		for _, text := range query[key] {
			if text == "" {
				return r, fmt.Errorf("%s: is empty", key)
			} else if err := s.set(text); err != nil {
				return r, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return r, nil
}

func settingsOf(r *apiv1.CreateSandboxRequest) map[string]setting {
	policy := func() *apiv1.NetworkPolicy {
		if r.NetworkPolicy == nil {
			r.NetworkPolicy = &apiv1.NetworkPolicy{}
		}
		return r.NetworkPolicy
	}
	return map[string]setting{
		"template": into(&r.Template, asText), "snapshot": into(&r.Snapshot, asText), "name": into(&r.Name, asText),
		"runtime": into(&r.Runtime, asText), "require-isolation": into(&r.RequireIsolation, asText),
		"vcpu": into(&r.Resources.VCPU, asNumber), "memory": into(&r.Resources.MemoryMiB, asNumber), "disk": into(&r.Resources.DiskMiB, asNumber),
		"lifetime": into(&r.Lifetime, apiv1.ParseDuration), "no-new-privileges": into(&r.NoNewPrivileges, asBoolean),
		"network": {set: func(text string) (err error) {
			policy().Egress.DefaultAction, err = egress.ParseMode(text)
			return err
		}},
		"allow":  {repeats: true, set: func(text string) error { return egress.AddRules(&policy().Egress.Allow, text) }},
		"deny":   {repeats: true, set: func(text string) error { return egress.AddRules(&policy().Egress.Deny, text) }},
		"secret": {repeats: true, set: func(text string) error { return egress.AddSecret(policy(), text) }},
		"profile": {repeats: true, set: func(text string) error {
			policy().Egress.Profiles = append(policy().Egress.Profiles, strings.Split(text, ",")...)
			return nil
		}},
	}
}

func into[T any](field *T, parse func(string) (T, error)) setting {
	return setting{set: func(text string) (err error) {
		*field, err = parse(text)
		return err
	}}
}

func asText(text string) (string, error) { return text, nil }

func asNumber(text string) (*int, error) {
	number, err := strconv.Atoi(text)
	if err != nil {
		return nil, fmt.Errorf("%.64q is not a whole number", text)
	}
	return &number, nil
}

func asBoolean(text string) (bool, error) {
	if text != "true" && text != "false" {
		return false, errors.New("must be true or false")
	}
	return text == "true", nil
}
