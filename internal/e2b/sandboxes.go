package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const sandboxPath = "/sandboxes/{sandbox}"

var sandboxRoutes = []route{
	withKey("POST /sandboxes", apiv1.ScopeCreate, createSandbox),
	withKey("POST /v2/sandboxes", apiv1.ScopeCreate, createSandbox),
	withKey("GET /v2/sandboxes", apiv1.ScopeRead, listSandboxes),
	withKey("GET "+sandboxPath, apiv1.ScopeRead, getSandbox),
	withKey("POST "+sandboxPath+"/fork", apiv1.ScopeCreate, forkSandbox),
	withKey("GET "+sandboxPath+"/metrics", apiv1.ScopeRead, getMetrics),
	withKey("PUT "+sandboxPath+"/network", apiv1.ScopeManage, putNetwork),
}

type newSandbox struct {
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	CPUCount   *int              `json:"cpuCount"`
	MemoryMB   *int              `json:"memoryMB"`
	lifecycleSettings

	AllowInternetAccess *bool           `json:"allow_internet_access"`
	Network             networkSettings `json:"network"`
	VolumeMounts        []volumeMount   `json:"volumeMounts"`
	// Secure is moot, since every sandbox is.
	Secure bool `json:"secure"`

	MCP any `json:"mcp"`
	IAM struct {
		Tokens map[string]json.RawMessage `json:"tokens"`
	} `json:"iam"`
}

func (n newSandbox) check() error {
	switch {
	case n.MCP != nil:
		return errs.Field("mcp", "hutch has no gateway of MCP servers: install those that you need in a template")
	case len(n.IAM.Tokens) > 0:
		return errs.Field("iam", "hutch does not support workload identity: use a secret in network.rules")
	}
	for name, value := range n.EnvVars {
		if strings.Contains(value, secretOpening) {
			return errs.Field("envVars", "%.64q names a secret, which hutch supports only in network.rules", name)
		}
	}
	return nil
}

func createSandbox(c *call) (err error) {
	var n newSandbox
	if err := c.decode(&n); err != nil {
		return err
	} else if err := n.check(); err != nil {
		return err
	}
	request := control.SandboxRequest{Env: n.EnvVars, Metadata: map[string]any{}, VCPU: n.CPUCount, MemoryMiB: n.MemoryMB, Passes: true}
	request.Volumes = volumeMounts(n.VolumeMounts)
	for key, value := range n.Metadata {
		request.Metadata[key] = value
	}
	if request.Network, err = policyFor(c, n.Network.egressSettings, n.AllowInternetAccess); err != nil {
		return err
	}
	if err := cmp.Or(n.addTo(&request), n.Network.addIngress(&request)); err != nil {
		return err
	}
	op, err := c.complete(createFrom(c, n.TemplateID, request))
	if err != nil {
		return err
	}
	return c.replyConnection(http.StatusCreated, op.SandboxID)
}

// createFrom takes the name of a template, or else that of a snapshot.
func createFrom(c *call, source string, request control.SandboxRequest) (op store.Operation, err error) {
	key := c.r.Header.Get("Idempotency-Key")
	if !isSnapshotReference(source) {
		request.Template = templateReference(c, source)
		if op, err = c.Control.Create(c.ctx, key, request); !errors.Is(err, errs.NotFound) || errs.From(err).Detail("resource") != "template" {
			return op, err
		}
	}
	found, findErr := findSnapshots(c, source)
	if len(found) == 0 {
		return op, cmp.Or(err, findErr, store.Missing("snapshot", source))
	}
	request.Template, request.Snapshot = "", found[0].ID
	return c.Control.Create(c.ctx, key, request)
}

func getSandbox(c *call) error {
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	if err != nil {
		return err
	} else if sandbox.State == store.Deleting {
		return store.Missing("sandbox", c.sandbox)
	}
	return c.reply(http.StatusOK, presentDetail(sandbox))
}

func listSandboxes(c *call) error {
	limit, cursor, err := c.pageAsked()
	filter, filterErr := parseFilter(c.r.URL.Query())
	if err := cmp.Or(err, filterErr); err != nil {
		return err
	}
	if isSnapshotReference(filter.Template) {
		if found, err := findSnapshots(c, filter.Template); err != nil {
			return err
		} else if len(found) > 0 {
			filter.Template = found[0].ID
		}
	} else {
		filter.Template = templateReference(c, filter.Template)
	}
	page, more, err := c.Control.Sandboxes(c.ctx, filter, cursor, limit)
	if err != nil {
		return err
	}
	return replyPage(c, page, more, func(s control.Sandbox) string { return s.ID }, presentListed)
}

func parseFilter(query url.Values) (filter control.Filter, err error) {
	filter.Template, filter.OldestFirst, filter.WithoutCarriers = query.Get("template"), query.Get("order") == "asc", true
	if order := query.Get("order"); order != "" && order != "asc" && order != "desc" {
		return filter, errs.Field("order", "must be asc or desc")
	}
	if query.Has("startedAfter") {
		if filter.CreatedAfter, err = time.Parse(time.RFC3339, query.Get("startedAfter")); err != nil {
			return filter, errs.Field("startedAfter", "must be a time as in RFC 3339")
		}
	}
	for name := range strings.SplitSeq(cmp.Or(strings.Join(query["state"], ","), stateRunning+","+statePaused), ",") {
		if statesShownAs[name] == nil {
			return filter, errs.Field("state", "must be running or paused")
		}
		filter.States = append(filter.States, statesShownAs[name]...)
	}
	filter.Metadata, err = parseMetadata(query.Get("metadata"))
	return filter, err
}

// parseMetadata reads a query within the query, whose keys and values are escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		key, badKey := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(pairs.Get(escaped))
		metadata[key], err = value, cmp.Or(err, badKey, badValue)
	}
	if err != nil {
		return nil, errs.Field("metadata", "must be a query string, with each key and value escaped twice")
	}
	return metadata, nil
}

func forkSandbox(c *call) error {
	asked := struct {
		Timeout seconds `json:"timeout"`
		Count   *int    `json:"count"`
	}{Timeout: defaultTimeout, Count: new(1)}
	if err := c.decode(&asked); err != nil {
		return err
	} else if asked.Count == nil || *asked.Count < 1 {
		return errs.Field("count", "must be at least 1")
	} else if asked.Timeout == 0 {
		return errNoTime
	}
	request := control.ForkRequest{Count: *asked.Count, Lease: asked.Timeout.fromNow(), Passes: true}
	op, err := c.complete(c.Control.Fork(c.ctx, c.r.Header.Get("Idempotency-Key"), c.sandbox, request))
	if !op.Done() {
		return err
	}
	type outcome struct {
		Sandbox *connection `json:"sandbox,omitempty"`
		Error   *problem    `json:"error,omitempty"`
	}
	outcomes := make([]outcome, len(op.Parts))
	for i, part := range op.Parts {
		if _, err = c.complete(part, nil); err == nil {
			outcomes[i].Sandbox, err = c.connection(part.SandboxID)
		}
		if err != nil {
			w, message := c.explain(err)
			outcomes[i].Error = &problem{Code: w.status, Message: message}
		}
	}
	return c.reply(http.StatusCreated, outcomes)
}
