package member

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// patientBeats may pass unanswered before a connection is given up.
	patientBeats = 4
	askTimeout   = 20 * time.Second

	// maxQueuedDecisions bounds what guests can make a node hold. The rest are still in each sandbox's own list.
	maxQueuedDecisions = 4096
	tellPause          = 20 * time.Millisecond
)

var errNoReplica = errs.New(errs.Unavailable, "no replica can be reached")

// link is the way to one replica's address. Member.mu guards it.
type link struct {
	session *uplink.Session // nil while it is down
	// toldReady is the tenure in which the replica has learnt that the node takes orders.
	toldReady *tenure
	wanted    bool
}

// connected needs the lock.
func (m *Member) connected() (links []*link) {
	for _, l := range m.links {
		if l.session != nil {
			links = append(links, l)
		}
	}
	return links
}

func (m *Member) sessions() (all []*uplink.Session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.connected() {
		all = append(all, l.session)
	}
	rand.Shuffle(len(all), func(i, k int) { all[i], all[k] = all[k], all[i] })
	return all
}

// ask makes a call of any replica, and of the next if that is unavailable.
func ask[Question, Answer any](ctx context.Context, m *Member, call uplink.Call[Question, Answer], q Question) (a Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = errNoReplica
	for _, session := range m.sessions() {
		if a, err = call.Do(ctx, session, q); !errors.Is(err, errs.Unavailable) {
			break
		}
	}
	return a, err
}

func (m *Member) secret(ctx context.Context, sandbox, name string) (string, error) {
	return ask(ctx, m, uplink.Secret, uplink.SecretQuestion{Sandbox: sandbox, Name: name})
}

// keepLinks asks the seeds where the replicas are, whenever none of them can say.
func (m *Member) keepLinks() {
	for try, logged := 0, ""; m.until(m.life, func() bool { return len(m.connected()) == 0 }) == nil; try++ {
		var addresses []string
		err := uplink.Post(m.life, m.Seeds[try%len(m.Seeds)], m.identity.Load().config(), uplink.ReplicasPath, uplink.None{}, &addresses)
		if err == nil {
			m.want(addresses)
		} else if m.checkRefusal(err); err.Error() != logged && m.life.Err() == nil {
			logged = err.Error()
			m.Log.Warn("cannot reach a replica, and will try again", "error", err)
		}
		sleep(m.life, retryPause)
	}
}

// checkRefusal ends a node that can never connect again.
func (m *Member) checkRefusal(err error) {
	if errs.From(err).Detail("reason") == uplink.ErrRemoved.Detail("reason") {
		m.end(errs.New(errs.Precondition, "%w: to join again, empty %s", uplink.ErrRemoved, m.Data))
	}
}

// want keeps a link that works, even if it is not among the addresses: the list may be older than the replica.
func (m *Member) want(addresses []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for address, l := range m.links {
		l.wanted = slices.Contains(addresses, address)
	}
	for _, address := range addresses {
		if m.links[address] == nil && m.life.Err() == nil {
			l := &link{wanted: true}
			m.links[address] = l
			m.working.Go(func() { m.keepLink(address, l) })
		}
	}
}

func (m *Member) keepLink(address string, l *link) {
	for wanted := true; wanted; sleep(m.life, retryPause/2+rand.N(retryPause/2)) {
		if session, err := uplink.Dial(m.life, address, m.identity.Load().config()); err != nil {
			m.checkRefusal(err)
		} else {
			m.use(l, session)
		}
		m.mu.Lock()
		if wanted = l.wanted && m.life.Err() == nil; !wanted {
			delete(m.links, address)
		}
		m.mu.Unlock()
	}
}

// use reports at intervals, and whenever the tenure changes, until the session fails.
func (m *Member) use(l *link, session *uplink.Session) {
	set := func(to *uplink.Session) {
		m.mu.Lock()
		defer m.mu.Unlock()
		l.session, l.toldReady = to, nil
		m.notify()
	}
	open, hangUp := context.WithCancel(m.life)
	defer hangUp()
	m.working.Go(func() { session.Serve(open, m.handlers(session)) })
	m.working.Go(func() {
		<-session.Done()
		hangUp()
	})
	set(session)
	defer set(nil)
	for open.Err() == nil {
		m.mu.Lock()
		t, ready, interval := m.tenure, m.tenure != nil && m.tenure.ready, m.interval
		m.mu.Unlock()
		if m.report(open, l, session, t, ready, interval) != nil {
			return
		}
		waiting, cancel := context.WithTimeout(open, interval)
		_ = m.until(waiting, func() bool { return m.tenure != t || t != nil && t.ready != ready }) // or the time has passed
		cancel()
	}
}

func (m *Member) report(ctx context.Context, l *link, session *uplink.Session, t *tenure, ready bool, interval time.Duration) error {
	report := uplink.Report{Ready: ready, Host: m.Node.Capacity(), Templates: m.Node.BootedTemplates()}
	if t != nil {
		report.Epoch = t.Epoch
	}
	ctx, cancel := context.WithTimeout(ctx, patientBeats*interval)
	defer cancel()
	sentAt := time.Now()
	c, err := uplink.Beat.Do(ctx, session, report)
	if err != nil {
		return err
	}
	m.want(c.Replicas)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.interval = max(c.Next, tellPause)
	switch {
	case t == nil:
	case c.Dismissed:
		t.end(errors.New("the cluster has given up on the node"))
	case c.Admitted:
		if t.confirm(sentAt.Add(-c.Age)); ready && l.toldReady != t {
			l.toldReady = t
			m.notify()
		}
	}
	return nil
}

// newsQueue is safe for concurrent use.
type newsQueue struct {
	due chan struct{}

	mu sync.Mutex
	uplink.News
}

func (q *newsQueue) addDecision(sandbox string, d egress.Decision) {
	q.add(func() {
		if sandbox != "" && len(q.Decisions) < maxQueuedDecisions {
			q.Decisions = append(q.Decisions, uplink.Decision{Sandbox: sandbox, Decision: d})
		}
	})
}

// addSurplus leaves the sandbox's removal to its steward, who alone may change where it is.
func (q *newsQueue) addSurplus(_ context.Context, sandbox string) error {
	q.add(func() { q.Surplus = append(q.Surplus, sandbox) })
	return nil
}

func (q *newsQueue) add(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	select {
	case q.due <- struct{}{}:
	default:
	}
}

func (q *newsQueue) take() (news uplink.News) {
	q.mu.Lock()
	defer q.mu.Unlock()
	news, q.News = q.News, uplink.News{}
	return news
}

// keepTelling keeps decisions while no replica can be reached. It need not keep endings: a replica asks anew on each connection.
func (m *Member) keepTelling() {
	for m.until(m.life, func() bool { return len(m.connected()) > 0 }) == nil {
		var ended []string
		select {
		case <-m.life.Done():
		case <-m.news.due:
			sleep(m.life, tellPause)
		case id := <-m.Node.Endings():
			ended = append(ended, id)
		}
		news := m.news.take()
		news.Ended = ended
		var telling sync.WaitGroup
		for _, session := range m.sessions() {
			telling.Go(func() {
				if _, err := uplink.Tell.Do(m.life, session, news); err != nil {
					session.Close()
				}
			})
		}
		telling.Wait()
	}
}
