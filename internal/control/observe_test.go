package control

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestTheLogHasTheHostsFailuresAndNotWhatATemplatePrinted(t *testing.T) {
	for class, quoted := range map[errs.Class]bool{errs.Invalid: false, errs.Exhausted: true, errs.Internal: true} {
		var log bytes.Buffer
		c, failure := Control{log: slog.New(slog.NewTextHandler(&log, nil))}, errs.New(class, "these words").With("reason", "why")
		c.logOperation(store.Operation{Options: store.OperationOptions{By: store.Author{RequestID: "mine"}}, Outcome: store.Outcome{Failure: failure}}, failure, "")
		if line := log.String(); strings.Contains(line, "these words") != quoted || !strings.Contains(line, "request=mine class="+string(class)+" reason=why") {
			t.Errorf("the log has %s", line)
		}
	}
}
