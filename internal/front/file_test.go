package front

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// FuzzParseRange holds every range that is honoured to what net/http makes of it.
func FuzzParseRange(f *testing.F) {
	for _, spec := range []string{"0-0", "2-5", "2-", "-3", "-30", "-0", "9-99", "10-", "0-9223372036854775807", "5-2", "1-2,4-5", "-", "a-b"} {
		f.Add("bytes=" + spec)
	}
	const content = "0123456789"
	f.Fuzz(func(t *testing.T, header string) {
		span, ranged := parseRange(header)
		offset, length := span.Within(int64(len(content)))
		if !ranged {
			if length != int64(len(content)) {
				t.Errorf("%q gives %d bytes, and is no range", header, length)
			}
			return
		}
		request, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Range", header)
		http.ServeContent(reply, request, "", time.Time{}, bytes.NewReader([]byte(content)))
		want := reply.Body.String()
		if reply.Code != http.StatusPartialContent {
			want = ""
		}
		if got := content[offset:][:length]; got != want {
			t.Errorf("%q gives %q, want %q", header, got, want)
		}
	})
}
