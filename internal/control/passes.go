package control

import (
	"context"
	"errors"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// A pass is a credential for the inside of one sandbox, for clients that keep their token away from that traffic. It stands
// for the token that it was given to, and ends with that one's secret. It is derived and not stored, so it is the same at
// each request for it, and after a restart.

const (
	// maxHolders is for each sandbox. Beyond it, the oldest after the first gives way.
	maxHolders = 64
	// searchesPerSecond is for each network, since a search costs a little for every sandbox before any credential is known.
	searchesPerSecond = 200
)

// PassKind says what a pass opens.
type PassKind string

// The kinds. PublicPass is none at all, and opens the ports of a sandbox whose ingress is public.
const (
	AccessPass  PassKind = "access"
	TrafficPass PassKind = "traffic"
	PublicPass  PassKind = "public"
)

var (
	passScopes   = []apiv1.Scope{apiv1.ScopeRead, apiv1.ScopeExec, apiv1.ScopeFilesRead, apiv1.ScopeFilesWrite}
	errWrongPass = errs.New(errs.Unauthorized, "the sandbox's token is missing or wrong: connect to the sandbox again")
)

func (who *caller) holder() store.PassHolder {
	return store.PassHolder{TokenID: who.token.ID, SecretHash: who.visit.secretHash}
}

// mayHold keeps a sandbox from being made for a caller that could not then fetch its passes.
func (who *caller) mayHold(withPasses bool) error {
	if !withPasses {
		return nil
	}
	return who.require(apiv1.ScopeRead)
}

// firstHolders are a new sandbox's.
func (who *caller) firstHolders(withPasses bool) []store.PassHolder {
	if !withPasses {
		return nil
	}
	return []store.PassHolder{who.holder()}
}

func withHolder(holders []store.PassHolder, holder store.PassHolder) []store.PassHolder {
	if slices.Contains(holders, holder) {
		return holders
	} else if holders = slices.Clone(holders); len(holders) >= maxHolders {
		holders = slices.Delete(holders, 1, 2)
	}
	return append(holders, holder)
}

// Passes are a caller's for one sandbox.
type Passes struct{ Access, Traffic string }

// Passes describes a sandbox, with the caller's. Those are empty if it has not asked for any in a create, a fork or an update.
func (c *Control) Passes(ctx context.Context, id string) (Sandbox, Passes, error) {
	who, record, err := c.permitOn(ctx, apiv1.ScopeRead, id)
	sandbox := c.describe(record)
	if err != nil || !slices.Contains(record.PassHolders, who.holder()) {
		return sandbox, Passes{}, err
	}
	sign, err := c.options.Vault.Signer()
	if err != nil {
		return sandbox, Passes{}, err
	}
	pass := func(kind PassKind) string { return sign(string(kind), id, who.token.ID, who.visit.secretHash) }
	return sandbox, Passes{Access: pass(AccessPass), Traffic: pass(TrafficPass)}, nil
}

// EnterByPass is Enter for a request that shows, by accepts, that it has a pass. With no id, it searches for the sandbox, and
// it returns the one that it has found.
func (c *Control) EnterByPass(
	ctx context.Context, id string, kind PassKind, accepts func(pass string) bool,
) (_ context.Context, sandbox string, leave func(error), err error) {
	who := &caller{}
	conclude := func(outcome error) { c.recordRefusal(ctx, who.project.ID, who.token.ID, outcome) }
	defer func() { conclude(err) }()
	found, err := c.findPass(ctx, id, kind, accepts)
	if err != nil {
		return nil, "", nil, c.limitGuesses(ctx, err)
	}
	err = errWrongPass
	for i := 0; i < len(found.holders) && errors.Is(err, errs.Unauthorized); i++ {
		err = c.identifyHolder(ctx, who, found.project, found.holders[i])
	}
	if err != nil {
		return nil, "", nil, c.limitGuesses(ctx, err)
	}
	// Visitors have a rate of their own, or they could shut the application out.
	if kind == AccessPass {
		err = c.limitRate(who)
	} else {
		err = c.rates.take(found.sandbox, c.requestsPerSecond())
	}
	if err != nil {
		return nil, "", nil, err
	}
	who.token.Grant.Scopes = slices.DeleteFunc(slices.Clone(passScopes), func(s apiv1.Scope) bool { return who.require(s) != nil })
	who.admin, who.token.Grant.SandboxID = false, found.sandbox
	visiting, end, err := c.beginVisit(ctx, who.visit)
	if err != nil {
		return nil, "", nil, err
	}
	return context.WithValue(visiting, callerKey{}, who), found.sandbox, func(outcome error) { conclude(outcome); end() }, nil
}

// passSite is a sandbox, and those for whom a request may stand there.
type passSite struct {
	sandbox, project string
	holders          []store.PassHolder
}

func (c *Control) findPass(ctx context.Context, id string, kind PassKind, accepts func(string) bool) (passSite, error) {
	var sites []passSite
	var public bool
	add := func(e *entry) { sites, public = append(sites, passSite{e.id, e.project, e.passHolders}), e.public }
	if id != "" {
		if err := c.attendSandbox(ctx, id); err != nil {
			return passSite{}, err
		} else if c.withEntry(id, add); sites == nil {
			return passSite{}, store.Missing("sandbox", id)
		} else if kind == PublicPass && public {
			return sites[0], nil
		}
	} else if err := c.rates.take("search "+networkOf(ctx), searchesPerSecond); err != nil {
		return passSite{}, err
	} else {
		c.mu.Lock()
		for _, e := range c.entries {
			add(e)
		}
		c.mu.Unlock()
	}
	sign, err := c.options.Vault.Signer()
	for i := 0; i < len(sites) && err == nil && kind != PublicPass; i++ {
		for _, holder := range sites[i].holders {
			if accepts(sign(string(kind), sites[i].sandbox, holder.TokenID, holder.SecretHash)) {
				return passSite{sites[i].sandbox, sites[i].project, []store.PassHolder{holder}}, c.attend(ctx, sites[i].project)
			}
		}
	}
	if err == nil && id == "" && c.fleet != nil {
		err = c.fleet.Replica.AskNext(ctx)
	}
	return passSite{}, firstError(err, errWrongPass)
}

// attendSandbox is attend, for a sandbox's project.
func (c *Control) attendSandbox(ctx context.Context, id string) error {
	if c.fleet == nil {
		return nil
	}
	var project string
	if c.withEntry(id, func(e *entry) { project = e.project }); project == "" {
		sandbox, err := c.store.Sandbox(ctx, id)
		if project = sandbox.ProjectID; err != nil {
			return err
		}
	}
	return c.attend(ctx, project)
}

// identifyHolder fills in as much of who as it has found out, also with an error.
func (c *Control) identifyHolder(ctx context.Context, who *caller, project string, holder store.PassHolder) (err error) {
	*who = caller{visit: &visit{project: project, tokenID: holder.TokenID, secretHash: holder.SecretHash}}
	if holder.TokenID == "" {
		if who.admin, err = c.store.IsAdminToken(ctx, holder.SecretHash); err == nil && !who.admin {
			return errWrongPass
		}
	} else if who.token, err = c.store.Token(ctx, holder.TokenID); errors.Is(err, errs.NotFound) {
		return errWrongPass
	} else if err == nil {
		_, err = validUntil(who.token, holder.SecretHash)
	}
	var missing error
	who.project, missing = c.store.Project(ctx, project)
	return firstError(err, missing)
}
