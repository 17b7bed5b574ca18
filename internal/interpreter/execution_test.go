package interpreter

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/mask"
)

const (
	accepted = `{"type":"accepted"}` + "\n"
	ended    = `{"type":"end","count":1}` + "\n"
	failure  = `{"type":"error","error":{"name":"E","value":"hunter22"}}` + "\n"
	result   = `{"type":"result","result":{"data":{"text/plain":"hunter22","application/json":["hunter22"],"a+json":[1234],"image/png":"AA1234AA"}}}` + "\n"
)

// recording returns an execution that hides two values, and the events that it has emitted.
func recording() (*Execution, *[]apiv1.CodeEvent) {
	events, hide := &[]apiv1.CodeEvent{}, &mask.Mask{}
	hide.Add("hunter22")
	hide.Add("1234")
	return &Execution{Hide: hide, Emit: func(e apiv1.CodeEvent) error { *events = append(*events, e); return nil }}, events
}

func (x *Execution) feed(text string) error { return x.events.read(strings.NewReader(text), x.handle) }

func TestAHostileInterpreterIsRefused(t *testing.T) {
	for what, sent := range map[string]string{
		"no acceptance":    ended,
		"two":              accepted + accepted,
		"two errors":       accepted + failure + failure,
		"an empty error":   accepted + `{"type":"error"}` + "\n",
		"an empty result":  accepted + `{"type":"result","result":{}}` + "\n",
		"a host's event":   accepted + `{"type":"failure"}` + "\n",
		"a negative count": accepted + `{"type":"end","count":-1}` + "\n",
		"bad UTF-8":        accepted + "{\"type\":\"stdout\",\"text\":\"\xff\"}\n",
		"many forms":       accepted + `{"type":"result","result":{"data":{` + strings.Repeat(`"a":1,`, maxForms) + `"a":1}}}` + "\n",
		"many contexts":    accepted + `{"type":"stdout","contexts":[` + strings.Repeat("{},", maxContexts) + "{}]}\n",
		"an endless line":  accepted + strings.Repeat(" ", maxCallBytes),
		"endless lines":    accepted + strings.Repeat(`{"type":"stdout"}`+strings.Repeat(" ", 1<<20)+"\n", 20),
	} {
		x, _ := recording()
		if err := x.feed(sent); !errors.Is(err, errs.Guest) || errors.Is(err, errEnded) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestResultsAndErrorsAreMasked(t *testing.T) {
	x, events := recording()
	if err := x.feed(accepted + result + failure + ended); err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal((*events)[1:])
	want := `[{"type":"result","result":{"main":false,"data":{"application/json":["********"],"image/png":"AA1234AA","text/plain":"********"}}},` +
		`{"type":"error","error":{"name":"E","value":"********","traceback":""}}]`
	if string(got) != want || !x.End.OutputTruncated {
		t.Errorf("got %s and %+v", got, x.End)
	}
}

func TestOutputIsWholeAndMaskedWhereverItIsCutOff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"hunt", "er22", "€", "\n", "h"})).Draw(t, "pieces")
		lines := []string{accepted}
		for _, piece := range pieces {
			line, _ := json.Marshal(map[string]string{"type": "stdout", "text": piece})
			lines = append(lines, string(line)+"\n")
		}
		lines = append(lines, ended)
		x, events := recording()
		all := strings.Join(lines, "")
		if err := x.feed(all[:rapid.IntRange(0, len(all)-1).Draw(t, "cut")]); !errors.Is(err, errEnded) {
			t.Fatalf("a cut gave %v", err)
		} else if err := x.feed(strings.Join(lines[x.events.events:], "")); err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		for _, e := range *events {
			got.WriteString(e.Text)
		}
		if want := strings.ReplaceAll(strings.Join(pieces, ""), "hunter22", "********"); got.String() != want {
			t.Fatalf("got %q, want %q", got.String(), want)
		}
	})
}

func FuzzEvents(f *testing.F) {
	f.Add(accepted + result + failure + ended)
	f.Add(`{"type":"refusal","reason":"bad_directory","text":"\u001b"}` + "\n")
	f.Add(`{"type":"contexts","contexts":[{"id":"python","language":"python","cwd":"/"}]}` + "\n")
	f.Fuzz(func(t *testing.T, sent string) {
		x, events := recording()
		if err := x.feed(sent); err != nil && (errs.From(err).Class == errs.Internal || strings.Contains(err.Error(), "\x1b")) {
			t.Errorf("got %q", err)
		}
		if _, err := json.Marshal(*events); err != nil {
			t.Error(err)
		}
	})
}

func TestTheLayerHasAProgramAndItsModules(t *testing.T) {
	layer, err := Layer()
	modes := map[string]int64{}
	for in := tar.NewReader(bytes.NewReader(layer)); err == nil; {
		var header *tar.Header
		if header, err = in.Next(); err == nil {
			modes["/"+header.Name] = header.Mode
		}
	}
	if !errors.Is(err, io.EOF) || modes[Program] != 0o755 || modes["/"+modulesFolder+"/hutch_interpreter/__init__.py"] != 0o644 {
		t.Errorf("got %v and %v", err, modes)
	}
}
