package api

import (
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/openapi"
)

type object = openapi.Object

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

// Document is what /openapi.json serves.
func Document() openapi.Object { return document(false) }

// document describes the routes in OpenAPI. The core document is the contract of SPACE's 14 core operations, from
// which its clients are generated: it has only those, and there an Idempotency-Key is required.
func document(coreOnly bool) object {
	schemas, paths := openapi.Components{}, map[string]object{}
	for _, r := range routes {
		if coreOnly && !r.has(core) {
			continue
		}
		if paths[r.path] == nil {
			paths[r.path] = object{}
		}
		paths[r.path][strings.ToLower(r.method)] = r.describe(schemas, coreOnly)
	}
	return object{
		"openapi": "3.0.3",
		"info":    object{"title": "hutch", "version": "1", "license": object{"name": "Apache-2.0"}},
		"servers": []object{{"url": root}},
		"paths":   paths,
		"components": object{
			"schemas": schemas,
			"securitySchemes": object{
				"bearerAuth": object{"type": "http", "scheme": "bearer", "description": "A management token, with the operation's x-scope."},
				"streamAuth": object{"type": "http", "scheme": "bearer", "description": "A command's attach.token."},
			},
		},
	}
}

func (r route) describe(schemas openapi.Components, coreOnly bool) object {
	inJSON := func(t reflect.Type) object { return object{"application/json": object{"schema": schemas.Of(t)}} }
	binary := object{"schema": object{"type": "string", "format": "binary"}}
	events := object{"schema": object{"type": "string"}} // which generated clients leave unparsed
	if !coreOnly {
		events["schema"] = r.describeEvent(schemas)
	}
	scheme, success, failure := "bearerAuth", inJSON(r.response), inJSON(reflect.TypeFor[apiv1.Error]())
	if r.plane == Streams {
		scheme, success, failure = "streamAuth", object{eventStream: events}, inJSON(reflect.TypeFor[apiv1.StreamErrorResponse]())
	}
	switch {
	case r.rawResponse == eventStream:
		success = object{eventStream: events}
	case r.rawResponse != "":
		success = object{r.rawResponse: binary}
	case r.has(mayStream):
		success[eventStream] = events
	}
	description := object{
		"operationId": r.operationID,
		"summary":     r.summary,
		"security":    []object{{scheme: []string{}}},
		"parameters":  r.describeParameters(coreOnly),
		"responses": object{
			strconv.Itoa(r.status): object{"description": "Success.", "content": success},
			"4XX":                  object{"description": "The request was refused.", "content": failure},
			"5XX":                  object{"description": "The request failed.", "content": failure},
		},
	}
	if r.status == http.StatusSwitchingProtocols { // whose token may come in its first frame
		description["security"] = []object{{scheme: []string{}}, {}}
	}
	if r.plane == Management {
		description["x-scope"] = r.scope
	}
	if r.rawRequest != "" {
		description["requestBody"] = object{"required": true, "content": object{r.rawRequest: binary}}
	} else if r.request != reflect.TypeFor[none]() {
		required := r.request != reflect.TypeFor[apiv1.WakeRequest]()
		if !coreOnly {
			required = schemas.HasRequired(r.request) // a missing body is {}
			schemas.AllowNulls(schemas.Of(r.request))
		}
		description["requestBody"] = object{"required": required, "content": inJSON(r.request)}
	}
	return description
}

// describeEvent gives the schema of one event, which is how tools read that of an event stream before OpenAPI 3.2.
func (r route) describeEvent(schemas openapi.Components) object {
	text, data := object{"type": "string"}, object{"type": "string", "description": "JSON."}
	if r.event != nil {
		data["x-content-schema"] = schemas.Of(r.event)
	}
	return object{"type": "object", "required": []string{"event", "data"}, "properties": object{"event": text, "id": text, "data": data}}
}

func (r route) describeParameters(keyRequired bool) []object {
	parameters := []object{}
	add := func(in, name, kind string, required bool, description string) {
		parameters = append(parameters,
			object{"in": in, "name": name, "schema": object{"type": kind}, "required": required, "description": description})
	}
	// First, since generated clients take parameters in this order.
	if r.has(keyed) {
		add("header", "Idempotency-Key", "string", keyRequired, "A repeat of the request with the same key has no further effect.")
	}
	for _, found := range pathParameter.FindAllStringSubmatch(r.path, -1) {
		add("path", found[1], "string", true, "Names the object.")
	}
	for _, p := range r.query {
		add("query", p.name, p.kind, p.required, p.description)
	}
	if r.has(waits) {
		add("header", "Prefer", "string", false, "wait, or wait=SECONDS, holds the reply until the operation has ended.")
	}
	if r.has(paged) {
		add("query", "limit", "integer", false, "100 by default, and 1000 at most.")
		add("query", "cursor", "string", false, "The last page's next_cursor.")
	}
	if r.plane == Streams && !r.has(subtree) {
		add("header", "Last-Event-ID", "string", false, "Sends only the output after this event.")
	}
	return parameters
}
