package microvm

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/runtime"
)

func TestConsoleTellsHowAMachineEnded(t *testing.T) {
	const panicked = "[    1.234567] Kernel panic - not syncing: Attempted to kill init!\r\n"
	long := strings.Repeat("x", maxLineBytes)
	for _, test := range []struct {
		name, console string
		cause         runtime.Cause
		detail        string
	}{
		{"panic", "booting\r\n" + panicked + "reboot: Power down\n", runtime.CausePanic, "Attempted to kill init!"},
		{"bare panic", "Kernel panic - not syncing: Out of memory", runtime.CausePanic, "Out of memory"},
		{"agent's failure", "hutch-agent: no root disk\r\n" + panicked, runtime.CausePanic, "hutch-agent: no root disk"},
		{"agent's crash", "panic: nil map\n\ngoroutine 1:\n" + panicked, runtime.CausePanic, "panic: nil map"},
		{"power off", "panic: earlier\n[12345.678901] reboot: Power down\r\n", runtime.CausePowerOff, "Power down"},
		{"halt", "reboot: System halted\n", runtime.CausePowerOff, "System halted"},
		{"reboot", "reboot: Restarting system\n", runtime.CausePowerOff, "Restarting system"},
		{"KVM", "KVM internal error. Suberror: 1\nRAX=0\n", runtime.CauseCrash, "KVM internal error. Suberror: 1"},
		{"nothing", "", runtime.CauseCrash, ""},
		{"last lines", "one\ntwo\n\r\nthree\nfour", runtime.CauseCrash, "two; three; four"},
		{"quoted words", "saw reboot: Power down\n", runtime.CauseCrash, "saw reboot: Power down"},
		{"words amid a long line", long + "reboot: Power down\n", runtime.CauseCrash, long},
		{"words after a long line", long + long + "\nreboot: Power down\n", runtime.CausePowerOff, "Power down"},
		{"control bytes", "Kernel panic - not syncing: a\x1b[2J\x00\xffb\n", runtime.CausePanic, "a [2J b"},
	} {
		got := readConsole(iotest.OneByteReader(strings.NewReader(test.console)))
		if got.Cause != test.cause || got.Detail != test.detail {
			t.Errorf("%s: got %s, %q; want %s, %q", test.name, got.Cause, got.Detail, test.cause, test.detail)
		}
	}
}

// A VMM may outlive its guest, and then its console never ends.
func TestConsoleIsNotReadBeyondTheLastWords(t *testing.T) {
	rest := strings.NewReader("more\n")
	if got := readConsole(io.MultiReader(strings.NewReader("reboot: Power down\n"), rest)); got.Cause != runtime.CausePowerOff || rest.Len() == 0 {
		t.Errorf("got %+v, with %d bytes unread", got, rest.Len())
	}
}

func FuzzConsoleDetailIsShortAndPrintable(f *testing.F) {
	f.Add("Kernel panic - not syncing: " + strings.Repeat("\x1b]0;é\a", 200))
	f.Add("panic: " + strings.Repeat("x", 2000) + "\nKernel panic - not syncing: init\n")
	f.Add(strings.Repeat(strings.Repeat("y", 400)+"\n", 10))
	f.Fuzz(func(t *testing.T, console string) {
		got := readConsole(strings.NewReader(console))
		if got.Cause == "" || len(got.Detail) > maxDetailLines*(maxLineBytes+len("; ")) ||
			strings.ContainsFunc(got.Detail, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("got %s, %q", got.Cause, got.Detail)
		}
	})
}

func TestAFloodedConsoleIsReadAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_ = readConsole(Throttle(strings.NewReader(strings.Repeat("x", consoleBurstBytes+4*consoleBytesPerSecond))))
		if took := time.Since(start).Round(time.Second); took != 4*time.Second {
			t.Errorf("it took %s on the test's clock", took)
		}
	})
}
