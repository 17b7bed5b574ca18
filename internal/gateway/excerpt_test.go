package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func serveRange(r *http.Request, text string) http.Response {
	w := httptest.NewRecorder()
	http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(text))
	return http.Response{StatusCode: w.Code, Header: w.Header(), ContentLength: int64(w.Body.Len()), Body: io.NopCloser(w.Body), Request: r}
}

func describeRange(t *testing.T, response http.Response) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	check(t, response.Body.Close())
	if response.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return "416 " + response.Header.Get("Content-Range")
	}
	return fmt.Sprintln(response.StatusCode, response.Header.Get("Content-Range"), response.Header.Get("Content-Length"), string(body))
}

func TestEachRangeIsThatOfTheMaskedWhole(t *testing.T) {
	const text = "the alphabet begins with abcdefg, " + token + " is the key, and it ends with xyz"
	hidden, ranges := hidingToken(), map[string]bool{"0-3,36-39": false, "9-2": false, "-": false, "-0": false, "0-" + strings.Repeat("9", 19): false}
	for at := range len(text) + 20 {
		for _, span := range []string{fmt.Sprint(at, "-", at), fmt.Sprint(at, "-", at+5), fmt.Sprint(at, "-"), fmt.Sprint("-", at+1)} {
			ranges[span] = true
		}
	}
	for span, kept := range ranges {
		for _, method := range []string{http.MethodGet, http.MethodHead} {
			r, plain := httptest.NewRequest(method, "/", nil), httptest.NewRequest(method, "/", nil)
			if r.Header.Set("Range", "bytes="+span); kept {
				plain.Header = r.Header.Clone()
			}
			asked := widen(r.Header, int64(hidden.Longest()))
			response := serveRange(r, text)
			check(t, conceal(&response, hidden))
			check(t, asked.narrow(&response))
			if got, want := describeRange(t, response), describeRange(t, serveRange(plain, hidden.String(text))); got != want {
				t.Errorf("%s %s: got %q, want %q", method, span, got, want)
			}
		}
	}
}

func TestARangeWithoutItsMarginsIsShortenedOrRefused(t *testing.T) {
	for given, want := range map[string]string{"bytes 10-45/99": "bytes 20-35/99", "bytes 10-25/99": "", "bytes 15-60/99": "", "": ""} {
		response, body := answerOf("", make([]byte, 99))
		response.StatusCode = http.StatusPartialContent
		response.Header.Set("Content-Range", given)
		err := widen(http.Header{"Range": {"bytes=20-50"}}, 10).narrow(&response)
		if got := response.Header.Get("Content-Range"); (err != nil) != (want == "") || err == nil && got != want || body.closed != (err != nil) {
			t.Errorf("%q: got %q, %v", given, got, err)
		}
	}
}
