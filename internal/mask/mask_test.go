package mask

import (
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func of(secrets ...string) *Mask {
	m := &Mask{}
	for _, secret := range secrets {
		m.Add(secret)
	}
	return m
}

// inPieces cuts a text at those lengths.
func inPieces(text string, lengths []byte) io.Reader {
	var pieces []io.Reader
	for _, length := range lengths {
		at := min(int(length), len(text))
		pieces, text = append(pieces, strings.NewReader(text[:at])), text[at:]
	}
	return io.MultiReader(append(pieces, iotest.DataErrReader(strings.NewReader(text)))...)
}

func TestEachByteOfASecretBecomesAStar(t *testing.T) {
	for _, c := range [][3]string{
		{"", "a text", "a text"}, {"key", "", ""}, {"key", "key, ke, keykey", "***, ke, ******"}, {"clé", "la clé.", "la ****."},
		{"aba", "ababab", "*****b"}, {"abcd,cdef", "abcdef", "******"}, {"bc,abcd", "abcd abc", "**** a**"},
		{" key\t", "Bearer key.", "Bearer ***."}, {"abcd", "YWJjZA==", "YWJjZA=="},
	} {
		if got := of(strings.Split(c[0], ",")...).String(c[1]); got != c[2] {
			t.Errorf("%q in %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestASecretIsMaskedAsCommonLibrariesEncodeIt(t *testing.T) {
	m := of(`k/+= "'<é😀`)
	for library, encoded := range map[string]string{
		"JSON.stringify":   `k/+= \"'<é😀`,
		"json.Marshal":     `k/+= \"'\u003cé😀`,
		"json.dumps":       `k/+= \"'<\u00e9\ud83d\ude00`,
		"json_encode":      `k\/+= \"'<\u00e9\ud83d\ude00`,
		"EscapeString":     `k/+= &#34;&#39;&lt;é😀`,
		"html.escape":      `k/+= &quot;&#x27;&lt;é😀`,
		"CGI.escapeHTML":   `k/+= &quot;&#39;&lt;é😀`,
		"QueryEscape":      `k%2F%2B%3D+%22%27%3C%C3%A9%F0%9F%98%80`,
		"lower-case query": `k%2f%2b%3d+%22%27%3c%c3%a9%f0%9f%98%80`,
		"PathEscape":       `k%2F+=%20%22%27%3C%C3%A9%F0%9F%98%80`,
		"rawurlencode":     `k%2F%2B%3D%20%22%27%3C%C3%A9%F0%9F%98%80`,
		"quote":            `k/%2B%3D%20%22%27%3C%C3%A9%F0%9F%98%80`,
	} {
		if got := m.String(encoded); got != strings.Repeat("*", len(encoded)) {
			t.Errorf("%s: got %s", library, got)
		}
	}
}

func TestASecretOfSeveralLinesIsMaskedInQuotes(t *testing.T) {
	m := of("k/&é\n\"'")
	for library, encoded := range map[string]string{
		"JSON.stringify": `k/&é\n\"'`, "json.dumps": `k/&\u00e9\n\"'`, "json_encode": `k\/&\u00e9\n\"'`, "repr": `k/&é\n"\'`,
	} {
		if got := m.String(encoded); got != strings.Repeat("*", len(encoded)) {
			t.Errorf("%s: got %s", library, got)
		}
	}
}

func TestASecretIsMaskedWhereverItLiesInBase64(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringN(minEncodedBytes, 40, -1).Draw(t, "secret")
		text := []byte(rapid.String().Draw(t, "before") + secret + rapid.String().Draw(t, "after"))
		standard := base64.StdEncoding.EncodeToString(text)
		for _, encoded := range []string{standard, escapeSlashes(standard), base64.RawURLEncoding.EncodeToString(text)} {
			if got := of(secret).String(encoded); strings.Count(got, "*") < 8*len(secret)/6-1 {
				t.Fatalf("got %s", got)
			}
		}
	})
}

func TestASecretIsFoundInAHeadersName(t *testing.T) {
	if m := of("sk-abcDEF"); !m.Within("X-Sk-Abcdef") || m.Within("X-Sk-Abcde") {
		t.Error("want only the whole secret found, in any case")
	}
}

func expectSameAsWhole(t interface{ Fatalf(string, ...any) }, m *Mask, text string, lengths []byte) {
	want := m.String(text)
	if got, err := io.ReadAll(m.Reader(inPieces(text, lengths), 0)); err != nil || string(got) != want {
		t.Fatalf("got %.200q, %v; want %.200q", got, err, want)
	}
	got, err := io.ReadAll(iotest.OneByteReader(m.Reader(inPieces(text, lengths), 3)))
	if err != nil || len(got) != len(text) {
		t.Fatalf("got %d bytes of %d in a conversation, %v", len(got), len(text), err)
	}
	for i := range got {
		if got[i] != want[i] && got[i] != text[i] {
			t.Fatalf("got %.200q in a conversation, want %.200q", got, want)
		}
	}
}

func TestAStreamIsMaskedAsAWholeHoweverItIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab/]{1,9}`), 1, 3).Draw(t, "secrets")
		parts := rapid.SliceOf(rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[ab/c]{1,4}`))).Draw(t, "parts")
		expectSameAsWhole(t, of(secrets...), strings.Join(parts, ""), rapid.SliceOf(rapid.ByteRange(0, 9)).Draw(t, "lengths"))
	})
}

func TestASecretLongerThanAReadIsMasked(t *testing.T) {
	secret := "<" + strings.Repeat("k", 2*readBytes) + ">"
	expectSameAsWhole(t, of(secret), "a"+secret+"b", nil)
}

func TestOnlyWhatMayStartASecretIsHeldBack(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		leakBytes  int
		text, want string
	}{
		{0, "data: 1\n\n", "data: 1\n\n"}, {0, "a s", "a "}, {0, "a secre", "a "}, {0, "a secret", "a ******"}, {3, "a sec", "a sec"}, {3, "a secr", "a "},
	} {
		masked := of("secret").Reader(io.MultiReader(strings.NewReader(c.text), iotest.ErrReader(broken)), c.leakBytes)
		first := make([]byte, 100)
		n, _ := masked.Read(first)
		if rest, err := io.ReadAll(masked); string(first[:n]) != c.want || len(rest) > 0 || !errors.Is(err, broken) {
			t.Errorf("%+v: got %q, then %q, %v", c, first[:n], rest, err)
		}
	}
}

func TestAConversationShowsNoMoreOfASecretThanItMay(t *testing.T) {
	got, err := io.ReadAll(of("secret").Reader(iotest.OneByteReader(strings.NewReader("a secret, a sec")), 3))
	if err != nil || string(got) != "a sec***, a sec" {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzReader(f *testing.F) {
	f.Add("secret", "a se", "cret", []byte{3, 2, 1})
	f.Add("aaaa", "aa", "aaa", []byte{1, 1, 1, 1, 1})
	f.Add("\xff\"/ é*long", "", "\xff", []byte{0, 5})
	f.Fuzz(func(t *testing.T, secret, before, after string, lengths []byte) {
		m, text := of(secret), before+secret+after
		if got := m.String(text); len(got) != len(text) || strings.Trim(got[len(before):][:len(secret)], "*") != "" {
			t.Fatalf("got %q", got)
		}
		expectSameAsWhole(t, m, text, lengths)
	})
}
