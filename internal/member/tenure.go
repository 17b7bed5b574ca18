package member

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// permitAge is below the life of the temporary credentials that may have signed one.
	permitAge = 10 * time.Minute
	// doubtShare of a lease may pass before the bucket is asked.
	doubtShare   = 3
	tidyPerLease = 2
)

var errLapsed = errors.New("neither a replica nor the bucket has confirmed the node in time")

// tenure is an epoch, for as long as it is confirmed. Once it has ended it cannot be confirmed again. Member.mu guards it.
type tenure struct {
	uplink.Admission
	ctx context.Context
	end context.CancelCauseFunc

	confirmedAt time.Time
	lapse       *time.Timer
	ready       bool
}

// confirm takes a time at which the cluster had not given up on the node. It needs the lock.
func (t *tenure) confirm(at time.Time) {
	// A process that has stood still may get here ahead of its timer.
	if t.Lease != 0 && !t.confirmedAt.IsZero() && time.Since(t.confirmedAt) > t.Lease {
		t.end(errLapsed)
	} else if t.Lease != 0 && at.After(t.confirmedAt) {
		t.confirmedAt = at
		t.lapse.Reset(time.Until(at.Add(t.Lease)))
	}
}

func (m *Member) keepAdmitted() {
	for logged := ""; m.until(m.life, func() bool { return len(m.connected()) > 0 }) == nil; sleep(m.life, retryPause) {
		askedAt := time.Now()
		admission, err := ask(m.life, m, uplink.Admit, m.Description)
		if err == nil {
			err = m.serveTenure(admission, askedAt)
		}
		if err.Error() != logged && m.life.Err() == nil {
			logged = err.Error()
			m.Log.Warn("the node is not admitted, and will ask again", "error", err)
		}
	}
}

// serveTenure returns why it ended, once no sandbox runs.
func (m *Member) serveTenure(a uplink.Admission, askedAt time.Time) error {
	t := &tenure{Admission: a}
	t.ctx, t.end = context.WithCancelCause(m.life)
	t.lapse = time.AfterFunc(time.Hour, func() { t.end(errLapsed) })
	t.lapse.Stop()
	defer t.lapse.Stop()
	m.setTenure(t, func() { t.confirm(askedAt) })
	var chores sync.WaitGroup
	chores.Go(func() { m.keepPermit(t) })
	chores.Go(func() {
		if err := m.takeUp(t); err != nil {
			t.end(err)
			return
		}
		m.setTenure(t, func() { t.ready = true })
		m.Log.Info("the node takes sandboxes", "node", m.identity.Load().ID, "epoch", a.Epoch)
		m.keepTidy(t.ctx, cmp.Or(tidyPerLease*a.Lease, time.Minute))
	})
	<-t.ctx.Done()
	m.setTenure(nil, func() {})
	// A node that is stopping leaves its machines with no network and no channel.
	if m.life.Err() == nil || errors.Is(context.Cause(m.life), uplink.ErrRemoved) {
		m.holdAll()
		defer m.holdAll() // those that takeUp has reached meanwhile
	}
	chores.Wait()
	return context.Cause(t.ctx)
}

func (m *Member) setTenure(t *tenure, change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t == nil || t.ctx.Err() == nil {
		m.tenure = t
	}
	change()
	m.notify()
}

// holdAll cuts every network at once, and pauses each sandbox as soon as its order has ended, which the tenure's end hastens.
func (m *Member) holdAll() {
	ids := m.Node.Belongings().Sandboxes
	for _, id := range ids {
		m.Node.CutOff(id)
	}
	m.eachLocked(context.Background(), ids, "cannot hold a sandbox", func(ctx context.Context, id string) error { return m.Node.Hold(ctx, id) })
}

func (m *Member) eachLocked(ctx context.Context, ids []string, failure string, do func(context.Context, string) error) {
	var doing sync.WaitGroup
	defer doing.Wait()
	for _, id := range ids {
		doing.Go(func() {
			unlock, err := m.locks.Lock(ctx, id)
			if err != nil {
				return
			}
			defer unlock()
			if err := do(ctx, id); err != nil && ctx.Err() == nil {
				m.Log.Warn(failure, "id", id, "error", err)
			}
		})
	}
}

// takeUp makes the node's sandboxes those that the cluster says. One whose loss has been reported stays paused.
func (m *Member) takeUp(t *tenure) error {
	// A node whose disk is full has to take orders too, since only those free it.
	if had, _ := os.ReadFile(m.Data.GatewayAuthority()); string(had) != t.GatewayAuthority {
		if err := fsutil.WriteFile(m.Data.GatewayAuthority(), []byte(t.GatewayAuthority), 0o600); err != nil {
			return err
		}
	}
	holdings, err := m.tidy(t.ctx, true)
	if err != nil {
		return err
	}
	runsOn := func(id string) bool { return !t.WasLost && !holdings.Sandboxes[id].Lost }
	if !m.recovered {
		records := map[string]node.Record{}
		for id, h := range holdings.Sandboxes {
			if !runsOn(id) {
				h.Policy = egress.Policy{}
			}
			records[id] = h.Record
		}
		if err := cmp.Or(m.Node.Recover(m.life, records), m.Node.RecoverSnapshots(func(string) bool { return true })); err != nil {
			return err
		}
		m.recovered = true
	}
	m.eachLocked(t.ctx, m.Node.Belongings().Sandboxes, "cannot let a sandbox run on", func(ctx context.Context, id string) error {
		h, known := holdings.Sandboxes[id]
		return m.Node.Release(ctx, id, h.Policy, known && runsOn(id))
	})
	return nil
}

// keepPermit lets the bucket confirm the node while no replica does.
func (m *Member) keepPermit(t *tenure) {
	var url string
	var gotAt time.Time
	for going := t.Lease != 0; going; going = sleep(t.ctx, t.Lease/10) {
		m.mu.Lock()
		confirmedAt := t.confirmedAt
		m.mu.Unlock()
		ctx, cancel := context.WithTimeout(t.ctx, t.Lease/doubtShare)
		switch askedAt := time.Now(); {
		case askedAt.Sub(confirmedAt) > t.Lease/doubtShare:
			if url != "" && answers(ctx, url) {
				m.mu.Lock()
				t.confirm(askedAt)
				m.mu.Unlock()
			}
		case askedAt.Sub(gotAt) > permitAge:
			q := uplink.PermitQuestion{Epoch: t.Epoch, Anew: url == ""}
			if renewed, err := ask(ctx, m, uplink.Permit, q); err == nil {
				// An object that has gone is made anew at the next turn.
				if url = renewed; url != "" || q.Anew {
					gotAt = askedAt
				}
			}
		}
		cancel()
	}
}

var bucketClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func answers(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	request.Close = true
	request.Header.Set("Cache-Control", "no-cache")
	response, err := bucketClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
