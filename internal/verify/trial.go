package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Every sandbox has one size, so that the template boots once.
const (
	memoryMiB = 128
	diskMiB   = 16
)

const (
	maxOutputBytes = 1 << 20
	maxDetailBytes = 500
	cleanUpTimeout = time.Minute
	answerGrace    = 3 * time.Second
	pollInterval   = 50 * time.Millisecond
)

// trial is one run of a check. As in a test, what fails or skips ends the check's goroutine.
type trial struct {
	Target
	ctx    context.Context
	result Result
	undo   []func(context.Context)
}

func try(ctx context.Context, target Target, c check) Result {
	t := &trial{Target: target, ctx: ctx, result: Result{Check: c.name, Status: Passed, Detail: c.held}}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.try(t)
	}()
	<-ended
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	for _, undo := range slices.Backward(t.undo) {
		undo(ctx)
	}
	return t.result
}

// end makes the detail safe for a terminal, since it may quote a guest.
func (t *trial) end(status Status, detail string) {
	words := strings.FieldsFunc(detail[:min(len(detail), maxDetailBytes)], func(r rune) bool { return !unicode.IsPrint(r) })
	t.result.Status, t.result.Detail = status, strings.Join(words, " ")
	goruntime.Goexit()
}

func (t *trial) expect(holds bool, otherwise string, args ...any) {
	if !holds {
		t.end(Failed, fmt.Sprintf(otherwise, args...))
	}
}

// check skips if the token, the operator's ceiling or a quota forbids a step.
func (t *trial) check(err error) {
	t.skipIfForbidden(err)
	t.expect(err == nil, "it broke off: %v", err)
}

func (t *trial) skipIfForbidden(err error) {
	if code := refusal(err).Code; code == apiv1.CodeForbidden || code == apiv1.CodeQuotaExceeded {
		t.end(Skipped, "it needs what the server forbids: "+err.Error())
	}
}

// lingering is for a call that makes something: without its answer, that could not be removed.
func (t *trial) lingering() context.Context {
	t.check(context.Cause(t.ctx))
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.ctx))
	stop := context.AfterFunc(t.ctx, func() { time.AfterFunc(answerGrace, cancel) })
	t.undo = append(t.undo, func(context.Context) { stop(); cancel() })
	return ctx
}

func refusal(err error) *apiv1.Error {
	if refused, ok := errors.AsType[*apiv1.Error](err); ok {
		return refused
	}
	return &apiv1.Error{}
}

// within reports whether something comes to hold in that time.
func (t *trial) within(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(pollInterval) {
		if t.check(t.ctx.Err()); time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func canary() string { return "hutch-verify-" + strings.ToLower(rand.Text()) }

// get sends a GET with a bearer, and returns the answer without its body.
func (t *trial) get(through *http.Client, address, token string, header http.Header) (status int, answered http.Header) {
	if strings.HasPrefix(address, "/") {
		address = strings.TrimSuffix(strings.TrimRight(t.URL, "/"), "/v1") + address
	}
	request, err := http.NewRequestWithContext(t.ctx, http.MethodGet, address, nil)
	t.check(err)
	if header != nil {
		request.Header = header
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A refusal for the rate says nothing of the request.
	for ; ; time.Sleep(time.Second) {
		response, err := through.Do(request)
		t.check(err)
		if _ = response.Body.Close(); response.StatusCode != http.StatusTooManyRequests {
			return response.StatusCode, response.Header
		}
	}
}

// sandbox is deleted at the end of its check, or by its own lifetime if this program is killed.
type sandbox struct {
	*trial
	apiv1.Sandbox
}

func (t *trial) create(policy *apiv1.NetworkPolicy) sandbox {
	if t.token != nil && !slices.Contains(t.token.Scopes, apiv1.ScopeManage) {
		t.end(Skipped, "it needs the scope "+string(apiv1.ScopeManage)+", to delete its sandboxes")
	}
	accepted, err := t.API.BeginCreate(t.lingering(), apiv1.CreateSandboxRequest{
		Template: apiv1.DefaultTemplate, Runtime: t.Runtime, Name: "hutch verify: " + t.result.Check, NetworkPolicy: policy,
		Resources: &apiv1.Resources{VCPU: new(1), MemoryMiB: new(memoryMiB), DiskMiB: new(diskMiB)}, Lifetime: apiv1.Duration(2 * checkTimeout),
		NodeSelector: t.nodeSelector(),
	})
	t.check(err)
	t.undo = append(t.undo, func(ctx context.Context) { _ = t.API.Delete(ctx, accepted.SandboxID) }) // the check may have
	t.check(t.API.Wait(t.ctx, accepted))
	created, err := t.API.Sandbox(t.ctx, accepted.SandboxID)
	t.check(err)
	t.result.Runtime, t.result.Isolation = created.Runtime, created.Isolation
	return sandbox{t, created}
}

// folder skips the check unless this is the server's host.
func (s sandbox) folder() string {
	dir := filepath.Join(s.Data.Sandboxes(), filepath.Base(s.ID))
	if missing := !fsutil.Exists(dir); missing && s.Node != "" {
		s.end(Skipped, whereInACluster)
	} else if missing {
		s.end(Skipped, "it has to run on the server's host, as root, with the server's --data")
	}
	return dir
}

// outcome is how a command ended, and the start of what it printed.
type outcome struct {
	apiv1.Exit
	output string
}

func (o outcome) String() string {
	return fmt.Sprintf("the exit code %d, the reason %q and the output %q", o.ExitCode, o.ExitReason, o.output)
}

// head keeps the start of what is written to it.
type head struct{ strings.Builder }

func (h *head) Write(p []byte) (int, error) {
	_, _ = h.Builder.Write(p[:min(len(p), maxOutputBytes-h.Len())]) // never fails
	return len(p), nil
}

func (s sandbox) exec(request apiv1.CreateCommandRequest) outcome {
	var output head
	exit, err := s.API.Exec(s.ctx, s.ID, request, &output, &output)
	s.check(err)
	return outcome{exit, strings.TrimSpace(output.String())}
}

// asRoot gives a script its arguments as $1 and on.
func asRoot(script string, args ...string) apiv1.CreateCommandRequest {
	return apiv1.CreateCommandRequest{Command: append([]string{"sh", "-c", script, "sh"}, args...), User: "root"}
}

// sh returns the output of a script that has to succeed.
func (s sandbox) sh(script string, args ...string) string {
	got := s.exec(asRoot(script, args...))
	s.expect(got.ExitCode == 0, "it broke off: a script ended with %v", got)
	return got.output
}

// begin returns once a command has printed something. The command runs on.
func (s sandbox) begin(request apiv1.CreateCommandRequest) (command *client.Command, first string) {
	command, err := s.API.CreateCommand(s.ctx, s.ID, request)
	s.check(err)
	_, err = command.Follow(s.ctx, func(event apiv1.Event) error {
		if first = strings.TrimSpace(string(event.Data)); first != "" {
			return io.EOF
		}
		return nil
	})
	if first == "" {
		s.check(err)
	}
	return command, first
}

func (s sandbox) expectWell(after string) {
	got := s.exec(asRoot("/bin/echo well"))
	s.expect(got.output == "well", "after %s, a command ended with %v", after, got)
}
