package store

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

func TestWaitingWritesShareACommitAndFailAlone(t *testing.T) {
	const writers = 9
	s := open(t, filepath.Join(t.TempDir(), "db")) // PostgreSQL shares commits by itself
	refusal := errors.New("no")
	transactions, outcomes := map[*sql.Tx]bool{}, make([]error, writers)
	s.writing <- struct{}{} // as if a commit were under way
	var writing sync.WaitGroup
	for i := range writers {
		writing.Go(func() {
			outcomes[i] = s.write(t.Context(), func(tx transaction) error {
				transactions[tx.Tx] = true
				if err := tx.claim(&Key{Hash: fmt.Sprint(i)}, "made"); err != nil || i%3 != 0 {
					return err
				}
				return refusal
			})
		})
	}
	for queued := 0; queued < writers; runtime.Gosched() {
		s.mu.Lock()
		queued = len(s.queue)
		s.mu.Unlock()
	}
	<-s.writing
	writing.Wait()
	for i, outcome := range outcomes {
		_, id, err := s.RecallKey(t.Context(), fmt.Sprint(i))
		if refused := i%3 == 0; err != nil || errors.Is(outcome, refusal) != refused || (outcome == nil) == refused || (id == "") != refused {
			t.Errorf("write %d gave %v, and left %q, %v", i, outcome, id, err)
		}
	}
	if len(transactions) != 1 {
		t.Errorf("they took %d transactions", len(transactions))
	}
}
