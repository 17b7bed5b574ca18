// Package tracing sends spans to an OpenTelemetry collector, by OTLP over HTTP.
//
// It writes the few messages that it needs by itself: OpenTelemetry's exporter for HTTP links gRPC too.
package tracing

import (
	"encoding/hex"
	"regexp"
)

// Header carries a Context, as W3C's Trace Context has it.
const Header = "Traceparent"

// Context is a span's place in a trace. The zero value is none.
type Context struct {
	TraceID [16]byte
	SpanID  [8]byte
	Sampled bool
}

var traceparent = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-|$)`)

// Parse gives the zero value for what is not a valid traceparent. A later version may have more fields.
func Parse(text string) (c Context) {
	parts := traceparent.FindStringSubmatch(text)
	if parts == nil || parts[1] == "ff" || parts[1] == "00" && parts[5] != "" {
		return Context{}
	}
	fields, _ := hex.DecodeString(parts[2] + parts[3] + parts[4]) // the pattern has checked them
	c = Context{[16]byte(fields), [8]byte(fields[16:]), fields[24]&1 != 0}
	if c.TraceID == [16]byte{} || c.SpanID == [8]byte{} {
		return Context{}
	}
	return c
}

// String gives a traceparent, or "" for the zero value.
func (c Context) String() string {
	if c == (Context{}) {
		return ""
	}
	flags := "-00"
	if c.Sampled {
		flags = "-01"
	}
	return "00-" + c.Trace() + "-" + hex.EncodeToString(c.SpanID[:]) + flags
}

// Trace gives the trace's ID, as collectors show it.
func (c Context) Trace() string { return hex.EncodeToString(c.TraceID[:]) }
