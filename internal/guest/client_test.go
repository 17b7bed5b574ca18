package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func TestCallsSendTheirArguments(t *testing.T) {
	requests := make(chan wire.Request, 1)
	agent(func(stream *wire.Stream, request wire.Request) {
		requests <- request
		_, _ = stream.Write(attached)
	}).run(t, func(t *testing.T, c *Client) {
		expect := func(err error, want wire.Request) {
			t.Helper()
			must(t, err)
			if got := <-requests; !reflect.DeepEqual(got, want) {
				t.Errorf("sent %+v, want %+v", got, want)
			}
		}
		command := wire.Command{ID: "p", Argv: []string{"true"}}
		expect(c.Start(t.Context(), command), wire.Request{Op: wire.OpStart, Command: &command})
		expect(c.Signal(t.Context(), "p", 15, true), wire.Request{Op: wire.OpSignal, ProcessID: "p", Signal: 15, ToGroup: true})
		expect(c.Freeze(t.Context(), true), wire.Request{Op: wire.OpFreeze, Flush: true})
		expect(kill(t, c), wire.Request{Op: wire.OpKill, ProcessID: "p"})
		expect(describe(t, c), wire.Request{Op: wire.OpProcess, ProcessID: "p"})
		expect(list(t, c), wire.Request{Op: wire.OpProcesses, ProcessID: "a", Limit: 2})

		must(t, c.Configure(t.Context(), "box"))
		first := (<-requests).Settings
		must(t, c.Configure(t.Context(), "box"))
		if first.Hostname != "box" || first.UnixNano != time.Now().UnixNano() || bytes.Equal(first.Entropy, (<-requests).Settings.Entropy) {
			t.Errorf("settings = %+v, want the name, the time and fresh entropy", first)
		}
	})
}

func TestRefusalsAreClassified(t *testing.T) {
	for reason, class := range map[string]errs.Class{
		"program_not_found": errs.Invalid, "path_not_found": errs.NotFound, "process_exited": errs.Conflict,
		"permission_denied": errs.Forbidden, "too_many_processes": errs.Exhausted, "unsupported": errs.Precondition,
	} {
		says(reply(`{"failure":{"reason":"`+reason+`"}}`)).run(t, func(t *testing.T, c *Client) {
			expectClass(t, kill(t, c), class, reason)
		})
	}
	says(accepted, diskFull).run(t, func(t *testing.T, c *Client) {
		expectClass(t, upload(1<<20)(t, c), errs.Precondition, "disk_full")
		expectClass(t, download(t, c), errs.Precondition, "disk_full")
	})
}

func TestProcessPages(t *testing.T) {
	for text, want := range map[string][]wire.Process{
		`{"processes":null}`: nil,
		`{"processes":[{"id":"b","argv":["sh"]},{"id":"c","pid":9}],"more":true}`: {{ID: "b", Argv: []string{"sh"}}, {ID: "c", PID: 9}},
	} {
		says(reply(text)).run(t, func(t *testing.T, c *Client) {
			if page, more, err := c.Processes(t.Context(), "a", 2); err != nil || !reflect.DeepEqual(page, want) || more != (want != nil) {
				t.Errorf("%s gave %+v, %v, %v", text, page, more, err)
			}
		})
	}
}

func TestOutputEvents(t *testing.T) {
	says(attached, frame(wire.KindGap, 8, ""), stdout(9), heartbeat, frame(wire.KindStderr, 10, "err"), exit(`{"code":255}`)).
		run(t, func(t *testing.T, c *Client) {
			output, err := c.Attach(t.Context(), "p", 3)
			must(t, err)
			defer output.Close()
			for _, want := range []Event{
				{Seq: 8, Gap: true}, {Seq: 9, Data: []byte("out")}, {Seq: 10, Data: []byte("err"), Stderr: true},
				{Seq: 10, Exit: &wire.Exit{Code: 255}},
			} {
				if got, err := output.Next(); err != nil || !reflect.DeepEqual(got, want) || output.PID != 7 {
					t.Fatalf("got %+v, %v from PID %d; want %+v", got, err, output.PID, want)
				}
			}
		})
}

