package gateway

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionThatWaitedLongForItsFirstRequestIsMadeAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for wait, wantFirst := range map[time.Duration]bool{time.Second: true, 5 * time.Second: false} {
			first, second := net.Pipe()
			dial := firstThen(first, func(context.Context) (net.Conn, error) { return second, nil })
			time.Sleep(wait)
			if got, err := dial(t.Context(), "", ""); err != nil || (got == first) != wantFirst {
				t.Errorf("after %v: got the first: %v, %v", wait, got == first, err)
			}
		}
	})
}

func TestAPathKeepsItsEscapes(t *testing.T) {
	for sent, want := range map[string]string{
		"/@a%2fb?c;d": "/@a%2fb?c;d", "/a%2Fb/c|{ü}#": "/a%2Fb/c%7C%7B%C3%BC%7D%23", "//a/../[b]%20": "//a/../[b]%20", "/\xff%2F": "/%FF%2F",
	} {
		in := httptest.NewRequest(http.MethodGet, sent, nil)
		r := &httputil.ProxyRequest{In: in, Out: in.Clone(t.Context())}
		if new(webProxy).rewrite(r); r.Out.URL.RequestURI() != want {
			t.Errorf("%q: got %q, want %q", sent, r.Out.URL.RequestURI(), want)
		}
	}
}
