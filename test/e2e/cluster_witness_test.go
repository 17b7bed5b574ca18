package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	witnessPort    = 7007
	witnessAddress = "127.0.0.1:7007"
	tallyStep      = 250 * time.Millisecond
)

// witness hears from guests on each node's own loopback, whatever becomes of the lan. So it knows where a sandbox runs, and when.
type witness struct {
	mu      sync.Mutex
	reports map[string][]report
}

type report struct {
	node   string
	number int
	at     time.Time
}

func (w *witness) listen(t *testing.T, node *member) {
	var conn net.PacketConn
	check(t, node.within(func() (err error) { conn, err = net.ListenPacket("udp", witnessAddress); return err }))
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for data := make([]byte, 128); ; {
			length, _, err := conn.ReadFrom(data)
			if err != nil {
				return
			}
			id, text, _ := strings.Cut(strings.TrimSpace(string(data[:length])), " ")
			number, _ := strconv.Atoi(text)
			w.add(id, report{node.name, number, time.Now()})
		}
	}()
}

func (w *witness) add(id string, r report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reports == nil {
		w.reports = map[string][]report{}
	}
	w.reports[id] = append(w.reports[id], r)
}

// watched asks for a small sandbox that reaches the witness.
func watched() apiv1.CreateSandboxRequest {
	request := small()
	request.NetworkPolicy = &apiv1.NetworkPolicy{Egress: apiv1.Egress{Allow: []apiv1.Destination{{IP: "127.0.0.1", Ports: []int{witnessPort}}}}}
	return request
}

// tally is a process that keeps a number in its memory alone, and tells each to its stream and to the witness.
type tally struct {
	sandbox
	stream  *running
	witness *witness
}

// It starts no process for a step, which would cost more than all else.
const tallyScript = `mkfifo /never; exec bash -c 'exec 3<>/dev/udp/%s/%d 4<>/never
	until [ -e /enough ]; do echo $((++i)); echo %s $i >&3; read -t %g -u 4; done 2>/dev/null; exit 5'`

func (c *cluster) tally(t *testing.T, s sandbox) tally {
	t.Helper()
	counter := tally{s, s.begin(t, fmt.Sprintf(tallyScript, wire.GatewayAddress, witnessPort, s.id, tallyStep.Seconds())), c.witness}
	counter.awaitReport(t, time.Now())
	return counter
}

func (y tally) reports() []report {
	y.witness.mu.Lock()
	defer y.witness.mu.Unlock()
	return slices.Clone(y.witness.reports[y.id])
}

// awaitReport returns the first after a time.
func (y tally) awaitReport(t *testing.T, after time.Time) (first report) {
	t.Helper()
	eventually(t, "a report from "+y.id, func() bool {
		reports := y.reports()
		at := slices.IndexFunc(reports, func(r report) bool { return r.at.After(after) })
		if at >= 0 {
			first = reports[at]
		}
		return at >= 0
	})
	return first
}

// route lists the nodes that it has reported from. Two that ran it at once would take turns.
func (y tally) route() string {
	var nodes []string
	for _, r := range y.reports() {
		nodes = append(nodes, r.node)
	}
	return strings.Join(slices.Compact(nodes), " ")
}

func (y tally) longestSilence() (longest time.Duration) {
	reports := y.reports()
	for i := 1; i < len(reports); i++ {
		longest = max(longest, reports[i].at.Sub(reports[i-1].at))
	}
	return longest
}

func (y tally) awaitOutput(t *testing.T) {
	t.Helper()
	next := strconv.Itoa(y.awaitReport(t, time.Now()).number)
	eventually(t, "the number "+next+" in the stream", func() bool {
		select {
		case <-y.stream.done:
			t.Fatalf("the stream of %s has ended with %+v and %v", y.id, y.stream.exit, y.stream.err)
		default:
		}
		return strings.Contains(y.stream.output.String(), next)
	})
}

// finish expects the stream that was opened at its start to have had each number once.
func (y tally) finish(t *testing.T) {
	t.Helper()
	y.awaitOutput(t)
	y.sh(t, ": >/enough")
	exit, err := y.stream.wait()
	check(t, err)
	equal(t, "the exit code, and whether output is missing", fmt.Sprint(exit.ExitCode, exit.OutputTruncated), "5 false")
	for i, number := range strings.Fields(y.stream.output.String()) {
		if number != strconv.Itoa(i+1) {
			t.Fatalf("line %d from %s is %q", i+1, y.id, number)
		}
	}
}
