package api

import (
	"bytes"
	"net/http"
	"reflect"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	sandboxPath = "/sandboxes/{sandbox_id}"
	processPath = sandboxPath + "/processes/{process_id}"
)

// trait is something that a route has in common with others.
type trait int

const (
	core      trait = 1 << iota // one of SPACE's core operations
	keyed                       // takes an Idempotency-Key
	waits                       // takes Prefer: wait
	paged                       // takes limit and cursor
	bulky                       // takes a large body
	subtree                     // takes any method, and any path below its own
	mayStream                   // answers with events if asked to
	strict                      // refuses an unknown key, since a mistyped bound would be none
)

// route is both what is served and what the OpenAPI document says.
type route struct {
	method, path, operationID, summary string

	plane             Plane
	scope             apiv1.Scope // of a management route
	traits            trait
	status            int
	request, response reflect.Type
	serve             func(*call) error

	// rawRequest and rawResponse are the media types of bodies that are not JSON.
	rawRequest, rawResponse string
	query                   []queryParameter
	// event is what the data of each server-sent event holds.
	event reflect.Type
}

// queryParameter is one that a route reads by itself. Its kind is an OpenAPI type.
type queryParameter struct {
	name, kind, description string
	required                bool
}

// withQuery documents a route's query.
func (r route) withQuery(parameters ...queryParameter) route {
	r.query = parameters
	return r
}

// sending makes a route's handler read the request's body by itself.
func (r route) sending(mediaType string) route {
	r.rawRequest = mediaType
	inner := r.serve
	r.serve = func(c *call) error {
		c.rawBody = true
		return inner(c)
	}
	return r
}

// answering documents a route whose handler writes the reply by itself, and sets call.streamed.
func (r route) answering(mediaType string) route {
	r.rawResponse = mediaType
	return r
}

// withEvents documents the data of a route's server-sent events by an example.
func (r route) withEvents(event any) route {
	r.event = reflect.TypeOf(event)
	return r
}

// none is the request of a route that reads no body.
type none struct{}

var routes = slices.Concat(
	sandboxRoutes, codeRoutes, lifecycleRoutes, sessionRoutes, fileRoutes, templateRoutes, buildRoutes, networkRoutes, secretRoutes,
	snapshotRoutes, volumeRoutes, tokenRoutes, projectRoutes, auditRoutes, webhookRoutes, onlookerRoutes, consoleRoutes, hostRoutes,
	nodeRoutes,
)

var sandboxRoutes = []route{
	manage(http.MethodPost, "/sandboxes", "createSandbox", "Create a sandbox from a template or a snapshot.",
		apiv1.ScopeCreate, core|keyed|waits, http.StatusAccepted, createSandbox),
	manage(http.MethodGet, "/sandboxes", "listSandboxes", "List sandboxes, newest first.",
		apiv1.ScopeRead, core|paged, http.StatusOK, listSandboxes).withQuery(
		queryParameter{name: "state", kind: "string", description: "Only those in this state. May be repeated."},
		queryParameter{name: "metadata", kind: "string", description: "KEY=VALUE: only those that have it. May be repeated."}),
	manage(http.MethodGet, sandboxPath, "getSandbox", "Describe a sandbox.",
		apiv1.ScopeRead, core, http.StatusOK, getSandbox),
	manage(http.MethodDelete, sandboxPath, "deleteSandbox", "Delete a sandbox, with its files and processes.",
		apiv1.ScopeManage, core|keyed|waits, http.StatusAccepted, change(store.Delete)),
	manage(http.MethodPost, sandboxPath+":pause", "pauseSandbox", "Stop a sandbox's processors, and keep it in memory.",
		apiv1.ScopeManage, core|keyed|waits, http.StatusAccepted, change(store.Pause)),
	manage(http.MethodPost, sandboxPath+":suspend", "suspendSandbox", "Save a sandbox to disk, and free its memory.",
		apiv1.ScopeManage, core|keyed|waits, http.StatusAccepted, change(store.Suspend)),
	manage(http.MethodPost, sandboxPath+":wake", "wakeSandbox", "Make a sandbox run again.",
		apiv1.ScopeManage, core|keyed|waits, http.StatusAccepted, wakeSandbox),
	manage(http.MethodGet, "/operations/{operation_id}", "getOperation", "Describe an operation.",
		apiv1.ScopeRead, core|waits, http.StatusOK, getOperation),
	manage(http.MethodPost, sandboxPath+"/commands", "createCommand", "Create a command, which starts at its first stream.",
		apiv1.ScopeExec, core|keyed|mayStream, http.StatusCreated, createCommand).withEvents(apiv1.Event{}),
	manage(http.MethodGet, sandboxPath+"/processes", "listProcesses", "List the commands that run, by ID.",
		apiv1.ScopeExec, core|paged, http.StatusOK, listProcesses),
	manage(http.MethodGet, processPath, "getProcess", "Describe a command that runs, or has ended lately.",
		apiv1.ScopeExec, core, http.StatusOK, getProcess),
	manage(http.MethodPost, processPath+":signal", "signalProcess", "Send a command a signal.",
		apiv1.ScopeExec, core, http.StatusOK, signalProcess),
	manage(http.MethodPost, processPath+":kill", "killProcess", "End a command and all that it started.",
		apiv1.ScopeExec, core, http.StatusOK, killProcess),
	manage(http.MethodPost, "/run", "run", "Run one command in a sandbox of its own.",
		apiv1.ScopeRun, keyed|bulky, http.StatusOK, run),
	{
		method: http.MethodGet, path: "/sessions/{session_id}/events", operationID: "streamSessionEvents",
		summary: "Follow a command. Each event's data is an Event.",
		plane:   Streams, traits: core, status: http.StatusOK,
		request: reflect.TypeFor[none](), response: reflect.TypeFor[apiv1.Event](), event: reflect.TypeFor[apiv1.Event](), serve: streamEvents,
	},
}

// manage makes a management route, whose handler's types are the ones that the document shows.
func manage[Request, Response any](
	method, path, operationID, summary string, scope apiv1.Scope, traits trait, status int, handle func(*call, Request) (Response, error),
) route {
	r := route{
		method: method, path: path, operationID: operationID, summary: summary,
		plane: Management, scope: scope, traits: traits, status: status,
		request: reflect.TypeFor[Request](), response: reflect.TypeFor[Response](),
	}
	r.serve = func(c *call) error {
		var request Request
		if err := c.decode(&request, r.bodyLimit()); err != nil {
			return err
		} else if r.has(strict) {
			if err := decodeStrictly("body", bytes.TrimSpace(c.body), new(Request)); err != nil {
				return err
			}
		}
		response, err := handle(c, request)
		if err == nil && !c.streamed {
			c.reply(status, response)
		}
		return err
	}
	return r
}

func (r route) has(t trait) bool { return r.traits&t != 0 }

func (r route) bodyLimit() int64 {
	if r.has(bulky) {
		return maxBulkyBodyBytes
	}
	return maxBodyBytes
}
