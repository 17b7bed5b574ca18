package control

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// collectionGrace is how long unnamed data, such as a build's cache, outlives its last use.
	collectionGrace = 24 * time.Hour
	// firstCollection keeps out of the way of the request that a server was started for.
	firstCollection    = time.Minute
	collectionInterval = time.Hour
	// collectionPatience is how long a removal waits for the holds to end. A create's lasts milliseconds.
	collectionPatience = time.Second
	collectionPoll     = 20 * time.Millisecond
)

// templateState is what Control keeps in memory about templates.
type templateState struct {
	imports chan struct{} // holds one item for each that runs
	overdue chan struct{} // says that a collection was put off

	// holds is read-locked by each hold. A collection only ever tries to lock it: waiting would make every create wait
	// for the longest build.
	holds sync.RWMutex
	// collections tells one who had no hold whether what it resolved may be gone.
	collections atomic.Uint64

	// mu is held through a collection, and guards what the next one has been asked for.
	mu      sync.Mutex
	removed []string
	noGrace bool
}

// Cleanup is what a collection freed.
type Cleanup struct {
	Templates, Layers int
	FreedBytes        int64
	// Deferred says that it is yet to run, after the imports and builds under way.
	Deferred bool
}

// holdTemplates keeps the data of all templates from being collected, as from resolving one until its sandbox is recorded.
// Holds may nest, and last as long as a build.
func (c *Control) holdTemplates() (release func()) {
	c.templates.holds.RLock()
	return c.templates.holds.RUnlock
}

// RemoveTemplate removes a whole name, or one of its tags or digests, and the data that nothing else needs.
func (c *Control) RemoveTemplate(ctx context.Context, reference string) (Cleanup, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err != nil {
		return Cleanup{}, err
	} else if err := who.mayChangeTemplate(reference); err != nil {
		return Cleanup{}, err
	}
	veto, err := c.vetoInUse(ctx, who)
	if err != nil {
		return Cleanup{}, err
	}
	// A sandbox that is recorded after that check loses only the name: a collection keeps its template.
	lost, err := c.templatesOf(who).Untag(reference, veto)
	// A name whose builds all failed has nothing but their records.
	if (err == nil || errors.Is(err, errs.NotFound)) && reference == image.NameOf(reference) && c.forgetJobs(who, reference) {
		err = nil
	}
	if err != nil {
		return Cleanup{}, who.withoutOtherNames(reference, err)
	}
	c.logFor(ctx).Info("removed a template", "name", reference)
	c.record(ctx, "", "template.remove", nil, details{"template": reference})
	return c.collectFor(who, lost, false)
}

// PruneTemplates removes all that has neither a tag nor a sandbox. For the admin token that includes every build's cache.
func (c *Control) PruneTemplates(ctx context.Context) (Cleanup, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err != nil {
		return Cleanup{}, err
	}
	var lost []string
	veto, err := c.vetoInUse(ctx, who)
	if err == nil {
		err = c.templatesOf(who).DropUntagged(func(name, digest string, last bool) error {
			err := firstError(who.mayChangeTemplate(name), veto(name, digest, last))
			if err == nil {
				lost = append(lost, digest)
			}
			return err
		})
	}
	if c.record(ctx, "", "template.prune", err, details{"templates": decimal(len(lost))}); err != nil {
		return Cleanup{}, err
	}
	return c.collectFor(who, lost, who.admin)
}

// collectFor keeps a collection's figures, which cover all projects, from all but the admin token.
func (c *Control) collectFor(who *caller, lost []string, noGrace bool) (Cleanup, error) {
	cleanup, err := c.collectTemplates(lost, noGrace)
	// In a cluster the figures are only of this replica's copies, and the bucket's go later.
	if !who.admin || c.fleet != nil {
		cleanup = Cleanup{Templates: len(lost), Deferred: c.fleet != nil}
	}
	return cleanup, err
}

// vetoInUse lets a name go that no sandbox was created by, if the template has another.
func (c *Control) vetoInUse(ctx context.Context, who *caller) (image.Veto, error) {
	users, err := c.templateUsers(ctx)
	return func(name, digest string, last bool) error {
		blocking := slices.DeleteFunc(slices.Clone(users[digest]), func(u templateUser) bool {
			return !last && u.name != name || u.project != who.project.ID && (!IsSharedTemplate(name) || u.name != name)
		})
		if len(blocking) == 0 {
			return nil
		}
		return errs.New(errs.Conflict, "the template %s is in use by %s (%d in all): delete those sandboxes first",
			name, who.mention(blocking[0].project, blocking[0].sandbox), len(blocking)).With("reason", "template_in_use")
	}, err
}

// templateUser is a sandbox, and the name that it was created by.
type templateUser struct{ project, sandbox, name string }

func (c *Control) templateUsers(ctx context.Context) (byDigest map[string][]templateUser, err error) {
	byDigest = map[string][]templateUser{}
	err = c.store.EachSandbox(ctx, store.AllProjects, func(s store.Sandbox) error {
		byDigest[s.TemplateDigest] = append(byDigest[s.TemplateDigest], templateUser{s.ProjectID, s.ID, image.NameOf(s.Template)})
		return nil
	})
	return byDigest, err
}

func (c *Control) collectInTime() {
	for wait := firstCollection; ; wait = collectionInterval {
		select {
		case <-c.lifetime.Done():
			return
		case <-time.After(wait):
		case <-c.templates.overdue:
			select {
			case <-c.lifetime.Done():
				return
			case <-time.After(collectionPatience):
			}
		}
		c.builds.uploads.sweep(c.node.BuildFolder(), c.builds.jobs.openedAt)
		if _, err := c.collectTemplates(nil, false); err != nil && c.lifetime.Err() == nil {
			c.log.Warn("cannot collect unused template data", "error", err)
		}
	}
}

func (c *Control) collectTemplates(removed []string, noGrace bool) (Cleanup, error) {
	state := &c.templates
	giveUpAt := time.Now().Add(collectionPatience)
	state.mu.Lock()
	defer state.mu.Unlock()
	state.removed, state.noGrace = append(state.removed, removed...), state.noGrace || noGrace
	for !state.holds.TryLock() {
		if time.Now().After(giveUpAt) {
			select {
			case state.overdue <- struct{}{}:
			default:
			}
			return Cleanup{Deferred: true}, nil
		}
		time.Sleep(collectionPoll)
	}
	garbage, err := c.takeGarbage()
	if err == nil {
		defer garbage.Free()
		// Still under the lock, or this could take the first snapshot of a template that has come since.
		err = c.node.TrimCache(garbage.Kept)
	}
	state.collections.Add(1)
	state.holds.Unlock()
	return Cleanup{Templates: garbage.Templates, Layers: garbage.Layers, FreedBytes: garbage.Bytes}, err
}

// takeGarbage needs both of templateState's locks.
func (c *Control) takeGarbage() (image.Garbage, error) {
	collection := image.Collection{Removed: c.templates.removed, InUse: c.snapshotTemplates()}
	// A replica's folder is only a cache, and creates would wait while it read all of a cluster's sandboxes.
	if c.fleet == nil {
		users, err := c.templateUsers(c.lifetime)
		if err != nil {
			return image.Garbage{}, err
		}
		for digest := range users {
			collection.InUse = append(collection.InUse, digest)
		}
	}
	if !c.templates.noGrace {
		collection.Grace = collectionGrace
	}
	c.templates.removed, c.templates.noGrace = nil, false
	return c.node.Templates().Collect(c.lifetime, collection)
}
