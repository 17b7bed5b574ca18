package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// envPostgreSQL, if set, gives each data folder a database in place of SQLite.
const envPostgreSQL = "HUTCH_TEST_POSTGRESQL"

var databases struct {
	mu     sync.Mutex
	server *testpg.Server
	urls   map[datadir.Dir]string
}

// databaseOf returns the variable that names a data folder's.
func databaseOf(data datadir.Dir) (variable string, err error) {
	databases.mu.Lock()
	defer databases.mu.Unlock()
	if os.Getenv(envPostgreSQL) != "" && databases.urls[data] == "" && !fsutil.Exists(data.Database()) {
		if databases.server == nil {
			if databases.server, err = testpg.New(); err != nil {
				return "", err
			}
			databases.urls = map[datadir.Dir]string{}
		}
		databases.urls[data], err = testpg.NewSchema(databases.server.URL())
	}
	return "HUTCH_DATABASE=" + databases.urls[data], err
}

func removeDatabases() {
	if databases.server != nil {
		_ = databases.server.Remove() // it is among the temporary files
	}
}

func (h *host) readiness(t *testing.T) int {
	response := h.send(t, http.MethodGet, "/readyz", "")
	defer response.Body.Close()
	_, err := io.Copy(io.Discard, response.Body)
	check(t, err)
	return response.StatusCode
}

func expectRefusal(t *testing.T, data datadir.Dir, want string, args ...string) {
	t.Helper()
	got := hutch(t, data, args...)
	contains(t, "the refusal", got.stderr, want)
	equal(t, "its code, and whether it has the password", fmt.Sprint(got.code, strings.Contains(got.stdout+got.stderr, testpg.Password)), "1 false")
}

func TestSandboxesOutliveAMoveToPostgreSQLAndItsOutages(t *testing.T) {
	if testhost.Require(t); os.Getenv(envPostgreSQL) != "" {
		t.Skip("it starts from SQLite")
	}
	database, ctx := testpg.Start(t), bounded(t)
	relay := database.Relay(t)
	url := relay.Through(database.URL())
	flags := []string{"--runtime", "gvisor", "--database", url}
	serve := append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)

	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor")
	s, reader := h.plain(t), h.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeRead}})
	counting := s.begin(t, "i=0; until [ -e enough ]; do echo $((i += 1)); sleep .05; done; exit 5")
	expectRefusal(t, h.data, "stop it first", "migrate", "--database", url)
	check(t, h.stop())
	expectRefusal(t, h.data, "hutch migrate", serve...)
	contains(t, "the move", strings.Join(strings.Fields(h.cli(t, "migrate", "--database", url)), " "), "sandboxes 1")
	expectRefusal(t, h.data, "are in PostgreSQL", "ls")

	h = h.again(t, flags...)
	h.excused = "cannot write the audit record"
	expectRefusal(t, testhost.Data(t), "another server uses it", serve...)
	reader.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK, "state", "running")
	s.sh(t, "echo before > note")

	// PostgreSQL crashes after it has been told to commit the fork, and before the server has its answer.
	check(t, errors.Join(h.api.Suspend(ctx, s.id), h.api.Wake(ctx, s.id, apiv1.WakeRequest{})))
	h.audited(t, client.AuditFilter{}) // so that the audit record has nothing left to commit
	relay.OnCommit(func() testpg.Fault {
		relay.Down.Store(true)
		return testpg.LoseAnswer
	})
	var copies []string
	forked := make(chan error, 1)
	go func() {
		var err error
		copies, err = h.api.Fork(ctx, s.id, apiv1.ForkRequest{Count: 2})
		forked <- err
	}()
	eventually(t, "the outage", func() bool { return h.readiness(t) == http.StatusServiceUnavailable })
	database.Crash()
	relay.OnCommit(func() testpg.Fault { return testpg.Pass })
	relay.Down.Store(false)

	refused := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`)
	refused.expect(t, http.StatusServiceUnavailable, "retryable", "true", "details.0.value", "database_unavailable")
	equal(t, "whether it says when to try again, and where the database is",
		fmt.Sprint(refused.header.Get("Retry-After") != "", strings.Contains(refused.text, database.Dir)), "true false")
	counted := counting.output.String()
	eventually(t, "output during the outage", func() bool { return len(counting.output.String()) > len(counted)+10 })

	check(t, errors.Join(database.Resume(), <-forked))
	equal(t, "/readyz", h.readiness(t), http.StatusOK)
	check(t, h.api.RevokeToken(ctx, reader.tokenID(t)))
	equal(t, "the forks in the audit record", h.audited(t, client.AuditFilter{Action: "sandbox.fork"}), "sandbox.fork ok\n")
	equal(t, "the creates", h.audited(t, client.AuditFilter{Action: "sandbox.create"}), strings.Repeat("sandbox.create ok\n", 3))
	h.kill()
	equal(t, "whether the log has the password", strings.Contains(h.log.String(), testpg.Password), false)

	h = h.again(t, flags...)
	reader.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusUnauthorized)
	s.sh(t, "touch enough")
	exit, err := counting.wait()
	check(t, err)
	lines := strings.Fields(counting.output.String())
	equal(t, "the exit code and the last number", fmt.Sprint(exit.ExitCode, " ", lines[len(lines)-1]), fmt.Sprint(5, " ", len(lines)))
	for _, id := range append(copies, s.id) {
		equal(t, "the note", sandbox{h, id}.sh(t, "cat note"), "before")
		check(t, h.api.Delete(ctx, id))
	}
	h.expectEmpty(t)
	h.cli(t, "audit", "verify")
	unclaimed, _ := os.ReadDir(h.data.Unclaimed())
	equal(t, "what is unclaimed", len(unclaimed), 0)
}
