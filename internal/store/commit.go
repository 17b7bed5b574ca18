package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

var errAbandoned = errors.New("the transaction was abandoned")

// queuedWrite is a change that waits for its commit.
type queuedWrite struct {
	change func(transaction) error
	err    error
	done   chan struct{}
}

// write makes all of a change or none, and returns once that is on disk. Changes that wait at the same time share one commit,
// so change may run on another goroutine, and after an outage it may run again. It does not heed cancellation, which could leave
// a caller unsure whether its change was made.
func (s *Store) write(ctx context.Context, change func(transaction) error) error {
	return s.writeUnfenced(ctx, s.fenced(change))
}

// writeUnfenced is for a change that does no harm when a replica makes it after its eviction.
func (s *Store) writeUnfenced(ctx context.Context, change func(transaction) error) error {
	if s.db.postgres != nil {
		return s.writeToPostgres(ctx, change)
	}
	w := &queuedWrite{change: change, done: make(chan struct{})}
	s.mu.Lock()
	s.queue = append(s.queue, w)
	s.mu.Unlock()
	select {
	case <-w.done:
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
		s.commitQueue(context.WithoutCancel(ctx))
	}
	return w.err
}

func (s *Store) commitQueue(ctx context.Context) {
	s.mu.Lock()
	batch := s.queue
	s.queue = nil
	s.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	err := errAbandoned // if a change panics
	defer func() {
		for _, w := range batch {
			// A change's own refusal may rest on another's that was then not committed.
			w.err = cmp.Or(err, w.err)
			close(w.done)
		}
	}()
	err = s.commit(ctx, batch)
}

func (s *Store) commit(ctx context.Context, batch []*queuedWrite) error {
	begun, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer begun.Rollback() //nolint:errcheck // it has been committed, or its connection is dropped
	tx := transaction{begun, s.db, ctx}
	if len(batch) == 1 {
		err = batch[0].change(tx)
	} else {
		err = tx.applyEach(batch)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// applyEach undoes the changes that fail, and keeps the others.
func (tx transaction) applyEach(batch []*queuedWrite) error {
	for _, w := range batch {
		if err := tx.exec(`SAVEPOINT change`); err != nil {
			return err
		}
		if w.err = w.change(tx); w.err != nil {
			if err := tx.exec(`ROLLBACK TO SAVEPOINT change`); err != nil {
				// Not wrapped: the cause is no refusal of the other changes.
				return fmt.Errorf("%w: %s", errAbandoned, w.err.Error())
			}
		}
		if err := tx.exec(`RELEASE SAVEPOINT change`); err != nil {
			return err
		}
	}
	return nil
}
