package mcp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	maxErrorRunes   = 2000
	maxDenialsShown = 8
	onlyTheUser     = "Only the user can change that, in the configuration of this MCP server."
)

var limitsMet = map[apiv1.ExitReason]string{
	apiv1.ExitReasonTimedOut:     "it timed out, and was ended with all that it started: raise timeout_seconds, or run it in the background",
	apiv1.ExitReasonOutOfMemory:  "the sandbox ran out of memory",
	apiv1.ExitReasonProcessLimit: "the sandbox has too many processes",
	apiv1.ExitReasonDiskFull:     "the sandbox's disk is full",
}

// explain adds the model's next move to an error that does not have it.
func explain(err error) string {
	text := fmt.Sprintf("%.*s", maxErrorRunes, err)
	switch refused := refusal(err); {
	case refused.Detail("reason") == apiv1.ReasonPermissionDenied:
		return text + ". If the sandbox allows sudo, run_command can use that."
	case refused.Detail("reason") == apiv1.ReasonPathNotFound:
		return text + ". list_files shows what there is."
	case refused.Code == apiv1.CodeUnauthorized, refused.Code == apiv1.CodeForbidden:
		return text + ". " + onlyTheUser
	case refused.Retryable:
		return text + ". Try again in a moment."
	default:
		return text
	}
}

// describePolicy spares the model attempts that cannot work.
func describePolicy(policy *apiv1.NetworkPolicy) string {
	if policy == nil {
		policy = &apiv1.NetworkPolicy{}
	}
	var allowed []string
	for _, destination := range policy.Egress.Allow {
		allowed = append(allowed, describeDestination(destination))
	}
	for _, profile := range policy.Egress.Profiles {
		allowed = append(allowed, "the hosts of the profile "+profile)
	}
	switch action := policy.Egress.DefaultAction; {
	case action == apiv1.EgressAllow, action == apiv1.EgressLearn:
		return "It can reach the internet, but for what the user or the operator has closed."
	case allowed == nil:
		return "It has no network, so nothing can be downloaded or installed from outside. " + onlyTheUser
	default:
		return "Its network reaches only " + strings.Join(allowed, ", ") + ". " + onlyTheUser
	}
}

func describeDestination(d apiv1.Destination) string {
	place := d.Domain + d.WildcardDomain + d.IP + d.CIDR // it has one of them
	if len(d.Ports) == 0 {
		return place
	}
	return fmt.Sprintf("%s (ports %s)", place, strings.Trim(fmt.Sprint(d.Ports), "[]"))
}

// noteDenials tells a denial from a fault of the network, which is how it looks in the guest.
func (r *reply) noteDenials(denials []apiv1.EgressDecision) {
	if len(denials) == 0 {
		return
	}
	var lacking []string
	for _, denial := range denials[:min(len(denials), maxDenialsShown)] {
		r.note("network denied: %s", denial.Message)
		if denial.Allow != "" && !slices.Contains(lacking, denial.Allow) {
			lacking = append(lacking, denial.Allow)
		}
	}
	if more := len(denials) - maxDenialsShown; more > 0 {
		r.note("network denied: %d more", more)
	}
	advice := "That is the sandbox's policy and not a fault, so trying again will not help, and no tool changes it."
	if lacking != nil {
		advice += " If the task needs it, ask the user to allow " + strings.Join(lacking, " and ") + " in the configuration of this MCP server."
	}
	r.note("%s", advice)
}
