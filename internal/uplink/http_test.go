package uplink

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestANodePostsAndDials(t *testing.T) {
	h, refusals := Handlers{}, map[string]error{"removed": ErrRemoved, "fault": errors.New("a private cause")}
	echo.Handle(h, func(_ context.Context, text string) (string, error) { return text, nil })
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == JoinPath {
			Answer(w, r, func(j Joining) (any, error) { return Identity{Name: j.Name}, refusals[j.Name] })
		} else if s, err := Accept(w, r); err == nil {
			s.Serve(context.Background(), h)
		}
	}))
	defer server.Close()
	address, config := server.Listener.Addr().String(), server.Client().Transport.(*http.Transport).TLSClientConfig
	var identity Identity
	post := func(path string, question any) error {
		return Post(t.Context(), address, config, path, question, &identity)
	}
	if err := post(JoinPath, Joining{Name: "one"}); err != nil || identity.Name != "one" {
		t.Errorf("joining gave %v, %v", identity, err)
	}
	for want, err := range map[error]error{
		ErrRemoved: post(JoinPath, Joining{Name: "removed"}), errs.Internal: post(JoinPath, Joining{Name: "fault"}), errs.Invalid: post("/no/upgrade", None{}),
	} {
		if !errors.Is(err, want) || strings.Contains(err.Error(), "private") {
			t.Errorf("got %v, and not %v", err, want)
		}
	}
	s := must(Dial(t.Context(), address, config))
	defer s.Close()
	if got, err := echo.Do(t.Context(), s, "hello"); got != "hello" {
		t.Errorf("a call gave %q, %v", got, err)
	}

	stranger := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }))
	defer stranger.Close()
	if _, err := Dial(t.Context(), stranger.Listener.Addr().String(), config); err == nil || !strings.Contains(err.Error(), "200 OK") {
		t.Errorf("a server that is no replica gave %v", err)
	}
}

func FuzzParseToken(f *testing.F) {
	good := Token{strings.Repeat("a", 64), []byte("\xff\xff\xfe secret")}
	if got, err := ParseToken(good.String()); err != nil || !reflect.DeepEqual(got, good) {
		f.Fatalf("%s gave %v, %v", good, got, err)
	}
	for _, seed := range []string{"", good.String(), good.String() + "=", good.String()[1:], Token{Pin: good.Pin}.String(), Token{strings.Repeat("\n", 64), good.Secret}.String()} {
		f.Add(seed)
	}
	refusal := second(ParseToken("")).Error()
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil && (!errors.Is(err, errs.Invalid) || err.Error() != refusal) {
			t.Errorf("it gave %v", err)
		} else if err == nil && (strings.Trim(token.Pin, "0123456789abcdef") != "" || !reflect.DeepEqual(must(ParseToken(token.String())), token)) {
			t.Errorf("it gave %#v", token)
		}
	})
}
