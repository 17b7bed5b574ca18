package microvm

import (
	"bufio"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	maxLineBytes   = 300
	maxDetailLines = 3

	consoleBurstBytes     = 1 << 20
	consoleBytesPerSecond = 256 << 10
)

// lastWords are the lines after which a guest never runs again. Its VMM may well go on: Firecracker has no power
// switch, and QEMU waits for a debugger when KVM fails.
var lastWords = []struct {
	pattern *regexp.Regexp
	cause   runtime.Cause
}{
	{regexp.MustCompile(`^(?:\[[ \d.]+\] )?Kernel panic - not syncing: (.*)`), runtime.CausePanic},
	{regexp.MustCompile(`^(?:\[[ \d.]+\] )?reboot: (Power down|Power off|System halted|Restarting system)`), runtime.CausePowerOff},
	{regexp.MustCompile(`^(KVM internal error.*|KVM: entry failed.*|error: kvm run failed.*)`), runtime.CauseCrash},
}

// agentFailure comes just before the panic that the agent's exit causes, and says more than that does.
var agentFailure = regexp.MustCompile(`^(hutch-agent|panic|fatal error): `)

// readConsole reads what a VMM and its guest's kernel print, until the guest's last words or the end. Only root in the
// guest can print there, and all it gains by lying is its own end.
func readConsole(console io.Reader) runtime.Ending {
	in := bufio.NewReaderSize(console, maxLineBytes)
	var recent []string
	var agentLine string
	for atLineStart := true; ; {
		chunk, err := in.ReadSlice('\n')
		if line := Printable(string(chunk)); atLineStart && line != "" {
			for _, words := range lastWords {
				match := words.pattern.FindStringSubmatch(line)
				if match != nil && words.cause == runtime.CausePanic && agentLine != "" {
					return runtime.Ending{Cause: words.cause, Detail: agentLine}
				} else if match != nil {
					return runtime.Ending{Cause: words.cause, Detail: match[1]}
				}
			}
			if agentFailure.MatchString(line) {
				agentLine = line
			}
			recent = append(slices.Delete(recent, 0, max(0, len(recent)+1-maxDetailLines)), line)
		}
		if atLineStart = !errors.Is(err, bufio.ErrBufferFull); atLineStart && err != nil {
			return runtime.Ending{Cause: runtime.CauseCrash, Detail: strings.Join(recent, "; ")}
		}
	}
}

// Throttle bounds how fast a console is read, and so what its guest can cost the server. Nothing of a console is stored.
func Throttle(console io.Reader) io.Reader {
	return throttled{console, rate.NewLimiter(consoleBytesPerSecond, consoleBurstBytes)}
}

type throttled struct {
	console io.Reader
	limiter *rate.Limiter
}

func (t throttled) Read(p []byte) (int, error) {
	n, err := t.console.Read(p[:min(len(p), maxLineBytes)])
	time.Sleep(t.limiter.ReserveN(time.Now(), n).Delay())
	return n, err
}

// Printable makes text that a guest or a tool wrote fit for one line of a message.
func Printable(text string) string {
	text = text[:min(len(text), maxLineBytes)]
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }), " ")
}
