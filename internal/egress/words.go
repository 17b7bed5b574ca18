package egress

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// ParseMode reads a default action as people write it.
func ParseMode(text string) (apiv1.EgressAction, error) {
	action, known := map[string]apiv1.EgressAction{"none": apiv1.EgressDeny, "all": apiv1.EgressAllow, "learn": apiv1.EgressLearn}[text]
	if !known {
		return "", fmt.Errorf("%.64q is not none, all or learn", text)
	}
	return action, nil
}

// AddRules adds what ParseRule reads to a request's list.
func AddRules(list *[]apiv1.Destination, texts ...string) error {
	for _, text := range texts {
		rule, err := ParseRule(text)
		if err != nil {
			return err
		}
		*list = append(*list, rule.Present())
	}
	return nil
}

// AddSecret reads NAME@HOST[:PORT][/PATH] into a request's policy. It never repeats the text, which may be a value given by mistake.
func AddSecret(policy *apiv1.NetworkPolicy, text string) error {
	name, place, _ := strings.Cut(text, "@")
	host, path, _ := strings.Cut(strings.TrimPrefix(place, "https://"), "/")
	rule, err := ParseRule(host)
	to := rule.Present()
	switch {
	case err != nil || to.Domain == "" || len(to.Ports) > 1:
		return errors.New("must be NAME@HOST[:PORT][/PATH] with one host's name, as in GITHUB_TOKEN@api.example.com")
	case !IsVariable(name):
		return errors.New("before the @ goes the name that `hutch secret set` was given, such as GITHUB_TOKEN, and never the value")
	case to.Ports == nil:
		to.Ports = []int{443}
	}
	policy.Egress.Allow = append(policy.Egress.Allow, to)
	policy.CredentialRules = append(policy.CredentialRules, apiv1.CredentialRule{
		Destination:  apiv1.CredentialDestination{ExactHost: to.Domain, Port: to.Ports[0], PathPrefix: "/" + path},
		Placeholders: []apiv1.PlaceholderBinding{{Secret: name, Env: name}},
	})
	return nil
}
