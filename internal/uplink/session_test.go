package uplink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	echo   Call[string, string] = "echo"
	feed   Feed[int]            = "feed"
	tunnel Tunnel[int]          = "tunnel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// link is a replica's end, and a node's that serves.
type link struct {
	caller, callee *Session
	stop           context.CancelFunc
}

func connect(t *testing.T, h Handlers) link {
	near, far := net.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	l := link{must(OfReplica(near)), must(OfNode(far)), stop}
	var serving sync.WaitGroup
	serving.Go(func() { l.callee.Serve(ctx, h) })
	t.Cleanup(func() {
		l.caller.Close()
		serving.Wait()
	})
	return l
}

// eachKind handles a call of each kind alike, and returns what makes them.
func eachKind(h Handlers, handle func(context.Context) error) map[string]func(context.Context, *Session) error {
	echo.Handle(h, func(ctx context.Context, _ string) (string, error) { return "", handle(ctx) })
	feed.Handle(h, func(ctx context.Context, size int, w io.Writer) error {
		_, _ = w.Write(make([]byte, size))
		return handle(ctx)
	})
	tunnel.Handle(h, func(ctx context.Context, _ int) (Far, error) { return nil, handle(ctx) })
	return map[string]func(context.Context, *Session) error{
		"call": func(ctx context.Context, s *Session) error { return second(echo.Do(ctx, s, "")) },
		"feed": func(ctx context.Context, s *Session) error {
			return feed.Read(ctx, s, 300_000, func(r io.Reader) error { return second(io.Copy(io.Discard, r)) })
		},
		"tunnel": func(ctx context.Context, s *Session) error { return second(tunnel.Open(ctx, s, 0)) },
	}
}

func second[T any](_ T, err error) error { return err }

func TestErrorsKeepTheirClassDetailsAndSentinels(t *testing.T) {
	failures, h := make(chan error, 1), Handlers{}
	kinds := eachKind(h, func(context.Context) error { return <-failures })
	l, cases := connect(t, h), []error{io.ErrShortWrite, errs.Field("size", "is wrong")}
	for _, sentinel := range sentinels {
		cases = append(cases, sentinel, fmt.Errorf("wake: %w", sentinel), errs.New(errs.Conflict, "not now: %w", sentinel).With("reason", "why"))
	}
	for kind, call := range kinds {
		for _, sent := range cases {
			failures <- sent
			err := call(t.Context(), l.caller)
			if got, want := errs.From(err), errs.From(sent); got.Class != want.Class || got.Message != want.Message || !slices.Equal(got.Details, want.Details) {
				t.Errorf("a %s turned %#v into %#v", kind, want, got)
			}
			for name, sentinel := range sentinels {
				if errors.Is(err, sentinel) != errors.Is(sent, sentinel) {
					t.Errorf("a %s changed whether %q is %s", kind, sent, name)
				}
			}
		}
		failures <- errs.New("a later class", "later")
		if err := call(t.Context(), l.caller); !errors.Is(err, errs.Internal) {
			t.Errorf("a %s gave an unknown class as %#v", kind, err)
		}
	}
}

func TestEitherEndCanCutACallShort(t *testing.T) {
	for how, want := range map[string]error{"the caller gives up": io.ErrNoProgress, "the callee stops": ErrBroken, "the connection breaks": ErrBroken} {
		for _, kind := range []string{"call", "feed", "tunnel"} {
			synctest.Test(t, func(t *testing.T) {
				h, ended, outcome := Handlers{}, make(chan struct{}, 1), make(chan error, 1)
				call := eachKind(h, func(ctx context.Context) error {
					ended <- <-ctx.Done()
					return ctx.Err()
				})[kind]
				l := connect(t, h)
				ctx, cancel := context.WithCancelCause(t.Context())
				go func() { outcome <- call(ctx, l.caller) }()
				synctest.Wait()
				map[string]func(){"the caller gives up": func() { cancel(want) }, "the callee stops": l.stop, "the connection breaks": l.callee.Close}[how]()
				if synctest.Wait(); len(ended) != 1 {
					t.Errorf("%s, and a %s's handler goes on", how, kind)
				} else if err := <-outcome; !errors.Is(err, want) {
					t.Errorf("%s, and a %s gives %v", how, kind, err)
				}
			})
		}
	}
}

func TestCallsOnAStalledConnectionEndWithTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		s, outcomes := must(OfReplica(near)), make(chan error, 50)
		defer s.Close()
		ctx, cancel := context.WithCancel(t.Context())
		for range cap(outcomes) {
			go func() { outcomes <- second(echo.Do(ctx, s, strings.Repeat("a", 200_000))) }()
		}
		synctest.Wait()
		cancel()
		if synctest.Wait(); len(outcomes) != cap(outcomes) || !errors.Is(<-outcomes, context.Canceled) {
			t.Errorf("%d of %d ended", len(outcomes), cap(outcomes))
		}
	})
}

// mirror is a far end that gives back what it gets.
type mirror struct {
	*io.PipeReader
	*io.PipeWriter
	life context.Context
	end  context.CancelFunc
}

