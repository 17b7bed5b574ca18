package gateway

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// denyingAll can neither dial nor resolve.
func denyingAll(t testing.TB, dir string) *Gateway {
	t.Helper()
	operator, err := egress.NewOperator(egress.DefaultSettings())
	check(t, err)
	host, err := NewHost(Options{Operator: operator})
	check(t, err)
	return host.New("sandbox", dir, egress.Policy{})
}

func query(t testing.TB, name string, kind uint16, changes ...func(*dns.Msg)) []byte {
	t.Helper()
	m := new(dns.Msg).SetQuestion(name, kind)
	for _, change := range changes {
		change(m)
	}
	packet, err := m.Pack()
	check(t, err)
	return packet
}

func withEDNS(m *dns.Msg) { m.SetEdns0(4096, false) }

func TestADeniedNameIsRefusedAtOnceWithTheReason(t *testing.T) {
	g := denyingAll(t, t.TempDir())
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeANY} {
		q, valid := g.consider(query(t, "A.Example.", kind, withEDNS))
		if !valid || q.open != nil || q.reply.Rcode != dns.RcodeNameError || q.reply.Id != q.query.Id || q.reply.Question[0].Name != "A.Example." ||
			!strings.Contains(q.reply.String(), "hutch denied a.example (dns): no rule allows it") {
			t.Errorf("got %v", q.reply)
		}
	}
	if q, _ := g.consider(query(t, "a.example.", dns.TypeA)); q.reply.Rcode != dns.RcodeNameError || q.reply.IsEdns0() != nil {
		t.Errorf("without EDNS, got %v", q.reply)
	}
	if events, stats := g.Events(), g.Stats(); len(events) != 1 || events[0].Count != 5 || events[0].Remedy() != "a.example" ||
		stats.Lookups != 5 || stats.DeniedLookups != 5 {
		t.Errorf("got %+v and %+v", events, stats)
	}
}

const noReply = -1

type oddQuery struct {
	packet []byte
	rcode  int
}

func oddQueries(t testing.TB) map[string]oddQuery {
	changed := func(change func(*dns.Msg)) []byte { return query(t, "a.example.", dns.TypeA, change) }
	whole := changed(func(*dns.Msg) {})
	return map[string]oddQuery{
		"nothing":        {nil, noReply},
		"half a name":    {whole[:15], noReply},
		"a pointer loop": {slices.Concat(whole[:12], []byte{0xc0, 12, 0, 1, 0, 1}), noReply},
		"a response":     {changed(func(m *dns.Msg) { m.Response = true }), noReply},
		"only a header":  {whole[:12], dns.RcodeNotImplemented},
		"two questions":  {changed(func(m *dns.Msg) { m.Question = append(m.Question, m.Question...) }), dns.RcodeNotImplemented},
		"an update":      {changed(func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }), dns.RcodeNotImplemented},
		"another class":  {changed(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), dns.RcodeNotImplemented},
		"a reverse name": {query(t, "7.113.0.203.in-addr.arpa.", dns.TypePTR), dns.RcodeNameError},
		"apt's service":  {query(t, "_http._tcp.a.example.", dns.TypeSRV), dns.RcodeNameError},
		"the root":       {query(t, ".", dns.TypeNS), dns.RcodeNameError},
		"a dotted label": {query(t, `a\.b.example.`, dns.TypeA), dns.RcodeNameError},
		"an address":     {query(t, "203.0.113.7.", dns.TypeA), dns.RcodeNameError},
	}
}

func TestAQueryForNoHostIsAnsweredWithoutAnEvent(t *testing.T) {
	g := denyingAll(t, t.TempDir())
	for name, c := range oddQueries(t) {
		if q, valid := g.consider(c.packet); valid != (c.rcode != noReply) || valid && q.reply.Rcode != c.rcode || len(g.Events()) > 0 {
			t.Errorf("%s: got %v, %v", name, q.reply, g.Events())
		}
	}
}

func TestAStreamIsAnsweredUntilItStopsBeingDNS(t *testing.T) {
	g := denyingAll(t, t.TempDir())
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		g.serveDNSStream(t.Context(), far)
	}()
	guest := &dns.Conn{Conn: near}
	for i, packet := range [][]byte{query(t, "a.example.", dns.TypeA), query(t, "b.example.", dns.TypeA), []byte("junk")} {
		_, err := guest.Write(packet)
		check(t, err)
		if reply, err := guest.ReadMsg(); (err == nil) != (i < 2) || err == nil && reply.Rcode != dns.RcodeNameError {
			t.Errorf("%d: got %v, %v", i, reply, err)
		}
	}
}

func TestATextRecordKeepsItsBytes(t *testing.T) {
	long := strings.Repeat("a", 255)
	for text, want := range map[string]string{"": "\x00", `a\"b`: "\x04" + `a\"b`, long: "\xff" + long, long + "b": "\xff" + long + "\x01b"} {
		packed := make([]byte, dns.MinMsgSize)
		end, err := dns.PackRR(textRecord(dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT}, text), packed, 0, nil, false)
		check(t, err)
		if got := string(packed[11:end]); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzConsider(f *testing.F) {
	f.Add(query(f, "a.example.", dns.TypeA, withEDNS))
	for _, c := range oddQueries(f) {
		f.Add(c.packet)
	}
	g := denyingAll(f, f.TempDir())
	f.Fuzz(func(t *testing.T, packet []byte) {
		q, valid := g.consider(packet)
		if q.open != nil {
			t.Fatalf("the host would be asked for %s", q.open.Name)
		} else if !valid {
			return
		}
		if _, err := q.reply.Pack(); err != nil || q.reply.Rcode == dns.RcodeSuccess || len(q.reply.Answer) > 0 {
			t.Errorf("got %v, %v", q.reply, err)
		}
	})
}
