package api

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const policyField = "network_policy"

var networkRoutes = []route{
	manage(http.MethodGet, sandboxPath+"/network-policy", "getNetworkPolicy", "Say where a sandbox may connect.",
		apiv1.ScopeRead, 0, http.StatusOK, getNetworkPolicy),
	manage(http.MethodGet, sandboxPath+"/network-events", "listNetworkEvents", "List the gateway's latest decisions, oldest first.",
		apiv1.ScopeRead, paged, http.StatusOK, listNetworkEvents).withQuery(
		queryParameter{"outcome", "string", "allowed, denied, learned or failed. May be repeated.", false},
		queryParameter{"after_seq", "integer", "Only those that have changed since the event with this seq.", false},
	),
}

// policyIn reads the policy in a request's body, if there is one.
func (c *call) policyIn() (*egress.Policy, error) {
	var given *apiv1.NetworkPolicy
	if err := c.decodePolicy(&given); err != nil {
		return nil, err
	}
	return egress.ParsePolicy(given, policyField)
}

// policyChangeIn is policyIn, for an update.
func (c *call) policyChangeIn() (*store.NetworkChange, error) {
	var update *apiv1.NetworkPolicyUpdate
	if err := c.decodePolicy(&update); err != nil || update == nil {
		return nil, err
	} else if sets := update.Policy != nil; sets && update.Mode != "set" || !sets && update.Mode != "inherit_template_default" {
		return nil, errs.Field(policyField+".mode", "must be set, with a policy, or inherit_template_default")
	}
	policy, err := egress.ParsePolicy(update.Policy, policyField+".policy")
	return &store.NetworkChange{Policy: policy}, err
}

// policyInQuery takes the JSON of one, or "".
func policyInQuery(text string) (*egress.Policy, error) {
	var given *apiv1.NetworkPolicy
	if err := decodeStrictly(policyField, []byte(text), &given); err != nil {
		return nil, err
	}
	return egress.ParsePolicy(given, policyField)
}

func (c *call) decodePolicy(into any) error {
	var body struct {
		Policy json.RawMessage `json:"network_policy"`
	}
	_ = json.Unmarshal(c.body, &body) // decode has passed it
	return decodeStrictly(policyField, body.Policy, into)
}

// decodeStrictly refuses an unknown key, since a mistyped "deny" would allow what it lists.
func decodeStrictly(field string, text []byte, into any) error {
	if len(text) == 0 {
		return nil
	} else if err := decodeJSON(text, into); err != nil {
		return errs.Field(field, "%v", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return withStatus(http.StatusUnprocessableEntity, errs.Field(field, "has an %.100s", strings.TrimPrefix(err.Error(), "json: ")))
	}
	return nil
}

func getNetworkPolicy(c *call, _ none) (apiv1.NetworkPolicy, error) {
	policy, err := c.Control.NetworkPolicy(c.ctx, c.parameters["sandbox_id"])
	if err != nil {
		return apiv1.NetworkPolicy{}, err
	}
	text, err := json.Marshal(policy)
	c.w.Header().Set("ETag", fmt.Sprintf(`"%.16x"`, sha256.Sum256(text)))
	return policy.Present(), err
}

func listNetworkEvents(c *call, _ none) (page apiv1.Page[apiv1.NetworkEvent], err error) {
	query, known := c.r.URL.Query(), []egress.Outcome{egress.Allowed, egress.Denied, egress.Learned, egress.Failed}
	var outcomes []egress.Outcome
	for _, outcome := range query["outcome"] {
		if outcomes = append(outcomes, egress.Outcome(outcome)); !slices.Contains(known, egress.Outcome(outcome)) {
			return page, errs.Field("outcome", "%.64q is not one of %s", outcome, known)
		}
	}
	return list(c,
		func(after string, limit int) ([]gateway.Event, bool, error) {
			seq, err := strconv.ParseUint(cmp.Or(after, query.Get("after_seq"), "0"), 10, 64)
			if err != nil {
				return nil, false, errs.Field("after_seq", "must be the seq of an event")
			}
			return c.Control.NetworkEvents(c.ctx, c.parameters["sandbox_id"], outcomes, seq, limit)
		},
		func(e gateway.Event) (string, apiv1.NetworkEvent) {
			return strconv.FormatUint(e.Seq, 10), apiv1.NetworkEvent{EgressDecision: e.Present(), Seq: e.Seq, Count: e.Count, FirstAt: e.First, LastAt: e.Last}
		})
}

func presentNetworkStats(s gateway.Stats) apiv1.NetworkStats {
	return apiv1.NetworkStats{
		NetGatewayReachable: s.Attached, NetworkTxBytes: s.SentBytes, NetworkRxBytes: s.ReceivedBytes, BytesForwarded: s.ForwardedBytes,
		TCPActiveConnections: s.ActiveTCP, TCPTotalConnections: s.TotalTCP, TCPDeniedConnections: s.DeniedTCP, TCPPendingDials: s.PendingDials,
		UDPActiveMappings: s.ActiveUDP, DNSQueries: s.Lookups, DNSDeniedQueries: s.DeniedLookups, NetworkLimitHits: s.LimitReached,
	}
}
