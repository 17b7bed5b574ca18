package bench

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// idleConnections lets every lane keep its own, where net/http would keep two.
const idleConnections = 1024

// Stage is a part of a create, as the server timed it.
type Stage struct {
	Name string  `json:"name"`
	MS   float64 `json:"ms"`
}

type timingKey struct{}

// withTiming returns where the last Server-Timing header of the context's requests is left.
func withTiming(ctx context.Context) (context.Context, *string) {
	header := new("")
	return context.WithValue(ctx, timingKey{}, header), header
}

type timingTransport struct{ http.RoundTripper }

func listenForTimings(through *http.Client) *http.Client {
	own := *cmp.Or(through, http.DefaultClient)
	next := cmp.Or(own.Transport, http.DefaultTransport)
	if plain, isPlain := next.(*http.Transport); isPlain {
		plain = plain.Clone()
		plain.MaxIdleConns, plain.MaxIdleConnsPerHost, next = idleConnections, idleConnections, plain
	}
	own.Transport = timingTransport{next}
	return &own
}

func (t timingTransport) RoundTrip(out *http.Request) (*http.Response, error) {
	in, err := t.RoundTripper.RoundTrip(out)
	if header, wanted := out.Context().Value(timingKey{}).(*string); wanted && err == nil {
		*header = strings.Join(in.Header.Values("Server-Timing"), ",")
	}
	return in, err
}

// parseTiming leaves out what has no duration, and adds up the entries of one name.
func parseTiming(header string) (stages []Stage) {
	for entry := range strings.SplitSeq(header, ",") {
		name, parameters, _ := strings.Cut(entry, ";")
		name = strings.TrimSpace(name)
		for parameter := range strings.SplitSeq(parameters, ";") {
			text, isDuration := strings.CutPrefix(strings.TrimSpace(parameter), "dur=")
			ms, err := strconv.ParseFloat(text, 64)
			if !isDuration || err != nil || math.IsNaN(ms) || math.IsInf(ms, 0) {
				continue
			}
			if at := slices.IndexFunc(stages, func(s Stage) bool { return s.Name == name }); at >= 0 {
				stages[at].MS += ms
			} else {
				stages = append(stages, Stage{name, ms})
			}
		}
	}
	return stages
}

// medianStages has each stage's median among the creates that had it, in the order in which they were first seen.
func medianStages(creates [][]Stage) (medians []Stage) {
	times := map[string][]float64{}
	for _, stage := range slices.Concat(creates...) {
		if times[stage.Name] == nil {
			medians = append(medians, Stage{Name: stage.Name})
		}
		times[stage.Name] = append(times[stage.Name], stage.MS)
	}
	for i, stage := range medians {
		medians[i].MS = Median(times[stage.Name])
	}
	return medians
}
