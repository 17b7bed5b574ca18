package control

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const markedValue = "abcab"

// drawOutput gives a guest's events, in pieces that often hold a part of the value, and what each of the two files got.
func drawOutput(t *rapid.T) (events []Event, written [2]string) {
	parts := rapid.SampledFrom([]string{"a", "b", "c", "ab", "abc", "cab", "x", markedValue})
	for i := range rapid.IntRange(0, 12).Draw(t, "pieces") {
		kind, data := rapid.SampledFrom([]EventKind{EventStdout, EventStdout, EventStderr}).Draw(t, "file"), parts.Draw(t, "data")
		events, written[kind] = append(events, Event{Kind: kind, Seq: uint64(i + 1), Data: []byte(data)}), written[kind]+data
	}
	return append(events, Event{Kind: EventExit}), written
}

func redacted(events []Event, terminal bool, afterSeq uint64) (shown []Event, text [2]string) {
	r := newRedaction(maskOf([]string{markedValue}), terminal, afterSeq)
	for _, e := range events {
		shown = append(shown, r.apply(e)...)
	}
	for _, e := range shown {
		if e.Data != nil {
			text[e.Kind] += string(e.Data)
		}
	}
	return shown, text
}

func TestRedactionHoldsHoweverOutputIsSplitOrResumed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events, written := drawOutput(t)
		terminal := rapid.Bool().Draw(t, "terminal")
		shown, text := redacted(events, terminal, 0)
		for kind, got := range text {
			want := maskOf([]string{markedValue}).String(written[kind])
			if len(got) != len(want) || !terminal && got != want || strings.Count(got, "c") != strings.Count(want, "c") {
				t.Fatalf("%q came as %q", written[kind], got)
			}
		}
		for i, last := range shown[:len(shown)-1] {
			if rest, _ := redacted(events, terminal, last.Seq); !reflect.DeepEqual(rest, shown[i+1:]) {
				t.Fatalf("after %d came %+v, want %+v", last.Seq, rest, shown[i+1:])
			}
		}
	})
}

func TestTheEndOfAValueIsMaskedAfterAGap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events, written := drawOutput(t)
		lost := rapid.IntRange(0, len(events)-1).Draw(t, "lost")
		shown, text := redacted(slices.Concat([]Event{{Kind: EventGap, Seq: uint64(lost)}}, events[lost:]), false, 0)
		for kind, got := range text {
			want := maskOf([]string{markedValue}).String(written[kind])
			for i, b := range []byte(want[len(want)-len(got):]) {
				if b == '*' && got[i] != '*' {
					t.Fatalf("the end of %q came as %q", written[kind], got)
				}
			}
		}
		if reported := shown[0].Kind == EventGap && shown[len(shown)-1].Truncated; reported != (lost > 0) {
			t.Fatalf("%d were lost, and the client got %+v", lost, shown)
		}
	})
}

func TestATerminalEchoesAKeyThatCouldStartAValue(t *testing.T) {
	if _, text := redacted([]Event{{Kind: EventStdout, Seq: 1, Data: []byte("$ a")}}, true, 0); text[0] != "$ a" {
		t.Errorf("it showed %q", text[0])
	}
}
