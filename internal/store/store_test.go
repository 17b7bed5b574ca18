package store

import (
	"database/sql"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var (
	then = time.UnixMicro(1_798_000_000_000_001).UTC()

	sandbox = Sandbox{
		ID: "sbx_1", ProjectID: DefaultProject, Condition: Condition{Suspended, "idle", "it was idle"}, CreatedAt: then, UpdatedAt: then,
		Settings: Settings{
			Name: "'); DROP TABLE sandboxes; --", Metadata: map[string]any{"n": json.Number("9007199254740993"), "b": true, "s": "é"},
			Template: "base", TemplateDigest: "sha256:00", Runtime: runtime.Kind{Name: "firecracker", Isolation: runtime.IsolationVM},
			Size: runtime.Size{VCPU: 2, MemoryMiB: 1024, DiskMiB: 64}, Requested: runtime.Size{VCPU: 2},
			User: "user", WorkDir: "/app", Env: map[string]string{"A": "b"}, NoNewPrivileges: true,
			Lifetime: Lifetime{Deadline: then, Idle: Idle{IdleTimeout: time.Minute, IdleAction: Suspend, WakeOnUse: true}, Ephemeral: true},
		},
	}
	operation = Operation{
		ID: "op_1", ProjectID: DefaultProject, SandboxID: "sbx_1", Action: Wake, Options: OperationOptions{DiscardMemory: true, Cause: "use"}, State: OperationFailed,
		Outcome:   Outcome{SandboxState: Suspended, Failure: &errs.Error{Class: errs.Guest, Message: "no", Details: []errs.Detail{{Key: "reason", Value: "why"}}}},
		CreatedAt: then, CompletedAt: then,
	}
	command = Command{
		ID: "proc_1", ProjectID: DefaultProject, SandboxID: "sbx_1", State: CommandPending, TokenHash: "ab", TokenExpiresAt: then, CreatedAt: then, UpdatedAt: then,
		Progress: Progress{Launch: &wire.Command{ID: "proc_1", Argv: []string{"ls"}}, Exit: &wire.Exit{Code: 3}},
	}

	// These two are stored from version 3 on.
	secret = Secret{ID: "1b4e28ba-2fa1-41d2-883f-0016d3cca427", ProjectID: DefaultProject, Name: "KEY", Sealed: "v1.c2VhbGVk", Version: 1, CreatedAt: then, UpdatedAt: then}
	online = Sandbox{ID: "sbx_online", ProjectID: DefaultProject, CreatedAt: then, UpdatedAt: then, Settings: Settings{Network: &egress.Policy{
		Lists:    egress.Lists{Default: egress.Learn, Allow: rules("*.example.com:80,443", "[2001:db8::/32]:22"), Deny: rules("203.0.113.7")},
		Profiles: []string{"pypi"}, Interception: egress.ForAll, Exemptions: rules("pinned.example.com"),
		Limits: egress.Limits{Connections: 1, PendingDials: 2, DNSPerSecond: 3, BytesPerSecond: 4096},
		SecretRules: []egress.SecretRule{{
			ID: "r", Host: "api.example.com", Port: 443, PathPrefix: "/v1", Methods: []string{"GET"},
			Headers: []egress.Header{{Name: "Authorization", Secret: "KEY", SecretID: secret.ID, Prefix: "Bearer "}},
			Swaps:   []egress.Swap{{Secret: "KEY", Env: "TOKEN", Header: "X-Key"}},
		}},
	}}}
)

func rules(texts ...string) (parsed egress.Rules) {
	for _, text := range texts {
		rule, _ := egress.ParseRule(text)
		parsed = append(parsed, rule)
	}
	return parsed
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func filled(t *testing.T) *Store {
	t.Helper()
	s := open(t, testpg.Location(t))
	check(t, s.AddSandbox(t.Context(), sandbox, operation, &Key{"key", "request"}))
	check(t, s.AddCommand(t.Context(), command, nil))
	check(t, s.SetAdminToken(t.Context(), "cd"))
	return s
}

func expectSamples(t *testing.T, s *Store) {
	t.Helper()
	gotSandbox, err1 := s.Sandbox(t.Context(), sandbox.ID)
	gotOperation, err2 := s.Operation(t.Context(), operation.ID)
	gotCommand, err3 := s.Command(t.Context(), command.ID)
	fingerprint, id, err4 := s.RecallKey(t.Context(), "key")
	hasToken, err5 := s.IsAdminToken(t.Context(), "cd")
	check(t, errors.Join(err1, err2, err3, err4, err5))
	got, want := []any{gotSandbox, gotOperation, gotCommand, fingerprint, id, hasToken}, []any{sandbox, operation, command, "request", "op_1", true}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func addNetworkSamples(t *testing.T, s *Store) {
	t.Helper()
	_, err := s.SetSecret(t.Context(), secret, true)
	check(t, errors.Join(err, s.AddSandbox(t.Context(), online, Operation{ID: "op_online", SandboxID: online.ID}, nil)))
}

func expectNetworkSamples(t *testing.T, s *Store) {
	t.Helper()
	gotSecret, err1 := s.Secret(t.Context(), DefaultProject, secret.Name)
	gotSandbox, err2 := s.Sandbox(t.Context(), online.ID)
	if check(t, errors.Join(err1, err2)); !reflect.DeepEqual(gotSecret, secret) || !reflect.DeepEqual(gotSandbox, online) {
		t.Errorf("got %+v and %+v", gotSecret, gotSandbox.Network)
	}
}

// These are stored from version 6 on.
var (
	project = Project{ID: "prj_1", Name: "shop", Quota: Quota{Sandboxes: 1, VCPU: 2, MemoryMiB: 3, DiskMiB: 4, RequestsPerSecond: 5}, CreatedAt: then}
	token   = Token{
		ID: "tok_1", ProjectID: project.ID, Lineage: "tok_1/", Name: "agent", Hash: "new", OldHash: "old",
		OverlapEndsAt: then, CreatedAt: then, ExpiresAt: then,
		Grant: Grant{
			Scopes: []apiv1.Scope{apiv1.ScopeRun}, Templates: []string{"base"}, Secrets: []string{}, SandboxID: "sbx_marked",
			Size: runtime.Size{MemoryMiB: 512}, Egress: &egress.Ceiling{Allow: rules("example.com:443"), Profiles: []string{"pypi"}},
		},
	}
	marked        = Sandbox{ID: "sbx_marked", ProjectID: project.ID, Settings: Settings{Marked: "v1:YQ=="}}
	markedCreate  = Operation{ID: "op_marked", ProjectID: project.ID, Options: OperationOptions{By: Author{Actor: token.ID, RequestID: "req", Address: "::1"}}}
	markedCommand = Command{
		ID: "proc_marked", ProjectID: project.ID, SandboxID: marked.ID, IssuerID: token.ID, Marked: "v1:Yg==", Progress: Progress{SealedLaunch: "v1:Yw=="},
	}
	audited = apiv1.AuditRecord{
		Chain: project.ID, Seq: 1, Time: then, Actor: token.ID, Action: "a.b", Outcome: "ok", SandboxID: marked.ID,
		Details: map[string]string{"k": "v"}, Hash: "ef",
	}
)

func addAccessSamples(t *testing.T, s *Store) {
	t.Helper()
	ctx := t.Context()
	check(t, errors.Join(s.AddProject(ctx, project), s.AddToken(ctx, token, 1), s.AddSandbox(ctx, marked, markedCreate, nil),
		s.AddCommand(ctx, markedCommand, nil), s.AppendAudit(ctx, []apiv1.AuditRecord{audited}, func(apiv1.AuditRecord) string { return "ef" })))
}

func expectAccessSamples(t *testing.T, s *Store) {
	t.Helper()
	gotProject, err1 := s.Project(t.Context(), project.Name)
	gotToken, err2 := s.TokenByHash(t.Context(), token.OldHash)
	gotSandbox, err3 := s.Sandbox(t.Context(), marked.ID)
	gotOperation, err4 := s.Operation(t.Context(), markedCreate.ID)
	gotCommand, err5 := s.Command(t.Context(), markedCommand.ID)
	gotAudit, err6 := s.Audit(t.Context(), AuditQuery{Chain: project.ID, Action: "a"}, 2)
	check(t, errors.Join(err1, err2, err3, err4, err5, err6))
	got := []any{gotProject, gotToken, gotSandbox, gotOperation, gotCommand, gotAudit}
	if want := []any{project, token, marked, markedCreate, markedCommand, []apiv1.AuditRecord{audited}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestRecordsComeBackWhole(t *testing.T) {
	s := filled(t)
	addNetworkSamples(t, s)
	addAccessSamples(t, s)
	addSnapshotSamples(t, s)
	addWebhookSamples(t, s)
	expectWebhookSamples(t, s)
	expectSnapshotSamples(t, s)
	expectAccessSamples(t, s)
	expectSamples(t, s)
	expectNetworkSamples(t, s)
}

func execute(t *testing.T, path, statements string) {
	t.Helper()
	if postgres.IsURL(path) {
		check(t, testpg.Execute(path, statements))
		return
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path}).String())
	check(t, err)
	defer db.Close()
	_, err = db.Exec(statements)
	check(t, err)
}

// The dumps in testdata hold the samples as each version of the database stored them. They never change.
func TestEveryEarlierDatabaseOpens(t *testing.T) {
	dumps, _ := filepath.Glob("testdata/version*.sql")
	if versions, _ := migrations.ReadDir("migrations"); len(dumps) != len(versions) {
		t.Fatalf("%d dumps for %d versions", len(dumps), len(versions))
	}
	for _, dump := range dumps {
		statements, err := os.ReadFile(dump)
		check(t, err)
		s := open(t, restore(t, dump, string(statements)))
		if expectSamples(t, s); strings.Contains(string(statements), "CREATE TABLE secrets") {
			expectNetworkSamples(t, s)
		}
		if strings.Contains(string(statements), "marked TEXT") {
			expectAccessSamples(t, s)
		}
		if strings.Contains(string(statements), "CREATE TABLE snapshots") {
			expectSnapshotSamples(t, s)
		}
		if strings.Contains(string(statements), "INSERT INTO \"volumes\"") {
			expectVolumeSamples(t, s)
		}
		if strings.Contains(string(statements), "CREATE TABLE webhooks") {
			expectWebhookSamples(t, s)
		}
	}
}

func TestALaterDatabaseIsRefused(t *testing.T) {
	path := testpg.Location(t)
	open(t, path)
	execute(t, path, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, TRUE)`)
	if _, err := Open(t.Context(), path); !errors.Is(err, errs.Precondition) {
		t.Errorf("got %v", err)
	}
}

func TestARefusedWriteLeavesNothing(t *testing.T) {
	s, other := filled(t), sandbox
	other.ID = "sbx_2"
	if err := s.AddSandbox(t.Context(), other, Operation{ID: "op_2"}, &Key{"key", "request"}); !errors.Is(err, ErrKeyTaken) {
		t.Errorf("a key that is taken gave %v", err)
	}
	if err := s.AddOperation(t.Context(), Operation{ID: "op_2", SandboxID: other.ID}, &Key{"new", "request"}); !errors.Is(err, errs.NotFound) {
		t.Errorf("a sandbox that is not there gave %v", err)
	}
	if _, id, err := s.RecallKey(t.Context(), "new"); id != "" || err != nil {
		t.Errorf("the key was claimed: %q, %v", id, err)
	}
}

func TestATokenIsRefusedBeyondTheLimitOrUnderARevokedParent(t *testing.T) {
	s, ctx := filled(t), t.Context()
	parent := Token{ID: "tok_a", ProjectID: DefaultProject, Lineage: "tok_a/", Hash: "a", ExpiresAt: then}
	child := Token{ID: "tok_b", ProjectID: DefaultProject, Lineage: "tok_a/tok_b/", Hash: "b"}
	check(t, s.AddToken(ctx, parent, 1))
	if err := s.AddToken(ctx, child, 1); !errors.Is(err, ErrTooManyTokens) {
		t.Errorf("one too many gave %v", err)
	}
	check(t, s.RevokeToken(ctx, parent))
	if err := s.AddToken(ctx, child, 1); !errors.Is(err, errs.NotFound) {
		t.Errorf("a revoked parent's gave %v", err)
	}
}

func TestDeletingEndsWhatWaits(t *testing.T) {
	s, ctx := filled(t), t.Context()
	for id, action := range map[string]Action{"op_2": Delete, "op_3": Wake, "op_4": Delete} {
		check(t, s.AddOperation(ctx, Operation{ID: id, SandboxID: sandbox.ID, Action: action, State: OperationQueued}, nil))
	}
	first, _, err := s.NextOperation(ctx, sandbox.ID)
	check(t, err)
	first.State, first.CompletedAt = OperationSucceeded, Now()
	check(t, s.Advance(ctx, first, Condition{State: Deleted}))
	for id, want := range map[string]OperationState{"op_2": OperationSucceeded, "op_3": OperationFailed, "op_4": OperationSucceeded} {
		if op, err := s.Operation(ctx, id); err != nil || op.State != want || !op.Done() {
			t.Errorf("%s is %+v, %v", id, op, err)
		}
	}
	if left, err := s.Command(ctx, command.ID); err != nil || left.State != CommandRevoked || left.Progress != (Progress{}) {
		t.Errorf("its command is %+v, %v", left, err)
	}
}

func TestPruneKeepsWhatIsPending(t *testing.T) {
	s, ctx := filled(t), t.Context()
	check(t, s.AddOperation(ctx, Operation{ID: "op_2", SandboxID: sandbox.ID, CreatedAt: then}, nil))
	check(t, s.Prune(ctx, time.UnixMicro(1)))
	expectSamples(t, s)
	check(t, s.Prune(ctx, time.Now().AddDate(100, 0, 0)))
	_, operationErr := s.Operation(ctx, operation.ID)
	_, commandErr := s.Command(ctx, command.ID)
	_, claimed, _ := s.RecallKey(ctx, "key")
	if next, _, _ := s.NextOperation(ctx, sandbox.ID); next.ID != "op_2" || operationErr == nil || commandErr == nil || claimed != "" {
		t.Errorf("left: %q, %v, %v, %q", next.ID, operationErr, commandErr, claimed)
	}
}
