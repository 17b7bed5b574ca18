package mask

import (
	"bytes"
	"slices"
)

// Filter masks a stream that is given to it piece by piece. What it returns depends on the pieces alone, and never on time.
type Filter struct {
	mask      *Mask
	leakBytes int

	// original and masked are the end that could start a secret. The first sent bytes of that are gone.
	original, masked []byte
	sent             int

	afterGap bool
	// rests are the ends of secrets that may have begun within a gap.
	rests [][]byte
}

// Filter returns one that holds back as Reader does.
func (m *Mask) Filter(leakBytes int) *Filter { return &Filter{mask: m, leakBytes: leakBytes} }

// Push takes the next piece, and returns what may go out now.
func (f *Filter) Push(piece []byte) []byte {
	original, masked := slices.Concat(f.original, piece), slices.Concat(f.masked, piece)
	f.coverRests(masked[len(f.masked):], piece)
	f.mask.cover(masked, original)
	keep, ready := f.mask.unfinished(original), len(original)
	if keep > f.leakBytes {
		ready = max(f.sent, ready-keep)
	}
	out, done := masked[f.sent:ready], len(original)-keep
	f.original, f.masked, f.sent = original[done:], slices.Clone(masked[done:]), ready-done
	return out
}

// End returns what was held back.
func (f *Filter) End() []byte {
	held := f.masked[f.sent:]
	*f = *f.mask.Filter(f.leakBytes)
	return held
}

// Gap says that bytes were lost before the next piece. What is held back is dropped, and whatever could end a secret is
// masked at the start of what follows.
func (f *Filter) Gap() {
	f.End()
	f.afterGap = true
}

func (f *Filter) coverRests(masked, piece []byte) {
	var left [][]byte
	try := func(rest []byte) {
		if n := min(len(rest), len(piece)); bytes.Equal(rest[:n], piece[:n]) {
			if copy(masked, bytes.Repeat([]byte("*"), n)); n < len(rest) {
				left = append(left, rest[n:])
			}
		}
	}
	for _, rest := range f.rests {
		try(rest)
	}
	for i := 0; f.afterGap && i < len(f.mask.patterns); i++ {
		for rest := f.mask.patterns[i][1:]; len(rest) > 0; rest = rest[1:] {
			try(rest)
		}
	}
	f.rests, f.afterGap = left, false
}
