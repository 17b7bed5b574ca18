package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func FuzzReadFrame(f *testing.F) {
	for _, seed := range [][]byte{appendFrame(nil, plainFrame, "a"), appendFrame(nil, lastFrame, 1), {0, 255, 255, 255, 255}, {0, 0}, {}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var message json.RawMessage
		in := bytes.NewReader(stream)
		switch err := readFrame(in, &message); {
		case errors.Is(err, io.EOF) != (len(stream) == 0):
			t.Errorf("%q gives %v", stream, err)
		case err == nil && !bytes.Equal(bytes.TrimSpace(stream[frameHeadBytes:len(stream)-in.Len()]), message):
			t.Errorf("%q gives %q", stream, message)
		case err != nil && len(stream) > 0 && errs.From(err).Class == errs.Internal:
			t.Errorf("%q gives the internal error %v", stream, err)
		}
	})
}

func TestAnyMetadataSurvivesItsEscapes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, inner := rapid.MapOf(rapid.StringN(1, -1, -1), rapid.String()).Draw(t, "metadata"), url.Values{}
		for key, value := range want {
			inner.Set(url.PathEscape(key), url.PathEscape(value))
		}
		if got, err := parseMetadata(inner.Encode()); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

// FuzzNetwork holds settings that are accepted to this: what is shown of them is accepted too, and means the same.
func FuzzNetwork(f *testing.F) {
	for _, seed := range []string{
		`{}`, `{"allowOut":["*.A.test","203.0.113.1/32"],"denyOut":["0.0.0.0/0","203.0.113.0/24"]}`, `{"allowOut":["0.0.0.0/0"],"denyOut":["0.0.0.0/0"]}`,
		`{"rules":{"*.test":[{"transform":{"headers":{"a":"x ${e2b.secrets.k} y","b":"${e2b"}}},{}]}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var asked egressSettings
		if decodeJSON([]byte(text), &asked) != nil {
			return
		}
		first, err := asked.policy(nil)
		if err != nil {
			return
		}
		second, err := presentNetwork(store.Settings{Network: first}).policy(nil)
		if err != nil || first.Default != second.Default || len(first.Allow) != len(second.Allow) || !sameSecrets(first, second) {
			t.Errorf("%s is %+v, and then %+v, %v", text, first, second, err)
		}
	})
}

func sameSecrets(a, b *egress.Policy) bool {
	names := func(p *egress.Policy) map[string]bool {
		all := map[string]bool{}
		for _, rule := range p.SecretRules {
			for _, name := range rule.Secrets() {
				all[rule.Host+" "+name] = true
			}
		}
		return all
	}
	return maps.Equal(names(a), names(b))
}

func TestARefusedHeaderIsNotRepeated(t *testing.T) {
	for _, value := range []string{"hidden ${e2b.secrets.a}${e2b.secrets.b}", "hidden ${e2b.identity.tokens.a}", "hidden\n"} {
		var rule networkRule
		rule.Transform.Headers = map[string]string{"A": value}
		_, err := egressSettings{Rules: map[string][]networkRule{"a.test": {rule}}}.policy(nil)
		if !errors.Is(err, errs.Invalid) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%q gives %v", value, err)
		}
	}
}

func TestAPartKeepsItsPath(t *testing.T) {
	for sent, want := range map[string]string{
		`"d/a\(b"`: `d/a\(b`, `"end\"`: `end\`, `"end\\"`: `end\`, `"q%22%0A%41"`: "q\"\n%41", `"d/q\"x"`: `d/q"x`, `bare`: "bare",
	} {
		if got, isFile := pathOf(`form-data; name="file"; filename=` + sent); got != want || !isFile {
			t.Errorf("%s gives %q, %v", sent, got, isFile)
		}
	}
	if _, isFile := pathOf(`form-data; name="other"; filename="a"`); isFile {
		t.Error("a part of another name is taken for a file")
	}
}

func TestASandboxWhoseNodeIsLostClaimsToKeepNothing(t *testing.T) {
	for reason, mode := range map[string]string{"guest_panic": "filesystem", apiv1.ReasonNodeLost: ""} {
		var s control.Sandbox
		s.State, s.Reason = store.Failed, reason
		if shown := presentDetail(s); shown.State != statePaused || shown.PauseMode != mode {
			t.Errorf("%s shows as %s, with the mode %q", reason, shown.State, shown.PauseMode)
		}
	}
}
