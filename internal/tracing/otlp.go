package tracing

import (
	"log/slog"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of OTLP's fields, each after the name of its message.
const (
	requestResourceSpans = 1

	resourceSpansResource, resourceSpansScopeSpans = 1, 2
	resourceAttributes                             = 1
	scopeSpansScope, scopeSpansSpans               = 1, 2
	scopeName                                      = 1

	spanTraceID, spanID, spanParentID, spanName, spanKind = 1, 2, 4, 5, 6
	spanStart, spanEnd, spanAttributes, spanStatus        = 7, 8, 9, 15
	statusCode                                            = 3

	attributeKey, attributeValue     = 1, 2
	valueString, valueBool, valueInt = 1, 2, 3
)

// The values of its enumerations.
const (
	kindInternal, kindServer = 1, 2
	codeError                = 2
)

// message is a protocol buffer that is being written.
type message []byte

func (m message) bytes(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// text keeps a collector from refusing the whole batch for one bad byte.
func (m message) text(field protowire.Number, value string) message {
	return m.bytes(field, []byte(strings.ToValidUTF8(value, "\uFFFD")))
}

func (m message) number(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

func (m message) moment(field protowire.Number, at time.Time) message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), uint64(at.UnixNano()))
}

func (m message) attributes(field protowire.Number, attributes []slog.Attr) message {
	for _, a := range attributes {
		var value message
		switch {
		case a.Value.Kind() == slog.KindInt64:
			value = value.number(valueInt, uint64(a.Value.Int64()))
		case a.Value.Kind() == slog.KindBool:
			value = value.number(valueBool, protowire.EncodeBool(a.Value.Bool()))
		case a.Value.String() != "":
			value = value.text(valueString, a.Value.String())
		default:
			continue
		}
		m = m.bytes(field, message{}.text(attributeKey, a.Key).bytes(attributeValue, value))
	}
	return m
}

// encode gives an ExportTraceServiceRequest.
func encode(resource []slog.Attr, spans []Span) []byte {
	scoped := message{}.bytes(scopeSpansScope, message{}.text(scopeName, "hutch"))
	for _, span := range spans {
		scoped = scoped.bytes(scopeSpansSpans, span.encode())
	}
	return message{}.bytes(requestResourceSpans,
		message{}.bytes(resourceSpansResource, message{}.attributes(resourceAttributes, resource)).bytes(resourceSpansScopeSpans, scoped))
}

func (s Span) encode() message {
	kind := uint64(kindInternal)
	if s.Request {
		kind = kindServer
	}
	m := message{}.bytes(spanTraceID, s.TraceID[:]).bytes(spanID, s.SpanID[:]).text(spanName, s.Name).number(spanKind, kind).
		moment(spanStart, s.Began).moment(spanEnd, s.Ended).attributes(spanAttributes, s.Attributes)
	if s.Parent != [8]byte{} {
		m = m.bytes(spanParentID, s.Parent[:])
	}
	if s.Failed {
		m = m.bytes(spanStatus, message{}.number(statusCode, codeError))
	}
	return m
}
