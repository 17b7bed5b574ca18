package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	dnsPort = 53
	// answerSeconds is short, since the host's resolver does not say how long its own answer holds.
	answerSeconds     = 10
	maxUDPAnswerBytes = 1232
	maxResolving      = 128
	dnsIdleTimeout    = 10 * time.Second
)

var errOverLimit = errors.New("the sandbox is at a limit")

// question is a query, and as much of its reply as is known without asking anyone.
type question struct {
	query, reply *dns.Msg
	// open is the decision that lets the host's resolver be asked. Without one, the reply is whole.
	open *egress.Decision
}

// consider never waits. It returns false for a packet that deserves no reply.
func (g *Gateway) consider(packet []byte) (q question, valid bool) {
	q.query = &dns.Msg{}
	if q.query.Unpack(packet) != nil || q.query.Response {
		return q, false
	}
	g.counters.lookups.Add(1)
	q.reply = new(dns.Msg).SetReply(q.query)
	q.reply.RecursionAvailable = true
	if q.query.IsEdns0() != nil {
		q.reply.SetEdns0(maxUDPAnswerBytes, false)
	}
	if q.query.Opcode != dns.OpcodeQuery || len(q.query.Question) != 1 || q.query.Question[0].Qclass != dns.ClassINET {
		q.reply.Rcode = dns.RcodeNotImplemented
		return q, true
	}
	// Programs look addresses up by the way, which is no denial worth telling of.
	name := egress.CleanName(q.query.Question[0].Name)
	if name == "" || q.query.Question[0].Qtype == dns.TypePTR {
		q.reply.Rcode = dns.RcodeNameError
	} else if d := g.judge.Load().Lookup(name); d.Outcome != egress.Allowed && isWebService(name) {
		q.reply.Rcode = dns.RcodeNameError
	} else if d.Outcome == egress.Denied {
		g.refuse(q, d)
	} else {
		q.open = &d
	}
	return q, true
}

// isWebService is true of what apt asks for before each host, and does without.
func isWebService(name string) bool {
	return strings.HasPrefix(name, "_http._tcp.") || strings.HasPrefix(name, "_https._tcp.")
}

// refuse says "no such name", which every resolver takes as final. musl ignores REFUSED, and waits five seconds for better.
func (g *Gateway) refuse(q question, d egress.Decision) {
	g.record(d)
	q.reply.Rcode = dns.RcodeNameError
	if options := q.reply.IsEdns0(); options != nil {
		options.Option = append(options.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: "hutch " + d.Message()})
	}
}

