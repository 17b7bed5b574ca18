package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// routeCase is what a route needs, and a request that it would take. It is written out here, and not read from the server, so
// that a route cannot be given a scope unseen.
type routeCase struct {
	scope       apiv1.Scope // empty for a session's own routes
	query, body string
}

var routeCases = map[string]routeCase{
	"createSandbox":     {scope: apiv1.ScopeCreate, body: `{"template":"{name}"}`},
	"run":               {scope: apiv1.ScopeRun, body: `{"template":"{name}","command":["true"]}`},
	"listSandboxes":     {scope: apiv1.ScopeRead},
	"getSandbox":        {scope: apiv1.ScopeRead},
	"getSandboxStats":   {scope: apiv1.ScopeRead},
	"getOperation":      {scope: apiv1.ScopeRead},
	"getNetworkPolicy":  {scope: apiv1.ScopeRead},
	"listNetworkEvents": {scope: apiv1.ScopeRead},

	"createSnapshot":         {scope: apiv1.ScopeManage},
	"listSandboxSnapshots":   {scope: apiv1.ScopeRead},
	"listSnapshots":          {scope: apiv1.ScopeRead},
	"getSnapshot":            {scope: apiv1.ScopeRead},
	"deleteSnapshot":         {scope: apiv1.ScopeManage},
	"compressSnapshot":       {scope: apiv1.ScopeManage},
	"saveSnapshotAsTemplate": {scope: apiv1.ScopeTemplatesWrite, body: `{"name":"saved"}`},
	"rollbackSandbox":        {scope: apiv1.ScopeManage, body: `{"snapshot_name":"{snapshot_id}"}`},
	"forkSandbox":            {scope: apiv1.ScopeCreate},

	"deleteSandbox":     {scope: apiv1.ScopeManage},
	"pauseSandbox":      {scope: apiv1.ScopeManage},
	"suspendSandbox":    {scope: apiv1.ScopeManage},
	"wakeSandbox":       {scope: apiv1.ScopeManage},
	"stopSandbox":       {scope: apiv1.ScopeManage},
	"killSandbox":       {scope: apiv1.ScopeManage},
	"startSandbox":      {scope: apiv1.ScopeManage},
	"resumeSandbox":     {scope: apiv1.ScopeManage},
	"restoreSandbox":    {scope: apiv1.ScopeManage},
	"updateSandbox":     {scope: apiv1.ScopeManage, body: `{"name":"taken"}`},
	"setSandboxTimeout": {scope: apiv1.ScopeManage, body: `{"timeout":"1h"}`},

	"createCommand":         {scope: apiv1.ScopeExec, body: `{"command":["true"]}`},
	"createProcessSession":  {scope: apiv1.ScopeExec, body: `{"command":["true"]}`},
	"createTerminalSession": {scope: apiv1.ScopeExec},
	"createPortSession":     {scope: apiv1.ScopeExec, body: `{"port":80}`},
	"listSessions":          {scope: apiv1.ScopeExec},
	"getSession":            {scope: apiv1.ScopeExec},
	"renewSession":          {scope: apiv1.ScopeExec},
	"revokeSession":         {scope: apiv1.ScopeExec},
	"listProcesses":         {scope: apiv1.ScopeExec},
	"getProcess":            {scope: apiv1.ScopeExec},
	"signalProcess":         {scope: apiv1.ScopeExec, body: `{"signal":9}`},
	"killProcess":           {scope: apiv1.ScopeExec},

	"streamSessionEvents": {},
	"attachSession":       {},
	"proxySession":        {},

	"statFile":           {scope: apiv1.ScopeFilesRead, body: `{"path":"a"}`},
	"listFiles":          {scope: apiv1.ScopeFilesRead, body: `{"path":"a"}`},
	"readFile":           {scope: apiv1.ScopeFilesRead, body: `{"path":"a","length":1}`},
	"watchFiles":         {scope: apiv1.ScopeFilesRead, body: `{"path":"a"}`},
	"listModifiedFiles":  {scope: apiv1.ScopeFilesRead},
	"downloadFile":       {scope: apiv1.ScopeFilesRead, query: "path=a"},
	"downloadTree":       {scope: apiv1.ScopeFilesRead, query: "path=a"},
	"writeFile":          {scope: apiv1.ScopeFilesWrite, body: `{"path":"a","data_base64":""}`},
	"writeFiles":         {scope: apiv1.ScopeFilesWrite, body: `{"entries":[]}`},
	"makeDirectory":      {scope: apiv1.ScopeFilesWrite, body: `{"path":"a"}`},
	"removeFile":         {scope: apiv1.ScopeFilesWrite, body: `{"path":"a"}`},
	"renameFile":         {scope: apiv1.ScopeFilesWrite, body: `{"old_path":"a","new_path":"b"}`},
	"uploadFile":         {scope: apiv1.ScopeFilesWrite, query: "path=a"},
	"uploadTree":         {scope: apiv1.ScopeFilesWrite, query: "path=a"},
	"enableFileChanges":  {scope: apiv1.ScopeFilesWrite},
	"disableFileChanges": {scope: apiv1.ScopeFilesWrite},

	"listTemplates":  {scope: apiv1.ScopeTemplatesRead},
	"getTemplate":    {scope: apiv1.ScopeTemplatesRead},
	"deleteTemplate": {scope: apiv1.ScopeTemplatesWrite},
	"importTemplate": {scope: apiv1.ScopeTemplatesWrite, body: `{"image":"NOT A REFERENCE"}`},
	"uploadTemplate": {scope: apiv1.ScopeTemplatesWrite, body: "not an archive"},
	"tagTemplate":    {scope: apiv1.ScopeTemplatesWrite, body: `{"source":"{name}"}`},
	"pruneTemplates": {scope: apiv1.ScopeTemplatesWrite},
	"buildTemplate":  {scope: apiv1.ScopeTemplatesWrite, query: "name={name}", body: "not an archive"},

	"listSecrets":  {scope: apiv1.ScopeSecretsRead},
	"getSecret":    {scope: apiv1.ScopeSecretsRead},
	"setSecret":    {scope: apiv1.ScopeSecretsWrite, body: `{"value":""}`},
	"deleteSecret": {scope: apiv1.ScopeSecretsWrite},

	"getIdentity": {scope: apiv1.ScopeSelf},
	"createToken": {scope: apiv1.ScopeTokens, body: `{"scopes":["tokens"],"bounds":{"sandbox_id":"{sandbox_id}"}}`},
	"listTokens":  {scope: apiv1.ScopeTokens},
	"getToken":    {scope: apiv1.ScopeTokens},
	"rotateToken": {scope: apiv1.ScopeTokens},
	"revokeToken": {scope: apiv1.ScopeTokens},

	"listSandboxChanges": {scope: apiv1.ScopeRead},
	"listRecentCommands": {scope: apiv1.ScopeExec},
	"getCommandOutput":   {scope: apiv1.ScopeExec},
	"listBuilds":         {scope: apiv1.ScopeTemplatesRead},
	"getBuildLog":        {scope: apiv1.ScopeTemplatesWrite},
	"createConsoleLink":  {scope: apiv1.ScopeSelf},

	"listAuditRecords": {scope: apiv1.ScopeAudit, query: "action=sandbox"},
	"listAuditHeads":   {scope: apiv1.ScopeAudit},

	"getHost": {scope: apiv1.ScopeAdmin},

	"listNodes":       {scope: apiv1.ScopeAdmin},
	"getNode":         {scope: apiv1.ScopeAdmin},
	"drainNode":       {scope: apiv1.ScopeAdmin},
	"undrainNode":     {scope: apiv1.ScopeAdmin},
	"deleteNode":      {scope: apiv1.ScopeAdmin},
	"createNodeToken": {scope: apiv1.ScopeAdmin},

	"createProject": {scope: apiv1.ScopeAdmin, body: `{"name":"new"}`},
	"listProjects":  {scope: apiv1.ScopeAdmin},
	"getProject":    {scope: apiv1.ScopeAdmin},
	"updateProject": {scope: apiv1.ScopeAdmin, body: `{"quota":{}}`},
	"deleteProject": {scope: apiv1.ScopeAdmin},
}

