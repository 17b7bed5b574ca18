// Package verify tries a deployment's boundary as a careful operator would by hand: through the API, with real guests, and
// with canaries and listeners of its own. Each hog is bounded, so a limit that does not hold costs the host little.
package verify

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
)

// checkTimeout allows for the boot of an emulated guest.
const checkTimeout = 5 * time.Minute

// Target is the deployment.
type Target struct {
	API *client.Client
	// URL, Token and HTTP are the client's own, for the requests that it would not make.
	URL, Token string
	HTTP       *http.Client
	// Data is where the server's data folder is, if the server is on this host. In a cluster it is a node's.
	Data    datadir.Dir
	Runtime string

	token *apiv1.Token // nil for the admin token
	node  string
}

// Status is how a check ended.
type Status string

// The statuses. A check that breaks off has failed.
const (
	Passed  Status = "pass"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Result is that of one check.
type Result struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	// Detail is what held, what did not, or why the check could not be made.
	Detail    string `json:"detail"`
	Runtime   string `json:"runtime,omitempty"`
	Isolation string `json:"isolation,omitempty"`
}

type check struct {
	name string
	try  func(*trial)
	held string
}

var checks = []check{
	{"host-files", hostFiles, "root in a guest finds none of the host's canaries"},
	{"host-environment", hostEnvironment, "a guest has only its template's variables"},
	{"host-sockets", hostSockets, "a guest has no socket of Docker's, or of any other program's"},
	{"user", intendedUser, "commands run as the template's user, and no_new_privileges stops sudo"},
	{"jail", jailed, "the runtime's processes have their own user, namespaces, root, cgroup and seccomp filter"},
	{"memory", memoryHog, "a hog is ended as out_of_memory, and its neighbour goes on"},
	{"processes", forkStorm, "a fork storm is ended as process_limit"},
	{"disk", fullDisk, "root cannot write beyond the disk"},
	{"descriptors", exhaustedDescriptors, "a process runs out of descriptors, and others do not"},
	{"command-limits", commandLimits, "a command's own limits each end it with their verdict"},
	{"lingering-child", lingeringChild, "a timeout ends a child that has left the session"},
	{"lifetime", lifetime, "a busy sandbox is deleted at its deadline"},
	{"egress-dns", noDNS, "with no policy, no look-up is answered"},
	{"egress-ipv4", noIPv4, "with no policy, no TCP or UDP leaves"},
	{"egress-ipv6", noIPv6, "with no policy, no TCP or UDP leaves"},
	{"egress-host", noWayToTheHost, "under the policy all, the host's loopback and addresses are closed"},
	{"egress-proxy", noProxyVariables, "no process of a guest has a proxy variable"},
	{"egress-allowed", allowedEgress, "an allowed port is reached, and the one beside it is not"},
	{"egress-denial", visibleDenial, "a denial is immediate, and the caller is told"},
	{"template", unchangedTemplate, "root writes everywhere, and the template stays as it was"},
	{"token-separation", separateTokens, "each kind of token, each scope and each project opens only its own doors"},
	{"token-expiry", tokenExpiry, "an expired token is refused"},
	{"token-rotation", tokenRotation, "a rotated secret ends with its overlap, and a revoked token takes its children along"},
	{"attachments", malformedAttachments, "malformed attachment URLs are refused"},
	{"origins", wrongOrigins, "the API, streams and previews answer only on their own origins"},
	{"suspend", keptState, "files, memory and processes outlast a suspension"},
	{"stale-ids", staleIDs, "a deleted sandbox's IDs and tokens open nothing"},
	{"leftovers", nothingLeft, "a deleted sandbox leaves no file, process, cgroup or user on the host"},
}

// Names lists the checks, in the order in which they run.
func Names() (names []string) {
	for _, c := range checks {
		names = append(names, c.name)
	}
	return names
}

// Run makes the named checks, or all, and reports each as it ends. It fails only if it cannot begin, or is cut short.
func Run(ctx context.Context, target Target, only []string, report func(Result)) error {
	for _, name := range only {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no check %.64q, only %s", name, Names())
		}
	}
	identity, err := target.API.Identity(ctx)
	if err != nil {
		return err
	}
	target.token = identity.Token
	if target.node, err = target.findNode(ctx); err != nil {
		return err
	}
	for _, c := range checks {
		if len(only) > 0 && !slices.Contains(only, c.name) {
			continue
		}
		bounded, cancel := context.WithTimeoutCause(ctx, checkTimeout, errors.New("it did not end in "+checkTimeout.String()))
		result := try(bounded, target, c)
		if cancel(); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		report(result)
	}
	return nil
}
