package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/mask"
)

const token, stars = "sk-hunter2", "**********"

var placeholder = egress.Placeholder("key")

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func hidingToken() *mask.Mask {
	hidden := &mask.Mask{}
	hidden.Add(token)
	return hidden
}

var swaps = map[string]string{
	"Bearer " + placeholder: "Bearer " + token, placeholder + placeholder: token + placeholder, "Basic " + placeholder: "Basic " + token,
	basic("git:" + placeholder): basic("git:" + token), basic(placeholder + ":"): basic(token + ":"),
	"bASIC  " + basic(placeholder)[6:]: "bASIC " + basic(token)[6:], basic("me:mine"): basic("me:mine"), "Basic": "Basic", "": "",
}

func TestAPlaceholderIsSwappedOnceAndInsideBasicAuth(t *testing.T) {
	for text, want := range swaps {
		if got := swap(text, placeholder, token, &mask.Mask{}); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestAShortSecretInBasicAuthIsMaskedToo(t *testing.T) {
	hidden := &mask.Mask{}
	hidden.Add("abcd")
	if got := hidden.String(swap(basic("me:"+placeholder), placeholder, "abcd", hidden)); got != "Basic ************" {
		t.Errorf("got %q", got)
	}
}

func FuzzSwap(f *testing.F) {
	for text := range swaps {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hidden := hidingToken()
		sent := swap(text, placeholder, token, hidden)
		echo := hidden.String(sent)
		if len(sent) > len(text) || sent != text && echo == sent || strings.Contains(echo, token) {
			t.Errorf("sent %q, and its echo is %q", sent, echo)
		}
	})
}

func TestOnlyTheRulesThatCoverARequestPutSecretsInIt(t *testing.T) {
	values := map[string]string{"key": token, "first": "one", "second": "two"}
	rules := []egress.SecretRule{
		{PathPrefix: "/v1", Headers: []egress.Header{{Name: "Authorization", Secret: "first", Prefix: "Bearer "}}},
		{Methods: []string{"POST"}, Headers: []egress.Header{{Name: "Authorization", Secret: "second"}}},
		{PathPrefix: "/one", Swaps: []egress.Swap{{Secret: "key", Header: "X-Key"}}},
		{PathPrefix: "/any", Swaps: []egress.Swap{{Secret: "key"}}},
	}
	for line, want := range map[string]struct {
		authorization, key []string
		used               string
	}{
		"GET /":       {[]string{placeholder, "b"}, []string{"a", placeholder}, ""},
		"GET /v1/../": {[]string{placeholder, "b"}, []string{"a", placeholder}, ""},
		"POST /v1":    {[]string{"Bearer one"}, []string{"a", placeholder}, "first"},
		"GET /one":    {[]string{placeholder, "b"}, []string{"a", token}, "key"},
		"GET /any":    {[]string{token, "b"}, []string{"a", token}, "key"},
		"POST /any":   {[]string{"two"}, []string{"a", token}, "key second"},
	} {
		method, target, _ := strings.Cut(line, " ")
		r := httptest.NewRequest(method, target+"?"+placeholder, nil)
		r.Header = http.Header{"Authorization": {placeholder, "b"}, "X-Key": {"a", placeholder}}
		used := strings.Join(inject(r, rules, values, &mask.Mask{}), " ")
		if used != want.used || r.URL.RawQuery != placeholder ||
			!reflect.DeepEqual(r.Header, http.Header{"Authorization": want.authorization, "X-Key": want.key}) {
			t.Errorf("%s: got %v, with %q", line, r.Header, used)
		}
	}
}

// answerBody can be written, as that of an upgrade can.
type answerBody struct {
	*bytes.Buffer
	closed bool
}

func (b *answerBody) Close() error {
	b.closed = true
	return nil
}

func (*answerBody) CloseWrite() error { return nil }

func answerOf(coding string, data []byte) (http.Response, *answerBody) {
	body := &answerBody{Buffer: bytes.NewBuffer(data)}
	return http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Encoding": {coding}}, ContentLength: int64(len(data)), Body: body,
		Request: &http.Request{Method: http.MethodGet},
	}, body
}

func compressed(t testing.TB, text string) map[string][]byte {
	t.Helper()
	var asGzip, asZlib, asZstd bytes.Buffer
	encoder, err := zstd.NewWriter(&asZstd, zstd.WithEncoderConcurrency(1))
	check(t, err)
	for _, w := range []io.WriteCloser{gzip.NewWriter(&asGzip), zlib.NewWriter(&asZlib), encoder} {
		_, err := io.WriteString(w, text)
		check(t, err)
		check(t, w.Close())
	}
	return map[string][]byte{"": []byte(text), "identity": []byte(text), "GZIP": asGzip.Bytes(), "deflate": asZlib.Bytes(), "zstd": asZstd.Bytes()}
}

func TestAnEchoIsMaskedInHeadersBodyAndTrailersThoughCompressed(t *testing.T) {
	const text = "you sent " + token
	for coding, data := range compressed(t, text) {
		response, body := answerOf(coding, data)
		response.Header.Set("Location", "/?"+token)
		response.Header.Set("X-"+token, "1")
		check(t, conceal(&response, hidingToken()))
		got, err := io.ReadAll(response.Body)
		check(t, err)
		response.Trailer = http.Header{"Echo": {token}}
		check(t, response.Body.Close())
		if string(got) != "you sent "+stars || response.Header.Get("Location") != "/?"+stars || response.Header.Get("X-"+token) != "" ||
			response.Trailer.Get("Echo") != stars || !body.closed {
			t.Errorf("%q: got %q in %+v", coding, got, response)
		}
		if string(data) != text && (response.ContentLength != -1 || response.Header.Get("Content-Encoding") != "") {
			t.Errorf("%q: the answer is still said to be compressed: %+v", coding, response)
		}
	}
}

func TestAnAnswerThatCannotBeSearchedIsNotPassedOn(t *testing.T) {
	for _, coding := range []string{"br", "gzip", "deflate", "gzip, gzip"} {
		if response, body := answerOf(coding, []byte(token)); conceal(&response, hidingToken()) == nil || !body.closed {
			t.Errorf("%s: got %+v", coding, response)
		}
	}
	response, _ := answerOf("br", nil)
	response.Request.Method, response.ContentLength = http.MethodHead, 100
	check(t, conceal(&response, hidingToken()))
}

func TestAnUpgradedConnectionIsMaskedAndStillWritable(t *testing.T) {
	response, _ := answerOf("", nil)
	response.StatusCode = http.StatusSwitchingProtocols
	check(t, conceal(&response, hidingToken()))
	_, err := io.WriteString(response.Body.(io.Writer), token)
	check(t, err)
	if got, err := io.ReadAll(response.Body); err != nil || string(got) != stars {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzConceal(f *testing.F) {
	for coding, data := range compressed(f, "you sent "+token) {
		f.Add(coding, data)
	}
	hidden := hidingToken()
	f.Fuzz(func(t *testing.T, coding string, data []byte) {
		response, body := answerOf(coding, bytes.Clone(data))
		if conceal(&response, hidden) == nil {
			if got, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)); bytes.Contains(got, []byte(token)) {
				t.Errorf("got %q", got)
			}
			check(t, response.Body.Close())
		}
		if !body.closed {
			t.Error("the body was left open")
		}
	})
}