// ask holds a use of the host's resolver to the sandbox's limits.
func (g *Gateway) ask(ctx context.Context, d egress.Decision, lookUp func(context.Context) error) error {
	defer g.resolving.Add(-1)
	if g.resolving.Add(1) > maxResolving {
		g.record(d.Deny(egress.OverLimit, fmt.Sprint(maxResolving, " look-ups at once")))
		return errOverLimit
	} else if !g.lookups.Allow() {
		g.record(d.Deny(egress.OverLimit, fmt.Sprint(g.judge.Load().Limits.DNSPerSecond, " look-ups a second")))
		return errOverLimit
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return lookUp(ctx)
}

func (g *Gateway) nearLookupLimit() bool {
	return g.resolving.Load() > maxResolving/2 || g.lookups.Tokens() < float64(g.lookups.Burst())/2
}

// answer completes the reply. The host's resolver gets a name and a type, and nothing else of the guest's packet.
func (g *Gateway) answer(ctx context.Context, q question) {
	if q.open == nil {
		return
	}
	d, kind := *q.open, q.query.Question[0].Qtype
	head := dns.RR_Header{Name: q.query.Question[0].Name, Rrtype: kind, Class: dns.ClassINET, Ttl: answerSeconds}
	isAddress, closed := kind == dns.TypeA || kind == dns.TypeAAAA, ""
	var addresses []netip.Addr
	// Most guests have no cache, and ask again for each connection. That is not to use up their limit.
	if isAddress && g.nearLookupLimit() {
		if addresses = g.latest(d.Name); len(addresses) > 0 {
			q.reply.Answer = addressRecords(head, addresses)
			g.record(d)
			return
		}
	}
	err := g.ask(ctx, d, func(ctx context.Context) (err error) {
		if isAddress {
			addresses, closed, err = g.resolve(ctx, d.Name)
			q.reply.Answer = addressRecords(head, addresses)
		} else if !g.host.Operator.Resolves {
			q.reply.Answer, err = otherRecords(ctx, head, absolute(d.Name))
		}
		return err
	})
	failure, fromResolver := errors.AsType[*net.DNSError](err)
	switch {
	case len(addresses) == 0 && closed != "":
		g.refuse(q, d.Deny(egress.ClosedRange, closed))
	case err == nil, fromResolver && failure.IsNotFound && !isAddress:
		g.record(d)
	case fromResolver && failure.IsNotFound:
		g.record(failed(d, "the host's resolver knows no such name"))
		q.reply.Rcode = dns.RcodeNameError
	case fromResolver:
		g.record(failed(d, "the host's resolver gave no answer"))
		fallthrough
	default:
		q.reply.Rcode = dns.RcodeServerFailure
	}
}

func addressRecords(head dns.RR_Header, addresses []netip.Addr) (records []dns.RR) {
	for _, address := range addresses {
		if address.Is4() && head.Rrtype == dns.TypeA {
			records = append(records, &dns.A{Hdr: head, A: address.AsSlice()})
		} else if address.Is6() && head.Rrtype == dns.TypeAAAA {
			records = append(records, &dns.AAAA{Hdr: head, AAAA: address.AsSlice()})
		}
	}
	return records
}

// otherRecords has none of the type HTTPS, which would let a client hide its server name.
func otherRecords(ctx context.Context, head dns.RR_Header, name string) (records []dns.RR, err error) {
	switch resolver := net.DefaultResolver; head.Rrtype {
	case dns.TypeSRV:
		var services []*net.SRV
		_, services, err = resolver.LookupSRV(ctx, "", "", name)
		for _, s := range services {
			records = append(records, &dns.SRV{Hdr: head, Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: s.Target})
		}
	case dns.TypeMX:
		var exchanges []*net.MX
		exchanges, err = resolver.LookupMX(ctx, name)
		for _, m := range exchanges {
			records = append(records, &dns.MX{Hdr: head, Preference: m.Pref, Mx: m.Host})
		}
	case dns.TypeTXT:
		var texts []string
		texts, err = resolver.LookupTXT(ctx, name)
		for _, text := range texts {
			records = append(records, textRecord(head, text))
		}
	}
	return records, err
}

// textRecord is raw, since dns.TXT would read backslashes as escapes.
func textRecord(head dns.RR_Header, text string) dns.RR {
	record := &dns.RFC3597{Hdr: head}
	for first := true; first || text != ""; first = false {
		length := min(len(text), 255)
		record.Rdata += fmt.Sprintf("%02x%x", length, text[:length])
		text = text[length:]
	}
	return record
}

// serveDNSDatagram runs on the card's reader, and so waits for nothing.
func (c *card) serveDNSDatagram(r route, packet []byte) {
	q, valid := c.consider(packet)
	reply := func() {
		c.answer(c.ctx, q)
		size := dns.MinMsgSize
		if options := q.query.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), maxUDPAnswerBytes)
		}
		q.reply.Truncate(size)
		if packed, err := q.reply.Pack(); err == nil {
			c.sendDatagram(r, packed)
		}
	}
	if valid && q.open == nil {
		reply()
	} else if valid {
		c.tasks.Go(reply)
	}
}

func (g *Gateway) serveDNSStream(ctx context.Context, guest net.Conn) {
	stream := &dns.Conn{Conn: guest}
	for guest.SetDeadline(time.Now().Add(dnsIdleTimeout)) == nil {
		packet, err := stream.ReadMsgHeader(nil)
		q, valid := g.consider(packet)
		if err != nil || !valid {
			return
		}
		g.answer(ctx, q)
		if q.reply.Truncate(dns.MaxMsgSize); stream.WriteMsg(q.reply) != nil {
			return
		}
	}
}
