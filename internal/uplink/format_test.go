package uplink

import (
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const formatFile = "testdata/protocol1.txt"

var update = flag.Bool("update", false, "add what is new to "+formatFile)

// format has a line for each fact that a neighbouring release relies on.
type format struct {
	lines []string
	types map[reflect.Type]bool
}

func (f *format) add(words ...any) {
	f.lines = append(f.lines, strings.TrimSpace(fmt.Sprintln(words...)))
}

// shape says how JSON has a type, and adds the fields of the structures in it.
func (f *format) shape(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[json.Marshaler]()), t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return "as " + t.String()
	case kind == reflect.Pointer:
		return f.shape(t.Elem())
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "base64"
	case kind == reflect.Slice, kind == reflect.Array:
		return "list of " + f.shape(t.Elem())
	case kind == reflect.Map:
		return "map of " + f.shape(t.Elem())
	case kind != reflect.Struct:
		return kind.String()
	case !f.types[t]:
		f.types[t] = true
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				f.add(t, name, f.shape(field.Type))
			} else if name == "" && field.IsExported() && !field.Anonymous {
				f.add(t, "UNTAGGED", field.Name)
			}
		}
	}
	return t.String()
}

func (c Call[Question, Answer]) describe(f *format) {
	f.add("call", c, f.shape(reflect.TypeFor[Question]()), "gives", f.shape(reflect.TypeFor[Answer]()))
}
func (f Feed[Question]) describe(to *format) {
	to.add("feed", f, to.shape(reflect.TypeFor[Question]()))
}
func (t Tunnel[Question]) describe(f *format) {
	f.add("tunnel", t, f.shape(reflect.TypeFor[Question]()))
}

func TestTheProtocolOnlyGrows(t *testing.T) {
	calls := []interface{ describe(*format) }{
		Admit, Beat, Inventory, Permit, Renew, Leave, Tell, Secret, List, Fetch, Status, Create, Pause, Suspend, Stop, Wake, Delete, Remove, Snapshot, Rollback,
		Enforce, Receive, ReceiveVolumes, FormatVolume, Survey, Send, AwaitRoom, Lend, Observe,
	}
	if declared := regexp.MustCompile(`(?m)^\t\w+ +(Call|Feed|Tunnel)\[`).FindAll(must(os.ReadFile("calls.go")), -1); len(declared) != len(calls) {
		t.Errorf("calls.go has %d calls, and this test %d", len(declared), len(calls))
	}
	f := &format{types: map[reflect.Type]bool{}}
	for _, call := range calls {
		call.describe(f)
	}
	for _, message := range []any{request{}, reply{}, Joining{}, Identity{}} {
		f.shape(reflect.TypeOf(message))
	}
	for name := range sentinels {
		f.add("sentinel", name)
	}
	f.add("http", protocol, JoinPath, ReplicasPath, LinkPath, tokenPrefix)

	pinned := slices.DeleteFunc(strings.Split(string(must(os.ReadFile(formatFile))), "\n"), func(line string) bool { return line == "" })
	for _, line := range pinned {
		if !slices.Contains(f.lines, line) {
			t.Errorf("an earlier release relies on: %s", line)
		}
	}
	for _, line := range f.lines {
		if strings.Contains(line, "UNTAGGED") {
			t.Errorf("give it a JSON name: %s", line)
		} else if !slices.Contains(pinned, line) && !*update {
			t.Errorf("this is new, so see that an earlier release can do without it, and run the test with -update: %s", line)
		}
	}
	if *update && !t.Failed() {
		must(0, os.WriteFile(formatFile, []byte(strings.Join(slices.Sorted(slices.Values(f.lines)), "\n")+"\n"), 0o644))
	}
}
