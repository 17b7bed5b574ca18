package verify

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func malformedAttachments(t *trial) {
	s := t.create(nil)
	id, attach := s.attach()
	otherID, _ := s.attach()
	events := *attach.EventsURL
	for _, wrong := range []string{
		otherID, id[:len(id)-1], id + "0", id + "%00", id + "%2F..%2F" + otherID, "..%2Fsandboxes", "%27%20OR%201=1--", strings.Repeat("a", 4096),
	} {
		t.expectRefused("a stream at the ID "+wrong[:min(len(wrong), 100)], strings.Replace(events, id, wrong, 1), attach.Token)
	}
	t.expectRefused("a stream with its token in the URL", events+"?token="+url.QueryEscape(attach.Token), "")
	t.expectRefused("a stream with part of its token", events, attach.Token[:len(attach.Token)-1])
	session, err := t.API.Session(t.ctx, s.ID, id)
	t.check(err)
	t.expect(session.State == "pending", "a refused request started the command")
}

func wrongOrigins(t *trial) {
	s := t.create(nil)
	_, header := t.get(t.HTTP, "/v1/sandboxes", t.Token, http.Header{"Origin": {"https://" + canary() + ".invalid"}})
	t.expect(header.Get("Access-Control-Allow-Origin") == "", "the API lets the pages of any origin read its answers")

	// The caller's own must not go where a fault would hand it to a guest, or where there may be no TLS.
	reader := t.mint(t.API, checkTimeout, apiv1.ScopeRead).Secret
	_, attach := s.attach()
	if streams, err := url.Parse(*attach.EventsURL); err == nil && streams.IsAbs() {
		t.expectRefused("a stream at the API's origin", streams.RequestURI(), attach.Token)
		t.expectRefused("the API at the streams' origin", streams.Scheme+"://"+streams.Host+"/v1/sandboxes", reader)
	}

	var previews [2]*url.URL
	var tokens [2]string
	for i := range previews {
		session, err := t.API.OpenPort(t.ctx, s.ID, apiv1.CreatePortSessionRequest{Port: 9})
		t.check(err)
		previews[i], err = url.Parse(session.Attach.PreviewURL)
		t.check(err)
		tokens[i] = session.Attach.Token
	}
	t.expect(previews[0].Host != previews[1].Host, "two previews share the origin %s", previews[0].Host)
	if strings.HasSuffix(previews[0].Hostname(), ".localhost") {
		if s.folder(); s.Node != "" && !fsutil.Exists(t.Data.Socket()) {
			t.end(Skipped, "previews are on a replica's loopback, which a node cannot reach: give the replicas --preview-url")
		}
	}
	browser := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialAsBrowser}}
	for what, token := range map[string]string{"the API's token": reader, "another preview's token": tokens[1]} {
		status, _ := t.get(browser, previews[0].Scheme+"://"+previews[0].Host+"/v1/sandboxes", token, http.Header{"X-Hutch-Token": {token}})
		t.expect(status/100 == 4, "%s at a preview's origin got %d", what, status)
	}
}

// dialAsBrowser knows that every name below localhost is loopback.
func dialAsBrowser(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, _ := net.SplitHostPort(address); strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("localhost", port)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
