package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

var buildRoutes = []route{
	manage(http.MethodPost, "/builds", "buildTemplate", "Build a template from a tar that holds a Dockerfile, and follow the steps.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, buildTemplate).sending("application/x-tar").
		answering(eventStream).withEvents(apiv1.BuildEvent{}).withQuery(
		queryParameter{"name", "string", "The template's name, or name:tag.", true},
		queryParameter{"dockerfile", "string", "Its path within the tar. The default is Dockerfile.", false},
		queryParameter{"target", "string", "The stage to build. The default is the last.", false},
		queryParameter{"arg", "string", "NAME=VALUE for an ARG. May be repeated.", false},
		queryParameter{"redact", "string", "A value to mask in the events. May be repeated.", false},
		queryParameter{"no_cache", "boolean", "Runs every step again.", false},
		queryParameter{"timeout", "string", "For all of the steps. The default is 1h.", false},
		queryParameter{"start", "string", "Repeated for each item of an argv that runs at every boot.", false},
		queryParameter{"ready", "string", "Likewise, for a command that succeeds once the template is ready.", false},
		queryParameter{"ready_timeout", "string", "How long that may take. The default is 1m.", false},
		queryParameter{"runtime", "string", "For the sandboxes that run the steps, as are the rest.", false},
		queryParameter{"require_isolation", "string", "vm or application-kernel.", false},
		queryParameter{"network_policy", "string", "A NetworkPolicy, in JSON. The default is no network.", false},
		queryParameter{"vcpu", "integer", "Processors.", false},
		queryParameter{"memory_mib", "integer", "Memory.", false},
		queryParameter{"disk_mib", "integer", "Room for a stage's changes.", false},
	),
}

func buildTemplate(c *call, _ none) (none, error) {
	request, err := buildRequest(c.r.URL.RawQuery)
	if err != nil {
		return none{}, err
	}
	connection := http.NewResponseController(c.w)
	prepared, err := c.Control.PrepareBuild(c.ctx, request, steadyReader{c.r.Body, connection})
	if err != nil {
		return none{}, err
	}
	defer prepared.Close()
	// A deadline that stayed would also end the request's context.
	_ = connection.SetReadDeadline(time.Time{})
	c.streamed = true
	c.w.Header().Set(apiv1.HeaderBuildID, prepared.Job.ID)
	out := openEventWriter(c.w, http.StatusOK)
	defer out.close()
	send := func(event apiv1.BuildEvent) {
		data, _ := json.Marshal(event) // plain data, and on one line
		// A client that stops reading must not keep its turn for ever. One that has left ends the request's context.
		_ = connection.SetWriteDeadline(time.Now().Add(control.MaxBuildStall))
		out.write(fmt.Appendf(nil, "event: %s\ndata: %s\n\n", event.Type, data))
		_ = connection.SetWriteDeadline(time.Time{})
	}
	if made, err := prepared.Run(c.ctx, func(event build.Event) { send(presentBuildEvent(event)) }); err != nil {
		shown, _ := c.explain(err)
		shown.RequestID = &c.requestID
		send(apiv1.BuildEvent{Type: apiv1.BuildFailed, Error: shown})
	} else {
		send(apiv1.BuildEvent{Type: apiv1.BuildBuilt, Result: &apiv1.BuildResult{Name: request.Name, Digest: made.Digest}})
	}
	return none{}, nil
}

// steadyReader lets a body take any time, as long as it keeps coming.
type steadyReader struct {
	body       io.Reader
	connection *http.ResponseController
}

func (r steadyReader) Read(p []byte) (int, error) {
	_ = r.connection.SetReadDeadline(time.Now().Add(front.BodyTimeout))
	n, err := r.body.Read(p)
	if errors.Is(err, io.EOF) {
		_ = r.connection.SetReadDeadline(time.Time{})
	}
	return n, err
}

func buildRequest(rawQuery string) (r control.BuildRequest, err error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return r, errs.New(errs.Invalid, "the query cannot be read (%.200v): percent-encode its values", err)
	}
	r = control.BuildRequest{
		Name: query.Get("name"),
		Request: build.Request{
			Dockerfile: query.Get("dockerfile"), Target: query.Get("target"), Args: map[string]string{},
			Start: query["start"], Ready: query["ready"],
		},
		Sandbox: control.SandboxRequest{Runtime: query.Get("runtime"), RequireIsolation: query.Get("require_isolation"), Redact: query["redact"]},
	}
	for _, arg := range query["arg"] {
		name, value, found := strings.Cut(arg, "=")
		if r.Args[name] = value; !found {
			return r, errs.Field("arg", "must be NAME=VALUE, not %.64q", arg)
		}
	}
	if query.Has("no_cache") {
		if r.NoCache, err = strconv.ParseBool(query.Get("no_cache")); err != nil {
			return r, errs.Field("no_cache", "must be true or false")
		}
	}
	for key, into := range map[string]*time.Duration{"timeout": &r.Timeout, "ready_timeout": &r.ReadyTimeout} {
		parsed, err := apiv1.ParseDuration(query.Get(key))
		if *into = time.Duration(parsed); query.Has(key) && err != nil {
			return r, errs.Field(key, "%w", err)
		}
	}
	for key, into := range map[string]**int{"vcpu": &r.Sandbox.VCPU, "memory_mib": &r.Sandbox.MemoryMiB, "disk_mib": &r.Sandbox.DiskMiB} {
		if number, err := strconv.Atoi(query.Get(key)); err == nil {
			*into = &number
		} else if query.Has(key) {
			return r, errs.Field(key, "must be an integer")
		}
	}
	r.Sandbox.Network, err = policyInQuery(query.Get(policyField))
	return r, err
}

var buildEventTypes = map[build.EventKind]apiv1.BuildEventType{
	build.EventStep: apiv1.BuildStep, build.EventCached: apiv1.BuildCached, build.EventOutput: apiv1.BuildStdout, build.EventNote: apiv1.BuildNote,
}

func presentBuildEvent(e build.Event) apiv1.BuildEvent {
	shown := apiv1.BuildEvent{Type: buildEventTypes[e.Kind], Step: e.Step, Steps: e.Steps, Line: e.Line, Text: e.Text, Data: e.Data}
	if e.Stderr {
		shown.Type = apiv1.BuildStderr
	} else if e.Kind == build.EventEgress {
		shown.Type, shown.Egress = apiv1.BuildEgress, new(e.Egress.Present())
	}
	return shown
}
