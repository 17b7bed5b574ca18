package main

import (
	"strings"
	"testing"
)

func TestSummarize(t *testing.T) {
	const passed = `{"Action":"output","Package":"p","Test":"A","Output":"quiet\n"}{"Action":"pass","Package":"p","Test":"A"}`
	for _, c := range []struct {
		events, shown string
		fails         bool
	}{
		{passed + `{"Action":"output","Package":"p","Test":"B","Output":"no KVM\n"}{"Action":"skip","Package":"p","Test":"B"}`, "no KVM", false},
		{passed + `{"Action":"output","Package":"p","Test":"B","Output":"timed out\n"}{"Action":"fail","Package":"p"}`, "timed out", true},
		{"", "0 passed", true},
	} {
		var out strings.Builder
		err := summarize(strings.NewReader(c.events), &out)
		if (err != nil) != c.fails || !strings.Contains(out.String(), c.shown) || strings.Contains(out.String(), "quiet") {
			t.Errorf("%s gave %v: %s", c.events, err, &out)
		}
	}
}