func TestSlowCallerIsNotTakenForASilentAgent(t *testing.T) {
	piece := strings.Repeat("x", wire.MaxDataBytes)
	agent(func(stream *wire.Stream, _ wire.Request) {
		defer stream.Close()
		_, _ = stream.Write(attached)
		time.Sleep(time.Second)
		for seq := range uint64(3) {
			_, _ = stream.Write(frame(wire.KindStdout, seq+1, piece))
		}
		_, _ = stream.Write(exit(`{}`))
	}).run(t, func(t *testing.T, c *Client) {
		var got int
		_, err := c.Drain(t.Context(), "p", func(e Event) {
			got += len(e.Data)
			time.Sleep(2 * silenceLimit)
		})
		if err != nil || got != 3*len(piece) {
			t.Errorf("got %d bytes, %v", got, err)
		}
	})
}

func TestReadFileStopsAtItsLimit(t *testing.T) {
	says(accepted, frame(wire.KindData, 0, "abc"), frame(wire.KindData, 0, "de"), dataEnd).run(t, func(t *testing.T, c *Client) {
		var whole, part bytes.Buffer
		must(t, c.ReadFile(t.Context(), wire.File{}, &whole, 5))
		expectClass(t, c.ReadFile(t.Context(), wire.File{}, &part, 4), errs.TooLarge, "too_large")
		if whole.String() != "abcde" || part.Len() > 4 {
			t.Errorf("got %q and %q", &whole, &part)
		}
	})
}

// receiver is an honest agent that waits, and then takes data.
func receiver(wait time.Duration, w io.Writer) agent {
	return func(stream *wire.Stream, _ wire.Request) {
		defer stream.Close()
		_, _ = stream.Write(accepted)
		time.Sleep(wait)
		if wire.ReceiveData(w, stream) == nil {
			_, _ = stream.Write(accepted)
		} else {
			_, _ = stream.Write(reply(`{"failure":{"reason":"failed"}}`))
		}
	}
}

func TestCommandMayReadItsInputLate(t *testing.T) {
	for _, size := range []int{100 << 10, 1 << 20} { // within one window, and beyond it
		var got bytes.Buffer
		receiver(time.Hour, &got).run(t, func(t *testing.T, c *Client) {
			must(t, c.Input(t.Context(), "p", wire.Input{}, make([]byte, size)))
		})
		if got.Len() != size {
			t.Errorf("%d of %d bytes arrived", got.Len(), size)
		}
	}
}

func TestSlowSourceIsNotTakenForASilentAgent(t *testing.T) {
	var got bytes.Buffer
	receiver(0, &got).run(t, func(t *testing.T, c *Client) {
		source, feed := io.Pipe()
		go func() {
			defer feed.Close()
			for _, part := range []string{"a", "b"} {
				time.Sleep(time.Hour)
				_, _ = io.WriteString(feed, part)
			}
		}()
		must(t, c.WriteFile(t.Context(), wire.File{}, source))
	})
	if got.String() != "ab" {
		t.Errorf("got %q", &got)
	}
}

func TestFailedSourceIsNotBlamedOnTheGuest(t *testing.T) {
	for name, a := range map[string]agent{"honest": receiver(0, io.Discard), "silent": says(accepted)} {
		a.run(t, func(t *testing.T, c *Client) {
			err := c.WriteFile(t.Context(), wire.File{}, iotest.TimeoutReader(strings.NewReader("part")))
			if !errors.Is(err, iotest.ErrTimeout) || errors.Is(err, errs.Guest) {
				t.Errorf("%s agent: got %v", name, err)
			}
		})
	}
}

func TestOversizedRequestIsNotBlamedOnTheGuest(t *testing.T) {
	says(accepted).run(t, func(t *testing.T, c *Client) {
		expectClass(t, c.Start(t.Context(), wire.Command{Dir: strings.Repeat("x", 4<<20)}), errs.TooLarge, "")
	})
}

