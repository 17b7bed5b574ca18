package egress

import (
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// maxDenials bounds a Report.
const maxDenials = 32

// Report is what a caller needs in order to correct a policy.
type Report struct {
	Denied []Decision
	// Learned is what the allow list lacked.
	Learned []string
}

// Summarize takes decisions oldest first, and keeps the latest denials.
func Summarize(decisions []Decision) Report {
	denied := slices.DeleteFunc(slices.Clone(decisions), func(d Decision) bool { return d.Outcome != Denied })
	return Report{Denied: denied[max(0, len(denied)-maxDenials):], Learned: lacking(decisions)}
}

// lacking returns the shortest allow list for what was learned. A look-up counts only if no connection followed it.
func lacking(decisions []Decision) []string {
	connected := map[string]bool{}
	for _, d := range decisions {
		connected[d.Name] = connected[d.Name] || d.Outcome == Learned && d.Reason == NotAllowed && d.Protocol != DNS
	}
	var needs []string
	for _, d := range decisions {
		if remedy := d.Remedy(); d.Outcome == Learned && remedy != "" && (d.Protocol != DNS || !connected[d.Name]) {
			needs = append(needs, remedy)
		}
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}

// Present gives the report as the API has it.
func (r Report) Present() apiv1.EgressReport {
	shown := apiv1.EgressReport{EgressLearned: r.Learned}
	for _, d := range r.Denied {
		shown.EgressDenied = append(shown.EgressDenied, d.Present())
	}
	return shown
}
