package bench

import (
	"math"
	"slices"
	"strconv"
)

// Percentiles are each one of the samples, by nearest rank: P95 is the best that 95 in 100 matched or beat. So it is
// above P50 for a time, and below it for a rate.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

// summarize returns nil for no values.
func summarize(values []float64, moreIsBetter bool) *Percentiles {
	if len(values) == 0 {
		return nil
	}
	bestFirst := slices.Sorted(slices.Values(values))
	if moreIsBetter {
		slices.Reverse(bestFirst)
	}
	at := func(percent int) float64 { return bestFirst[(percent*len(values)+99)/100-1] }
	return &Percentiles{at(50), at(95), at(99)}
}

// Median is P50. It needs at least one value.
func Median(values []float64) float64 { return summarize(values, false).P50 }

// Figure shows three significant digits, or all before the point, and never more than two after it.
func Figure(value float64) string {
	decimals := 0
	for limit := 99.95; decimals < 2 && math.Abs(value) < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