func (m mirror) Ended() <-chan struct{} { return m.life.Done() }

func (m mirror) Close() error {
	m.end()
	return m.PipeWriter.Close()
}

func TestNothingIsLeftOfManyCallsAndTunnels(t *testing.T) {
	// The bubble also fails for any goroutine that is left.
	synctest.Test(t, func(t *testing.T) {
		h, mirrors := Handlers{}, make([]mirror, 60)
		eachKind(h, func(context.Context) error { return nil })
		tunnel.Handle(h, func(_ context.Context, i int) (Far, error) { return mirrors[i], nil })
		l, text := connect(t, h), bytes.Repeat([]byte("0123456"), 10_000)
		var callers sync.WaitGroup
		for i := range mirrors {
			m := &mirrors[i]
			m.PipeReader, m.PipeWriter = io.Pipe()
			m.life, m.end = context.WithCancel(context.Background())
			callers.Go(func() {
				must(echo.Do(t.Context(), l.caller, ""))
				must(0, feed.Read(t.Context(), l.caller, 1<<20, func(r io.Reader) error { return second(r.Read(make([]byte, 1))) }))
				ctx, cancel := context.WithCancel(t.Context())
				conn := must(tunnel.Open(ctx, l.caller, i))
				defer conn.Close()
				cancel()
				_, _ = echo.Do(ctx, l.caller, "")
				must(conn.Write(text))
				if !bytes.Equal(must(io.ReadAll(io.LimitReader(conn, int64(len(text))))), text) {
					t.Error("a tunnel changed its data")
				} else if i%2 == 0 && m.Close() == nil && second(conn.Read(make([]byte, 1))) == nil {
					t.Error("a tunnel outlasts its far end")
				}
			})
		}
		callers.Wait()
		synctest.Wait()
		if near, far := l.caller.mux.NumStreams(), l.callee.mux.NumStreams(); near+far > 0 || slices.ContainsFunc(mirrors, func(m mirror) bool { return m.life.Err() == nil }) {
			t.Errorf("%d and %d streams are left, or a far end is", near, far)
		}
	})
}

func TestWhatALaterReleaseAddsDoesNoHarm(t *testing.T) {
	h := Handlers{}
	Call[Wanted, any]("known").Handle(h, func(_ context.Context, w Wanted) (any, error) {
		return map[string]any{"name": w.Name, "later": []int{1}}, nil
	})
	l := connect(t, h)
	for kind, call := range eachKind(Handlers{}, nil) {
		if err := call(t.Context(), l.caller); !errors.Is(err, errs.Precondition) || errs.From(err).Detail("reason") != "unknown_call" {
			t.Errorf("an unknown %s gave %v", kind, err)
		}
	}
	if err := second(echo.Do(t.Context(), l.caller, strings.Repeat("a", 4<<20))); !errors.Is(err, errs.TooLarge) {
		t.Errorf("a huge question gave %v", err)
	}
	if got, err := Call[any, Wanted]("known").Do(t.Context(), l.caller, map[string]any{"name": "disk", "later": true}); err != nil || got.Name != "disk" {
		t.Errorf("unknown fields gave %v, %v", got, err)
	}
}

// FuzzSession gives its input to a session as a whole connection, as a request, and as an answer.
func FuzzSession(f *testing.F) {
	frame := func(kind wire.Kind, payload string) []byte {
		return wire.Frame{Kind: kind, Payload: []byte(payload)}.Append(nil)
	}
	request := frame(wire.KindRequest, `{"call":"feed","body":1}`)
	for _, seed := range [][]byte{
		nil, request, request[:20], frame(wire.KindRequest, `{"call":"tunnel","body":"no number"}`), frame(wire.KindReply, `{"sentinel":"later","failure":{}}`),
		frame(wire.KindData, "{"), []byte("\x02\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff"),
		append([]byte{0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, byte(len(request))}, request...), []byte("\x00\x00\x00\x01\x00\x00\x00\x01\xff\xff\xff\xff"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			h := Handlers{}
			echo.Handle(h, func(_ context.Context, text string) (string, error) { return text, nil })
			feed.Handle(h, func(context.Context, int, io.Writer) error { return nil })
			tunnel.Handle(h, func(context.Context, int) (Far, error) { return nil, errs.NotFound })
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, near) }()
			go must(OfReplica(far)).Serve(t.Context(), h)
			_, _ = near.Write(input)
			synctest.Wait()
			_ = near.Close()

			l := connect(t, h)
			stream := must(l.caller.mux.OpenStream(t.Context()))
			_, _ = stream.Write(input)
			go func() {
				answer := must(l.caller.mux.AcceptStream())
				_ = errors.Join(second(answer.Write(input)), answer.CloseWrite())
			}()
			if _, err := echo.Do(t.Context(), l.callee, ""); err != nil && !slices.Contains(errs.Classes, errs.From(err).Class) {
				t.Errorf("as an answer it gave %#v", err)
			}
			if synctest.Wait(); must(echo.Do(t.Context(), l.caller, "alive")) != "alive" {
				t.Error("the next call went wrong")
			}
		})
	})
}
