package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/api"
)

// document is as much of OpenAPI as the reference shows.
type document struct {
	Paths      map[string]map[string]route
	Components struct{ Schemas map[string]*schema }
}

type route struct {
	method, path string

	Summary     string
	Scope       *string `json:"x-scope"` // nil if it takes a session's token
	Parameters  []parameter
	RequestBody body
	Responses   map[string]body
}

type parameter struct {
	In, Name, Description string
	Required              bool
	Schema                struct{ Type string }
}

type body struct {
	Content map[string]struct{ Schema *schema }
}

type schema struct {
	Ref                                string `json:"$ref"`
	Type, Format, Pattern, Description string
	Nullable                           bool
	Enum, Required                     []string
	AllOf                              []*schema
	Items                              *schema
	Properties                         map[string]*schema
	AdditionalProperties               *schema
	// Content is what the data of a server-sent event holds.
	Content *schema `json:"x-content-schema"`
}

// UnmarshalJSON also takes true, which is the schema of any value.
func (s *schema) UnmarshalJSON(text []byte) error {
	if string(text) == "true" {
		return nil
	}
	type fields schema
	return json.Unmarshal(text, (*fields)(s))
}

func readDocument() (d document, err error) {
	text, err := json.Marshal(api.Document())
	if err == nil {
		err = json.Unmarshal(text, &d)
	}
	if err != nil {
		return d, fmt.Errorf("read the OpenAPI document: %w", err)
	}
	return d, nil
}

// topics are in the order of the page, and the last that matches a path has it. Any other path has a topic of its first word.
var topics = []struct {
	title string
	paths *regexp.Regexp
}{
	{"Sandboxes", regexp.MustCompile(`^/(sandboxes|sandbox-changes|operations)\b`)},
	{"Commands", regexp.MustCompile(`/(run|commands|processes)\b`)},
	{"Sessions", regexp.MustCompile(`\bsessions\b`)},
	{"Code interpreter", regexp.MustCompile(`/(code|contexts)\b`)},
	{"Files", regexp.MustCompile(`/files:`)},
	{"Snapshots and forks", regexp.MustCompile(`/snapshots\b|:(fork|rollback)$`)},
	{"Network and secrets", regexp.MustCompile(`/(network-|secrets\b)`)},
	{"Templates and builds", regexp.MustCompile(`^/(templates|builds)\b`)},
	{"Volumes", regexp.MustCompile(`^/volumes\b`)},
	{"Projects and tokens", regexp.MustCompile(`^/(projects|tokens|identity|console-links)\b`)},
	{"Nodes", regexp.MustCompile(`^/(nodes|node-tokens)\b`)},
}

var firstWord = regexp.MustCompile(`[a-z]+`)

func topicOf(path string) (place int, title string) {
	for i, topic := range slices.Backward(topics) {
		if topic.paths.MatchString(path) {
			return i, topic.title
		}
	}
	word := firstWord.FindString(path)
	return len(topics), strings.ToUpper(word[:1]) + word[1:]
}

var methodOrder = []string{http.MethodPost, http.MethodPut, http.MethodGet, http.MethodPatch, http.MethodDelete}

// routes are sorted by topic.
func (d document) routes() (all []route) {
	for path, byMethod := range d.Paths {
		for method, r := range byMethod {
			r.method, r.path = strings.ToUpper(method), path
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b route) int {
		placeA, _ := topicOf(a.path)
		placeB, _ := topicOf(b.path)
		return cmp.Or(placeA-placeB, cmp.Compare(a.path, b.path), slices.Index(methodOrder, a.method)-slices.Index(methodOrder, b.method))
	})
	return all
}
