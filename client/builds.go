package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Build makes a template from a context, which is a tar that holds a Dockerfile. It passes each event to handle, which
// may be nil, and whose error ends the build. It is never repeated: a build ends with its connection, and the steps that
// it finished are in the cache.
func (c *Client) Build(
	ctx context.Context, r apiv1.BuildRequest, tar io.Reader, handle func(apiv1.BuildEvent) error,
) (apiv1.BuildResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base.String()+"/v1/builds?"+buildQuery(r).Encode(), io.NopCloser(tar))
	if err != nil {
		return apiv1.BuildResult{}, err
	}
	out.Header.Set("Content-Type", "application/x-tar")
	out.Header.Set("Expect", "100-continue") // a refusal then need not wait for the upload
	in, err := c.send(out, c.token)
	if err != nil {
		return apiv1.BuildResult{}, cmp.Or(context.Cause(ctx), err)
	}
	defer in.Body.Close()
	lines := bufio.NewScanner(impatientReader{in.Body, func() { cancel(errSilent) }})
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		var event apiv1.BuildEvent
		// An event that was cut short is not JSON, and is the last.
		if data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:")); !isData || json.Unmarshal(data, &event) != nil {
			continue
		}
		switch {
		case event.Error != nil:
			return apiv1.BuildResult{}, event.Error
		case event.Result != nil:
			return *event.Result, nil
		case handle != nil:
			if err := handle(event); err != nil {
				return apiv1.BuildResult{}, err
			}
		}
	}
	return apiv1.BuildResult{}, cmp.Or(context.Cause(ctx),
		fmt.Errorf("the connection ended before the build did: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF)))
}

func buildQuery(r apiv1.BuildRequest) url.Values {
	query := url.Values{"start": r.Start, "ready": r.Ready, "redact": r.Redact}
	for key, text := range map[string]string{
		"name": r.Name, "dockerfile": r.Dockerfile, "target": r.Target, "runtime": r.Runtime, "require_isolation": r.RequireIsolation,
	} {
		if text != "" {
			query.Set(key, text)
		}
	}
	for key, duration := range map[string]apiv1.Duration{"timeout": r.Timeout, "ready_timeout": r.ReadyTimeout} {
		if duration != 0 {
			query.Set(key, duration.String())
		}
	}
	for key, number := range map[string]*int{"vcpu": r.Resources.VCPU, "memory_mib": r.Resources.MemoryMiB, "disk_mib": r.Resources.DiskMiB} {
		if number != nil {
			query.Set(key, strconv.Itoa(*number))
		}
	}
	for name, value := range r.Args {
		query.Add("arg", name+"="+value)
	}
	if r.NetworkPolicy != nil {
		policy, _ := json.Marshal(r.NetworkPolicy) // plain data
		query.Set("network_policy", string(policy))
	}
	if r.NoCache {
		query.Set("no_cache", "true")
	}
	return query
}
