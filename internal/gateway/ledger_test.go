package gateway

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

func TestALedgerSkipsWhatIsMissingTooLongOrTorn(t *testing.T) {
	l := ledger[string]{filepath.Join(t.TempDir(), "ledger"), 8}
	for slot, record := range map[int]string{0: "12345", 2: "123456", 3: "long", 4: "torn"} {
		l.write(slot, record)
	}
	l.write(3, "a")
	check(t, os.Truncate(l.path, 4*8+3))
	if got := l.read(); !slices.Equal(got, []string{"12345", "", "", "a", ""}) {
		t.Errorf("got %q", got)
	}
}

func TestTheLatestRecordsAreKeptThroughRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names")
	rapid.Check(t, func(r *rapid.T) {
		check(t, os.RemoveAll(path))
		var table *recent[binding, resolved]
		var want, got []string
		for i, name := range rapid.SliceOfN(rapid.StringMatching(`[a-f]`), 1, 20).Draw(r, "names") {
			if table == nil || rapid.Bool().Draw(r, "restart") {
				table = &recent[binding, resolved]{ledger: ledger[resolved]{path, 128}, capacity: 3}
			}
			table.update(binding{Name: name}, func(record *resolved) { *record = resolved{binding{Name: name}, time.Unix(int64(i), 0)} })
			want = append(slices.DeleteFunc(want, func(other string) bool { return other == name }), name)
			want = want[max(0, len(want)-table.capacity):]
		}
		for _, record := range table.filter(func(*resolved) bool { return true }) {
			got = append(got, record.Name)
		}
		if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			r.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestTheLargestRecordsFitTheirSlots(t *testing.T) {
	dir, name := t.TempDir(), strings.Repeat("a", 253)
	far := netip.MustParseAddrPort("[2001:db8:ffff:ffff:ffff:ffff:ffff:ffff]:65535")
	g := denyingAll(t, dir)
	g.bind(name, far.Addr())
	g.remembered.write(0, route{far, far})
	g.record(egress.Decision{Protocol: egress.TCP, Name: name, Address: far.Addr(), Port: far.Port()}.Deny(egress.DenyRule, "a"+strings.Repeat("é", 999)))
	restarted := denyingAll(t, dir)
	names, _ := restarted.namesOf(far.Addr())
	if routes, events := restarted.remembered.read(), restarted.Events(); len(names) != 1 || !slices.Equal(routes, []route{{far, far}}) ||
		len(events) != 1 || !reflect.DeepEqual(events, g.Events()) {
		t.Errorf("got %q, %v and %+v", names, routes, events)
	}
}

func TestAnAddressHasItsLatestNameFirstAndLosesOldOnes(t *testing.T) {
	g, address := denyingAll(t, t.TempDir()), netip.MustParseAddr("203.0.113.7")
	for name, age := range map[string]time.Duration{"old": bindingLife, "earlier": time.Minute, "latest": 0} {
		g.names.update(binding{name, address}, func(r *resolved) { *r = resolved{binding{name, address}, time.Now().Add(-age)} })
	}
	g.bind("other", address.Next())
	if fresh, stale := g.namesOf(address); !slices.Equal(fresh, []string{"latest", "earlier"}) || !slices.Equal(stale, []string{"old"}) {
		t.Errorf("got %q and %q", fresh, stale)
	}
}

func lookupOf(name string, outcome egress.Outcome) egress.Decision {
	return egress.Decision{Outcome: outcome, Protocol: egress.DNS, Name: name}
}

func TestAStoredEventIsCountedOnAndMovesToTheEnd(t *testing.T) {
	const stored = `{"outcome":"denied","protocol":"dns","name":"a","seq":7,"count":2,"first":"2020-01-01T00:00:00Z","last":"2020-01-02T00:00:00Z"}`
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "network-denied"), fmt.Appendf(nil, "%-1023s\n%-1023s\n", "\x00junk", stored), 0o600))
	j := newJournal(dir)
	j.add(lookupOf("b", egress.Allowed))
	j.add(lookupOf("a", egress.Denied))
	if got := newJournal(dir).all(); len(got) != 2 || got[0].Seq != 8 || got[1].Seq != 9 || got[1].Count != 3 ||
		got[1].First.Year() != 2020 || got[1].Last.Year() == 2020 {
		t.Errorf("got %+v", got)
	}
}

func TestABusySandboxKeepsItsDenialsEvenWithNoFolder(t *testing.T) {
	j := newJournal(filepath.Join(t.TempDir(), "removed"))
	j.add(lookupOf("denied", egress.Denied))
	for i := range maxEvents + 10 {
		j.add(lookupOf(fmt.Sprint(i), egress.Allowed))
	}
	if got := j.all(); len(got) != maxEvents+1 || got[0].Name != "denied" || got[maxEvents].Name != fmt.Sprint(maxEvents+9) {
		t.Errorf("got %d events, the first %+v", len(got), got[0])
	}
}
