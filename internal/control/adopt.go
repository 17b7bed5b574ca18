package control

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// adopt takes over a project's sandboxes, snapshots, volumes and commands, and resumes their operations. One machine does that for
// store.AllProjects as it starts, and a replica for each project that falls to it. No call for the project is served meanwhile.
func (c *Control) adopt(ctx context.Context, project string) error {
	recorded := map[string]node.Record{}
	var changing, resting []string
	if err := c.store.EachSandbox(ctx, project, func(sandbox store.Sandbox) error {
		if c.fleet == nil {
			recorded[sandbox.ID] = node.Record{Runtime: sandbox.Runtime, Size: sandbox.Size, Policy: sandbox.Policy()}
		}
		if sandbox.State == store.Running || atRest(sandbox) {
			resting = append(resting, sandbox.ID)
		} else {
			changing = append(changing, sandbox.ID)
		}
		hide := c.recoverMask(sandbox.ProjectID, sandbox.ID, sandbox.Marked)
		c.mu.Lock()
		defer c.mu.Unlock()
		e := c.track(sandbox)
		e.orphaned, e.mask = sandbox.Lifetime.Ephemeral, hide
		return nil
	}); err != nil {
		return err
	}
	err := errors.Join(c.adoptSnapshots(ctx, project), c.adoptVolumes(ctx, project))
	if err == nil && c.fleet != nil {
		err = c.fleet.Adopt(ctx, project)
	} else if err == nil {
		err = errors.Join(
			c.local.Recover(ctx, recorded),
			c.local.RecoverSnapshots(func(id string) bool { return c.snapshots.shares[id].project != "" }),
			c.local.RecoverVolumes(func(id string) bool { return c.volumes.shares[id].Kept }),
		)
	}
	if err = firstError(err, c.resumeWatching(ctx, project)); err != nil {
		return err
	}
	c.lookAtAdopted(append(changing, resting...))
	c.collectSnapshotsSoon()
	return nil
}

// attend fails, in a way that has the request passed on, if another replica acts for the project. It comes before all that a
// request would change or count.
func (c *Control) attend(ctx context.Context, project string) error {
	if c.fleet == nil {
		return nil
	}
	return c.fleet.Replica.Attend(ctx, project)
}

type attendedKey struct{}

// AttendSession is for a socket, which cannot be passed on once it is open, and may show its token only then. It grants nothing, and does
// not say whether there is such a session. With the context that it returns, Enter keeps the request here.
func (c *Control) AttendSession(ctx context.Context, id string) (context.Context, error) {
	if c.fleet == nil || checkSessionID("session_id", id) != nil {
		return ctx, nil //nolint:nilerr // a wrong ID is refused later, as a wrong token is
	}
	session, err := c.store.Command(ctx, id)
	if errors.Is(err, errs.NotFound) {
		return ctx, nil
	} else if err == nil {
		err = c.attend(ctx, session.ProjectID)
	}
	return context.WithValue(ctx, attendedKey{}, true), err
}

// actsFor reports whether this server has the project in memory, or will have.
func (c *Control) actsFor(project string) bool {
	return c.fleet == nil || c.fleet.Replica.Term(project) != 0
}