func TestTooManyCallsAreNotBlamedOnTheGuest(t *testing.T) {
	says(attached).run(t, func(t *testing.T, c *Client) {
		var last *Output
		for range wire.MaxStreams {
			var err error
			last, err = c.Attach(t.Context(), "p", 0)
			must(t, err)
		}
		expectClass(t, kill(t, c), errs.Exhausted, "too_many_calls")
		last.Close()
		last.Close() // frees no second place
		_, err := c.Attach(t.Context(), "p", 0)
		must(t, err)
		expectClass(t, kill(t, c), errs.Exhausted, "too_many_calls")
	})
}

func TestCancelEndsACallThatIsHeldUp(t *testing.T) {
	says(accepted).run(t, func(t *testing.T, c *Client) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, cancel)
		if err := c.Input(ctx, "p", wire.Input{}, make([]byte, 1<<20)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestDismissEndsTheAgentsSession(t *testing.T) {
	var session *wire.Session
	agent(func(stream *wire.Stream, request wire.Request) {
		session = stream.Session()
		says(accepted)(stream, request)
	}).run(t, func(t *testing.T, c *Client) {
		must(t, kill(t, c))
		if c.Dismiss(t.Context()); !session.IsClosed() || !c.Closed() {
			t.Error("the session goes on")
		}
	})
}

func TestEitherSideCanDisconnect(t *testing.T) {
	expectLost := func(t *testing.T, c *Client) {
		for range 2 { // a call under way, and a later one
			if err := kill(t, c); !errors.Is(err, ErrDisconnected) || !c.Closed() {
				t.Errorf("got %v", err)
			}
		}
	}
	agent(func(stream *wire.Stream, _ wire.Request) { _ = stream.Session().Close() }).run(t, expectLost)
	says().run(t, func(t *testing.T, c *Client) {
		time.AfterFunc(time.Second, c.Close)
		expectLost(t, c)
	})
}

type fakeMachine struct {
	runtime.Machine
	dial func() (net.Conn, error)
	done chan struct{}
}

func (m fakeMachine) Dial(context.Context) (net.Conn, error) { return m.dial() }
func (m fakeMachine) Done() <-chan struct{}                  { return m.done }
func (fakeMachine) Ending() runtime.Ending                   { return runtime.Ending{Cause: runtime.CausePanic} }

// greetsOnly dials an agent that answers the greeting after a delay, and then reads no more.
func greetsOnly(delay time.Duration, version string) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		conn, port := net.Pipe()
		go func() {
			greeting := make([]byte, 22)
			_, _ = io.ReadFull(port, greeting)
			time.Sleep(delay)
			_, _ = port.Write(append(greeting[:18], version...))
		}()
		return conn, nil
	}
}

func TestConnectOutwaitsASlowBoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listening := time.Now().Add(time.Second)
		c, err := Connect(t.Context(), fakeMachine{dial: func() (net.Conn, error) {
			if time.Now().Before(listening) {
				return nil, net.ErrClosed
			}
			return greetsOnly(5*firstGreetingWait, "0001")()
		}})
		must(t, err)
		defer c.Close()
		// An agent that stops reading altogether loses its session.
		time.Sleep(time.Second)
		if err := kill(t, c); !errors.Is(err, ErrDisconnected) {
			t.Errorf("got %v", err)
		}
	})
}

func TestConnectGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := Connect(t.Context(), fakeMachine{dial: greetsOnly(0, "ffff")})
		if !errors.Is(err, wire.ErrVersion) || !errors.Is(err, errs.Precondition) {
			t.Errorf("a later agent gave %#v", err)
		}

		mute := fakeMachine{done: make(chan struct{}), dial: func() (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := Connect(ctx, mute); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a mute agent gave %v", err)
		}

		time.AfterFunc(time.Minute, func() { close(mute.done) })
		if _, err := Connect(t.Context(), mute); !errors.Is(err, mute.Ending()) {
			t.Errorf("a machine that ended gave %v", err)
		}
	})
}
