package admission

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const gib = 1 << 30

// host has a budget of 4 GiB, and promises twice that.
type host struct {
	*Queue
	mu       sync.Mutex
	usage    Usage
	outcomes []string
}

func newHost(usage Usage) *host {
	h := &host{usage: usage}
	h.Queue = New(Options{BudgetBytes: 4 * gib, Overcommit: 2, Wait: time.Minute}, func() Usage {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.usage
	})
	return h
}

func (h *host) change(change func(*Usage)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(&h.usage)
}

// ask returns once the request is admitted, refused or waiting. The first letter of its name is its party.
func (h *host) ask(ctx context.Context, name string, sizeBytes int64) {
	go func() {
		started, err := h.Enter(ctx, name[:1], sizeBytes, 0)
		h.change(func(u *Usage) {
			if err != nil {
				name += ":" + errs.From(err).Detail("reason")
			} else {
				u.PromisedBytes += sizeBytes
			}
			h.outcomes = append(h.outcomes, name)
		})
		if err == nil {
			started()
		}
	}()
	synctest.Wait()
}

func (h *host) free(sizeBytes int64) {
	h.change(func(u *Usage) { u.PromisedBytes -= sizeBytes })
	h.Recheck()
	synctest.Wait()
}

func (h *host) expect(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	if got := strings.Join(h.outcomes, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	h.outcomes = nil
}

func TestEachMeasureCanFillTheHost(t *testing.T) {
	for _, usage := range []Usage{{PromisedBytes: 7*gib + 1, SpareBytes: gib}, {UsedBytes: 4*gib - startBytes + 1, SpareBytes: gib}, {SpareBytes: startBytes - 1}} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(usage)
			h.ask(t.Context(), "a1", gib)
			h.ask(t.Context(), "a2", 4*gib+1)
			time.Sleep(time.Minute / 2)
			h.ask(t.Context(), "a3", gib)
			time.Sleep(time.Minute / 2)
			h.expect(t, "a2:host_too_small a1:host_full")
			h.change(func(u *Usage) { *u = Usage{7 * gib, 4*gib - startBytes, startBytes} })
			time.Sleep(recheckInterval)
			h.expect(t, "a3")
		})
	}
}

func TestPartiesTakeTurnsAndNobodyPassesALargeRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(Usage{PromisedBytes: 8 * gib, SpareBytes: 4 * gib})
		for _, name := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
			h.ask(t.Context(), name, gib)
		}
		for range 6 {
			h.free(gib)
		}
		h.expect(t, "a1 b1 c1 a2 b2 a3")

		ctx, giveUp := context.WithCancel(t.Context())
		h.ask(ctx, "a4", 4*gib)
		h.ask(t.Context(), "b3", gib)
		h.free(gib)
		h.expect(t, "")
		giveUp()
		if synctest.Wait(); len(h.outcomes) != 2 || h.usage.PromisedBytes != 8*gib {
			t.Errorf("after the large one left: %v", h.outcomes)
		}
	})
}

func TestOnePartyCannotFillTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(Usage{})
		for range maxWaitingByParty + 1 {
			h.ask(t.Context(), "a", gib)
		}
		h.ask(t.Context(), "b", gib)
		h.expect(t, "a:host_full")
	})
}

func TestNoOrderOfCallsPromisesTooMuch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var usage Usage
		q := New(Options{BudgetBytes: 4 * gib, Overcommit: 2}, func() Usage { return Usage{usage.PromisedBytes, 0, 4 * gib} })
		var starting []func()
		var promised int64
		t.Repeat(map[string]func(*rapid.T){
			"enter": func(t *rapid.T) {
				size := rapid.Int64Range(1, 4).Draw(t, "size") * gib
				started, err := q.Enter(context.Background(), "", size, 0)
				if fits := promised+size <= 8*gib; fits != (err == nil) || !fits && !errors.Is(err, errs.Exhausted) {
					t.Fatalf("%d more than %d gave %v", size, promised, err)
				} else if fits {
					promised, starting = promised+size, append(starting, func() { usage.PromisedBytes += size; started(); started() })
				}
			},
			"start": func(*rapid.T) {
				if len(starting) > 0 {
					starting[0]()
					starting = starting[1:]
				}
			},
			"end all": func(*rapid.T) { promised, usage = promised-usage.PromisedBytes, Usage{} },
		})
	})
}

func TestThisHostHasMemory(t *testing.T) {
	if total, spare, err := HostMemory(); err != nil || total < minReserveBytes || spare > total {
		t.Errorf("got %d, %d, %v", total, spare, err)
	}
}
