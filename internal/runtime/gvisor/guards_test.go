package gvisor

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestLastWords(t *testing.T) {
	for console, want := range map[string]string{
		"":                        "",
		"first\nlast \x1b[1m\n\n": "last [1m",
		"noise\npanic: why\ngoroutine 1\npanic: later\n":    "panic: why",
		strings.Repeat("x", maxLineBytes) + "panic: within": strings.Repeat("x", maxLineBytes),
	} {
		if got := readLastWords(strings.NewReader(console)); got != want {
			t.Errorf("%q gave %q", console, got)
		}
	}
}

func TestAGuestCannotSendMoreThanItsDiskHolds(t *testing.T) {
	w := &boundedWriter{w: io.Discard, roomBytes: 10, silence: time.NewTimer(time.Hour)}
	if _, err := w.Write(make([]byte, 10)); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write(make([]byte, 1)); err == nil || errs.From(err).Class != errs.Guest {
		t.Errorf("one byte too many gave %v", err)
	}
}