// placeholders are pairs of a name in braces, and what stands for it.
type placeholders []string

func (p placeholders) fill(text string) string { return strings.NewReplacer(p...).Replace(text) }

// unfill undoes fill, so that replies about different records can be compared.
func (p placeholders) unfill(text string) string {
	back := slices.Clone(p)
	slices.Reverse(back)
	return back.fill(text)
}

// credentialBench has a project's records, and tokens that must not reach them.
type credentialBench struct {
	*host
	victim          sandbox
	theirs, missing placeholders

	// invalid are for any route, and wrongForSessions for a session's own.
	invalid, wrongForSessions map[string]string
	// These four are valid.
	stranger, strangersSession, forAnotherSandbox, belowItsSize string
}

func newCredentialBench(t *testing.T) *credentialBench {
	h, ctx := buildHost(t), bounded(t)
	owner, stranger, doomed := h.project(t, "owner"), h.project(t, "stranger"), h.project(t, "doomed")
	created := owner.wait(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`)
	b := &credentialBench{host: owner, victim: sandbox{owner, created.get("sandbox_id")}, stranger: stranger.token}
	session := b.victim.call(t, http.MethodPost, b.victim.path()+"/commands", `{"command":["sleep","600"],"detach":true}`)
	owner.call(t, http.MethodPut, "/v1/secrets/private", `{"value":"a value"}`).expect(t, http.StatusOK)
	owner.call(t, http.MethodPost, "/v1/templates/private:tag", `{"source":"base"}`).expect(t, http.StatusOK)

	const none = "00000000-0000-7000-8000-000000000000"
	b.theirs = placeholders{
		"{sandbox_id}", b.victim.id, "{operation_id}", created.get("operation_id"), "{token_id}", owner.tokenID(t), "{name}", "private",
		"{session_id}", session.get("session_id"), "{process_id}", session.get("session_id"), "{project}", "owner",
		"{build_id}", owner.quickBuild(t, "built-here"),
		"{snapshot_id}", b.victim.snapshot(t, "").ID, "{volume}", owner.volume(t, "", "kept-files").Name, "{context_id}", "python",
		"{webhook_id}", owner.unusedHook(t), "{node}", "some-node",
	}
	b.missing = placeholders{
		"{sandbox_id}", "sbx_" + none, "{operation_id}", "op_" + none, "{token_id}", "tok_" + none, "{name}", "absent",
		"{session_id}", "proc_" + none, "{process_id}", "proc_" + none, "{project}", "nobody", "{snapshot_id}", "snap_" + none,
		"{build_id}", none,
		"{volume}", "no-files", "{context_id}", "python", "{webhook_id}", "wh_" + none, "{node}", "no-node",
	}

	expiring := owner.minted(t, apiv1.CreateTokenRequest{ExpiresIn: apiv1.Duration(time.Millisecond)})
	revoked, rotated := owner.bound(t, apiv1.Bounds{}), owner.bound(t, apiv1.Bounds{})
	derived := revoked.bound(t, apiv1.Bounds{})
	renewedBy := func(h *host) string {
		return h.call(t, http.MethodPost, b.theirs.fill("/v1/sandboxes/{sandbox_id}/sessions/{session_id}:attach"), "").get("attach.token")
	}
	b.wrongForSessions = map[string]string{
		"a management token": owner.token, "the admin token": h.token, "a replaced token": session.get("attach.token"),
		"another session's token": b.victim.command(t, "true").get("attach.token"), "a token from a revoked token": renewedBy(derived),
	}
	check(t, owner.api.RevokeToken(ctx, revoked.tokenID(t)))
	_, err := owner.api.RotateToken(ctx, rotated.tokenID(t), apiv1.RotateTokenRequest{})
	check(t, err)
	check(t, h.api.DeleteProject(ctx, "doomed"))
	b.invalid = map[string]string{
		"an unknown token": "hutch_" + strings.Repeat("0", 64), "an unknown session's token": "dpt_" + strings.Repeat("0", 64),
		"no token": "", "a token's ID": owner.tokenID(t), "an expired token": expiring.token, "a revoked token": revoked.token,
		"one that derives from it": derived.token, "a rotated token": rotated.token, "a deleted project's token": doomed.token,
	}
	b.strangersSession = stranger.plain(t).command(t, "true").get("attach.token")
	b.forAnotherSandbox = owner.bound(t, apiv1.Bounds{SandboxID: owner.plain(t).id}).token
	b.belowItsSize = owner.bound(t, apiv1.Bounds{MemoryMiB: 512}).token
	return b
}

// routeTrial is one route, on a bench.
type routeTrial struct {
	*credentialBench
	routeCase
	method, path string
}

// try waits out the limit on wrong tokens: all routes together get more of them than one address may send at once.
func (r routeTrial) try(t *testing.T, token string, names placeholders) (got page) {
	t.Helper()
	eventually(t, "an answer within the rate", func() bool {
		got = visit(t, r.method, r.url+names.fill("/v1"+r.path+"?"+r.query), names.fill(r.body), "Authorization", "Bearer "+token, "X-Request-Id", "same")
		return got.status != http.StatusTooManyRequests || !strings.Contains(got.text, `"rate_limited"`)
	})
	return got
}

func (r routeTrial) refuses(t *testing.T, what, token string, status int, reason string) {
	t.Helper()
	if got := r.try(t, token, r.theirs); got.status != status || !strings.Contains(got.text, reason) {
		t.Errorf("%s got %d, want %d %s: %s", what, got.status, status, reason, got.text)
	}
}

// hides has a route answer about a record that exists exactly as about one that does not.
func (r routeTrial) hides(t *testing.T, what, token string) {
	t.Helper()
	theirs, missing := r.try(t, token, r.theirs), r.try(t, token, r.missing)
	equal(t, "what "+what+" got", fmt.Sprint(theirs.status, r.theirs.unfill(theirs.text)), fmt.Sprint(missing.status, r.missing.unfill(missing.text)))
	if strings.Contains(r.path, "_id}") {
		equal(t, "the status for "+what, theirs.status, http.StatusNotFound)
	} else if r.method == http.MethodGet && !strings.Contains(r.path, "{") && r.theirs.unfill(theirs.text) != theirs.text {
		t.Errorf("%s saw %s", what, theirs.text)
	}
}

func (r routeTrial) tryManagement(t *testing.T) {
	r.refuses(t, "a session's token", r.strangersSession, http.StatusUnauthorized, "")
	if r.scope == apiv1.ScopeSelf {
		return
	}
	others := slices.DeleteFunc(apiv1.Scope("").Values(), func(s apiv1.Scope) bool { return s == r.scope })
	r.refuses(t, "every other scope", r.minted(t, apiv1.CreateTokenRequest{Scopes: others}).token, http.StatusForbidden, apiv1.ReasonMissingScope)
	if r.scope == apiv1.ScopeAdmin {
		return
	}
	alone := r.try(t, r.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{r.scope}}).token, r.missing)
	if alone.status == http.StatusUnauthorized || alone.status == http.StatusForbidden {
		t.Errorf("its scope is not enough: %s", alone.text)
	}
	r.hides(t, "another project's token", r.stranger)
	if !strings.Contains(r.path, "{sandbox_id}") && !strings.Contains(r.path, "{operation_id}") && !strings.Contains(r.path, "{snapshot_id}") {
		return
	}
	r.hides(t, "another sandbox's token", r.forAnotherSandbox)
	if r.scope != apiv1.ScopeRead {
		r.refuses(t, "a token for smaller sandboxes", r.belowItsSize, http.StatusForbidden, apiv1.ReasonBeyondBounds)
	}
}

func TestEveryRouteRefusesEveryWrongCredential(t *testing.T) {
	b, tried := newCredentialBench(t), 0
	for path, item := range b.document(t).Paths.Map() {
		for method, operation := range item.Operations() {
			known, listed := routeCases[operation.OperationID]
			if !listed {
				t.Errorf("%s %s is missing from routeCases, as %s", method, path, operation.OperationID)
				continue
			}
			tried++
			t.Run(operation.OperationID, func(t *testing.T) {
				r := routeTrial{b, known, method, path}
				documented, _ := operation.Extensions["x-scope"].(string)
				equal(t, "its scope in the document", apiv1.Scope(documented), r.scope)
				for what, token := range b.invalid {
					// A socket with no token in its request takes one in its first frame.
					if token != "" || operation.OperationID != "attachSession" {
						r.refuses(t, what, token, http.StatusUnauthorized, "")
					}
				}
				if r.scope != "" {
					r.tryManagement(t)
					return
				}
				for what, token := range b.wrongForSessions {
					r.refuses(t, what, token, http.StatusUnauthorized, "")
				}
				r.hides(t, "another project's session", b.strangersSession)
			})
		}
	}
	equal(t, "the routes that were tried", tried, len(routeCases))
	b.call(t, http.MethodGet, b.victim.path(), "").expect(t, http.StatusOK, "state", "running", "name", "<nil>")
	b.call(t, http.MethodGet, b.victim.path()+"/processes", "").expect(t, http.StatusOK, "data.0.command.0", "sleep")
	b.call(t, http.MethodGet, "/v1/secrets/private", "").expect(t, http.StatusOK)
	b.call(t, http.MethodGet, "/v1/templates/private", "").expect(t, http.StatusOK)
}
