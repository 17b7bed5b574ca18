// Package bench measures a deployment as its users meet it: through the API, with the clock at the client.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Options say how much to measure.
type Options struct {
	// Runs is the least number of samples to try for, in each row.
	Runs int
	// Concurrency is how many go at once, in a second row of each measure. With 1 there is no such row.
	Concurrency int
	// TransferBytes is what each sample of a rate moves.
	TransferBytes int64
	// Only names the measures to make. The default is all.
	Only []string
	// Progress is told of each row as it is begun.
	Progress func(string)
}

// Report is what a run found.
type Report struct {
	Template  string   `json:"template"`
	Runtime   string   `json:"runtime"`
	Isolation string   `json:"isolation"`
	Results   []Result `json:"results"`
}

// Result is one row.
type Result struct {
	Measure string `json:"measure"`
	// Pool is Hit or Miss, for a measure that creates.
	Pool        string `json:"pool,omitempty"`
	Concurrency int    `json:"concurrency"`
	Unit        string `json:"unit"`
	Samples     int    `json:"samples"`
	*Percentiles
	// Stages are the medians of the server's own account of the creates.
	Stages []Stage `json:"stages,omitempty"`
	// Note says why samples are missing.
	Note string `json:"note,omitempty"`
	// Failed tells a call that went wrong from a measure that this deployment does not allow for.
	Failed bool `json:"failed,omitempty"`
}

// Where a create found its sandbox.
const (
	Hit  = "hit"
	Miss = "miss"
)

// Names lists the measures.
func Names() (names []string) {
	for _, m := range measures {
		names = append(names, m.name)
	}
	return names
}

func (o Options) check() error {
	for _, name := range o.Only {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no measure %q: there are %s", name, strings.Join(Names(), ", "))
		}
	}
	if o.Runs < 1 || o.Concurrency < 1 || o.TransferBytes < 1 {
		return errors.New("the runs, the concurrency and the size of a transfer must each be at least 1")
	}
	return nil
}

// Run makes the measures, and removes what it made, also if ctx ends. It goes on after a row that fails.
func Run(ctx context.Context, target Target, o Options) (report Report, err error) {
	if err := o.check(); err != nil {
		return report, err
	}
	s, err := Open(target)
	if err != nil {
		return report, err
	}
	o.Progress("starting a sandbox; the first of each template has to boot")
	first, err := s.describeFirst(ctx)
	if err = cmp.Or(s.Clear(ctx), context.Cause(ctx), err); err != nil {
		return report, err
	}
	report = Report{Template: first.Template, Runtime: first.Runtime, Isolation: first.Isolation}
	rows := plan(o)
	for i, row := range rows {
		o.Progress(fmt.Sprintf("%d of %d: %s", i+1, len(rows), row))
		report.Results = append(report.Results, row.run(ctx, s))
		if err := cmp.Or(s.Clear(ctx), context.Cause(ctx)); err != nil {
			return report, err
		}
	}
	slices.SortStableFunc(report.Results, func(a, b Result) int {
		return cmp.Or(slices.Index(Names(), a.Measure)-slices.Index(Names(), b.Measure), strings.Compare(a.Pool, b.Pool))
	})
	return report, nil
}

// plan puts the hits last. No other row makes a pool grow, so none is timed beside a refill of this run's causing.
func plan(o Options) []row {
	var first, last []row
	for _, m := range measures {
		if len(o.Only) > 0 && !slices.Contains(o.Only, m.name) {
			continue
		}
		for _, width := range slices.Compact([]int{1, o.Concurrency}) {
			r := row{measure: m, Options: o, width: width}
			if m.creates {
				r.pool = Hit
				last = append(last, r)
				r.pool = Miss
			}
			first = append(first, r)
		}
	}
	return append(first, last...)
}
