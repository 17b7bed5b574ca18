package webhook

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The vector is that of the Standard Webhooks libraries' own tests.
func TestThePublishedVector(t *testing.T) {
	key, err := base64.StdEncoding.DecodeString("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
	check(t, err)
	header := http.Header{}
	sign(header, "msg_p5jXN8AQM9LWM0D4loKWxJek", time.Unix(1614265330, 0), []byte(`{"test": 2432232314}`), [][]byte{key})
	if got := header.Get("webhook-signature"); got != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" {
		t.Errorf("got %s", got)
	}
}

var urls = map[string]string{
	"https://Example.com./a?b": "example.com:443", "http://example.com:81": "example.com:81", "HTTP://bücher.example": "xn--bcher-kva.example:80",
	"http://[::ffff:203.0.113.7]/": "203.0.113.7:80", "https://[2001:db8::1]:1": "[2001:db8::1]:1",
	"": "", "example.com/hidden": "", "ftp://example.com/hidden": "", "http:///hidden": "", "http:hidden": "", "http://a:hidden@example.com": "",
	"http://example.com:0": "", "http://example.com:65536": "", "http://example.com/#": "", "http://example.com/?hidden a": "", "http://example.com/\x00": "",
	"http://2130706433": "", "http://0x7f.1": "", "http://[fe80::1%25lo]": "", "http://*.example.com": "",
	"http://example.com/" + strings.Repeat("hidden", 400): "",
}

func TestParseURL(t *testing.T) {
	for text, want := range urls {
		target, err := ParseURL(text)
		if want == "" && (!errors.Is(err, errs.Invalid) || strings.Contains(err.Error(), "hidden")) ||
			want != "" && (err != nil || target.Decision().Destination() != want) {
			t.Errorf("%.64q gave %+v, %v", text, target, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for text := range urls {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := ParseURL(text)
		if err != nil {
			return
		}
		again, err := ParseURL((&url.URL{Scheme: "http", Host: target.Decision().Destination()}).String())
		if _, sendable := http.NewRequest(http.MethodPost, text, nil); err != nil || sendable != nil || again.Decision() != target.Decision() {
			t.Errorf("%q is %+v, and then %+v: %v, %v", text, target, again, err, sendable)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	known := map[string]time.Duration{
		"": 0, "-1": 0, "soon": 0, "90": 90 * time.Second, "99999999999999999999999": longestPause,
		"Tue, 01 Jan 2030 00:02:00 GMT": 2 * time.Minute, "Sat, 01 Jan 2000 00:00:00 GMT": 0, "Fri, 31 Dec 9999 00:00:00 GMT": longestPause,
	}
	for text := range known {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := parseRetryAfter(text, now)
		if want, has := known[text]; has && got != want || got < 0 || got > longestPause {
			t.Errorf("%q gave %s", text, got)
		}
	})
}

func TestRetriesLastAboutADayAndComeNoSoonerThanAsked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		asked := rapid.SampledFrom([]time.Duration{0, time.Minute, longestPause}).Draw(t, "Retry-After")
		d, start := store.Delivery{State: apiv1.DeliveryPending}, time.Now()
		now := start
		for d.State == apiv1.DeliveryPending {
			result := Result{RetryAfter: asked}
			result.Status = rapid.SampledFrom([]int{0, 101, 301, 404, 429, 500}).Draw(t, "status")
			if d = Settle(d, result, now); d.State == apiv1.DeliveryPending {
				if d.DueAt.Sub(now) < max(asked, time.Second) {
					t.Fatalf("a pause of %s", d.DueAt.Sub(now))
				}
				now = d.DueAt
			}
		}
		if took := now.Sub(start); d.State != apiv1.DeliveryFailed || !d.DueAt.IsZero() || len(d.Attempts) != len(pauses)+1 ||
			took < 18*time.Hour || asked <= time.Minute && took > 29*time.Hour {
			t.Fatalf("after %s: %+v", took, d)
		}
	})
}

func TestAReceiverCannotLeadAnAttemptOn(t *testing.T) {
	pages := http.NewServeMux()
	pages.Handle("/away", http.RedirectHandler("/landed", http.StatusTemporaryRedirect))
	pages.HandleFunc("/landed", func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	pages.HandleFunc("/headers", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("A", strings.Repeat("a", 2*maxHeaderBytes))
	})
	pages.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1<<16))
		}
	})
	server := httptest.NewServer(pages)
	defer server.Close()
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
	for path, want := range map[string]int{"/away": http.StatusTemporaryRedirect, "/headers": 0, "/endless": http.StatusOK} {
		if got := (Receiver{URL: server.URL + path, Dial: dial}).Send(t.Context(), apiv1.WebhookEvent{}); got.Status != want || (got.Error == "") == (want == 0) {
			t.Errorf("%s gave %+v", path, got)
		}
	}
}

// The bubble has a clock of its own, and also fails for a goroutine that is left.
func TestASilentReceiverIsGivenUp(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go io.Copy(io.Discard, far) //nolint:errcheck // it ends with the connection
			receiver := Receiver{URL: scheme + "://example.test", Dial: func(context.Context) (net.Conn, error) { return near, nil }}
			if got := receiver.Send(t.Context(), apiv1.WebhookEvent{}); got.Error != "no answer in time" {
				t.Errorf("%s gave %+v", scheme, got)
			}
		})
	}
}

func TestTwoServersShareTheWorkAndAStuckReceiverHoldsUpNoOther(t *testing.T) {
	const sandboxes, each = 3 * maxAtOnce, 2
	records, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	check(t, err)
	defer records.Close()
	var events []apiv1.WebhookEvent
	for i := range sandboxes * each {
		events = append(events, apiv1.WebhookEvent{
			Timestamp: store.Now(), Data: apiv1.WebhookEventData{ProjectID: store.DefaultProject, SandboxID: fmt.Sprint(i / each)},
		})
	}
	for _, id := range []string{"a stuck one", "a working one"} {
		check(t, records.AddWebhook(t.Context(), store.Webhook{ID: id, ProjectID: store.DefaultProject}, 2))
	}
	check(t, records.SetCondition(t.Context(), "any", store.Condition{}, events...))

	stuck, sent := make(chan bool, len(events)), make(chan apiv1.WebhookEvent, 2*len(events))
	attempt := func(ctx context.Context, d store.Delivery) (store.Delivery, error) {
		if d.WebhookID == "a stuck one" {
			stuck <- true
			<-ctx.Done()
			return d, ctx.Err()
		}
		sent <- d.Event
		return Settle(d, Result{WebhookAttempt: apiv1.WebhookAttempt{Status: http.StatusOK}}, store.Now()), nil
	}
	ctx, stop := context.WithCancel(t.Context())
	var servers sync.WaitGroup
	for _, d := range []*Dispatcher{NewDispatcher(records, "one", attempt, slog.Default()), NewDispatcher(records, "two", attempt, slog.Default())} {
		servers.Go(func() { d.Run(ctx) })
	}
	latest := map[string]int64{}
	for range events {
		event := <-sent
		if event.Sequence <= latest[event.Data.SandboxID] {
			t.Errorf("%d came after %d", event.Sequence, latest[event.Data.SandboxID])
		}
		latest[event.Data.SandboxID] = event.Sequence
	}
	stop()
	if servers.Wait(); len(sent) > 0 || len(stuck) < maxAtOnce || len(stuck) > 2*maxAtOnce {
		t.Errorf("%d were sent twice, and %d were stuck at once", len(sent), len(stuck))
	}
}
