package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/mask"
)

// injector sends one request to a host that has secrets. It follows no redirect: that is the guest's to do, and so is
// judged afresh.
type injector struct {
	*flow
	transport http.RoundTripper
	rules     []egress.SecretRule
	decision  egress.Decision
}

// RoundTrip masks all of the host's secrets in every answer, since one request may fetch what another left there.
func (i *injector) RoundTrip(r *http.Request) (*http.Response, error) {
	values, hidden := map[string]string{}, &mask.Mask{}
	for _, rule := range i.rules {
		for _, name := range rule.Secrets() {
			value, err := i.host.Secret(r.Context(), i.sandbox, name)
			if err != nil && errs.From(err).Class == errs.Internal {
				return nil, errors.New("the secret " + name + " cannot be read")
			} else if err != nil {
				return nil, errors.New(errs.From(err).Message)
			}
			values[name] = value
			hidden.Add(value)
		}
	}
	r = r.Clone(untraced{r.Context()})
	for _, name := range inject(r, i.rules, values, hidden) {
		sent := i.decision
		sent.Outcome, sent.Reason, sent.Secret = egress.Allowed, "", name
		i.record(sent)
	}
	// What is compressed cannot be masked.
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Sec-Websocket-Extensions")
	asked := widen(r.Header, int64(hidden.Longest()))
	response, err := i.transport.RoundTrip(r)
	if err == nil {
		err = conceal(response, hidden)
	}
	if err == nil {
		err = asked.narrow(response)
	}
	if err != nil {
		// It may quote the upstream, and a part of a secret would not be recognized.
		message, _, _ := strings.Cut(hidden.String(rootCause(err)), `"`)
		return nil, errors.New(strings.TrimRight(message, ": "))
	}
	return response, nil
}

// untraced hides ReverseProxy's trace, which would pass 1xx answers on unmasked.
type untraced struct{ context.Context }

func (untraced) Value(any) any { return nil }

// inject returns the names of the secrets that it put in. For each header, the first rule that sets it wins.
func inject(r *http.Request, rules []egress.SecretRule, values map[string]string, hidden *mask.Mask) []string {
	rules = slices.DeleteFunc(slices.Clone(rules), func(rule egress.SecretRule) bool { return !rule.Covers(r) })
	used := map[string]bool{}
	for name, texts := range r.Header {
		for _, rule := range rules {
			for _, s := range rule.Swaps {
				for at := 0; at < len(texts) && (s.Header == "" || s.Header == name); at++ {
					swapped := swap(texts[at], egress.Placeholder(s.Secret), values[s.Secret], hidden)
					if swapped != texts[at] {
						texts[at], used[s.Secret] = swapped, true
					}
				}
			}
		}
	}
	set := map[string]bool{}
	for _, rule := range rules {
		for _, h := range rule.Headers {
			if !set[h.Name] {
				r.Header.Set(h.Name, h.Prefix+values[h.Secret]+h.Value+h.Suffix)
				set[h.Name], used[h.Secret] = true, true
			}
		}
	}
	delete(used, "") // that of a plain value
	return slices.Sorted(maps.Keys(used))
}

// swap replaces a placeholder once, so that a header cannot be made to grow without bound.
func swap(text, placeholder, value string, hidden *mask.Mask) string {
	scheme, encoded, _ := strings.Cut(text, " ")
	login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if !strings.EqualFold(scheme, "Basic") || err != nil || !strings.Contains(string(login), placeholder) {
		return strings.Replace(text, placeholder, value, 1)
	}
	encoded = base64.StdEncoding.EncodeToString([]byte(strings.Replace(string(login), placeholder, value, 1)))
	hidden.Add(encoded)
	return scheme + " " + encoded
}
