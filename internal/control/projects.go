package control

import (
	"context"
	"errors"
	"math"
	"regexp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// projectName has no underscore, and so never the form of an ID.
var projectName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

// Project is a record, and what counts against its quota.
type Project struct {
	store.Project
	Usage ProjectUsage
}

// ProjectUsage adds up a project's sandboxes. Those that are not in memory count too, so that a wake is never refused for a quota.
// A snapshot counts with the disk of its sandbox, and a volume with its size.
type ProjectUsage struct {
	Sandboxes, Snapshots int
	Size                 runtime.Size
}

func checkProjectName(field, name string) error {
	if !projectName.MatchString(name) {
		return errs.Field(field, "a project's name has 1 to 63 lower-case letters, digits and hyphens, and no hyphen first")
	}
	return nil
}

func checkProjectReference(field, nameOrID string) error {
	if projectID.check(field, nameOrID) == nil {
		return nil
	}
	return checkProjectName(field, nameOrID)
}

func checkQuota(q store.Quota) error {
	check := func(name string, value int) error { return checkRange("quota."+name, &value, 0, math.MaxInt32) }
	return firstError(check("sandboxes", q.Sandboxes), check("vcpu", q.VCPU), check("memory_mib", q.MemoryMiB), check("disk_mib", q.DiskMiB),
		check("snapshots", q.Snapshots), check("requests_per_second", q.RequestsPerSecond))
}

// CreateProject makes one, with no tokens yet.
func (c *Control) CreateProject(ctx context.Context, name string, quota store.Quota) (Project, error) {
	if err := firstError(c.Permit(ctx, apiv1.ScopeAdmin), checkProjectName("name", name), checkQuota(quota)); err != nil {
		return Project{}, err
	}
	record := store.Project{ID: projectID.new(), Name: name, Quota: quota, CreatedAt: store.Now()}
	err := c.store.AddProject(ctx, record)
	c.recordProject(ctx, "project.create", record, err)
	return Project{Project: record}, err
}

func (c *Control) recordProject(ctx context.Context, action string, p store.Project, failure error) {
	c.options.Audit.Add(c.compose(apiv1.ServerChain, "", authorOf(ctx), action, failure, details{"project": p.ID, "name": p.Name, "quota": inJSON(p.Quota)}))
}

// Project describes one.
func (c *Control) Project(ctx context.Context, nameOrID string) (Project, error) {
	if err := firstError(c.Permit(ctx, apiv1.ScopeAdmin), checkProjectReference("project", nameOrID)); err != nil {
		return Project{}, err
	}
	record, err := c.store.Project(ctx, nameOrID)
	if err != nil {
		return Project{}, err
	}
	return c.describeProject(ctx, record)
}

// Projects lists those whose names sort after one.
func (c *Control) Projects(ctx context.Context, afterName string, limit int) (page []Project, more bool, err error) {
	if err := c.Permit(ctx, apiv1.ScopeAdmin); err != nil {
		return nil, false, err
	}
	records, err := c.store.Projects(ctx, afterName, limit+1)
	page = make([]Project, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		page[i], err = c.describeProject(ctx, records[i])
	}
	return firstOf(page, limit, err)
}

// SetQuota replaces a project's. The sandboxes that it has stay, even if they are now too many.
func (c *Control) SetQuota(ctx context.Context, nameOrID string, quota store.Quota) (Project, error) {
	project, err := c.Project(ctx, nameOrID)
	if err := firstError(err, checkQuota(quota)); err != nil {
		return Project{}, err
	}
	project.Quota = quota
	err = c.store.SetQuota(ctx, project.ID, quota)
	c.recordProject(ctx, "project.update", project.Project, err)
	return project, err
}

// RemoveProject deletes one that has no sandboxes, snapshots or volumes, with its tokens, secrets, webhooks, templates and build cache.
func (c *Control) RemoveProject(ctx context.Context, nameOrID string) (Project, error) {
	project, err := c.Project(ctx, nameOrID)
	if err != nil {
		return Project{}, err
	} else if project.ID == store.DefaultProject {
		return Project{}, errs.New(errs.Conflict, "the default project cannot be deleted")
	} else if err := c.store.RemoveProject(ctx, project.Project); err != nil {
		return Project{}, err
	}
	c.recordProject(ctx, "project.remove", project.Project, nil)
	c.changes.forget(project.ID)
	for _, v := range c.findVisits(func(v *visit) bool { return v.project == project.ID }) {
		if v.tokenID == "" {
			v.end(store.Missing("project", project.Name)) // the admin token is as good as it was
		} else {
			v.end(errs.New(errs.Unauthorized, "the project was deleted").With("reason", apiv1.ReasonTokenRevoked))
		}
	}
	return project, errors.Join(c.node.Templates().DropOwner(project.ID), c.dropBuilds(project.ID))
}

func (c *Control) describeProject(ctx context.Context, record store.Project) (p Project, err error) {
	if p.Project = record; !c.actsFor(record.ID) {
		p.Usage, err = c.recordedUsage(ctx, record.ID)
		return p, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return Project{record, c.usageOf(record.ID)}, nil
}

func (u *ProjectUsage) addSandboxes(count int, each runtime.Size) {
	u.Sandboxes += count
	for _, d := range dimensions {
		*d.of(&u.Size) += count * *d.of(&each)
	}
}

func (u *ProjectUsage) addSnapshot(diskMiB int) {
	u.Snapshots, u.Size.DiskMiB = u.Snapshots+1, u.Size.DiskMiB+diskMiB
}

// recordedUsage is usageOf, for another replica's project.
func (c *Control) recordedUsage(ctx context.Context, project string) (used ProjectUsage, _ error) {
	err := errors.Join(
		c.store.EachSandbox(ctx, project, func(s store.Sandbox) error { used.addSandboxes(1, s.Size); return nil }),
		c.store.EachVolume(ctx, project, func(v store.Volume) error { used.Size.DiskMiB += v.SizeMiB; return nil }),
		c.store.EachSnapshot(ctx, project, func(s store.Snapshot) error {
			if s.Kept {
				used.addSnapshot(s.Size.DiskMiB)
			}
			return nil
		}),
	)
	return used, err
}

// usageOf needs the lock.
func (c *Control) usageOf(project string) ProjectUsage {
	used := c.sandboxUsage[project]
	for _, share := range c.snapshots.shares {
		if share.project == project {
			used.addSnapshot(share.diskMiB)
		}
	}
	for _, volume := range c.volumes.shares {
		if volume.ProjectID == project {
			used.Size.DiskMiB += volume.SizeMiB
		}
	}
	return used
}

func usageOfSandboxes(count int, each runtime.Size) (u ProjectUsage) {
	u.addSandboxes(count, each)
	return u
}

// trackWithin counts and tracks under one lock, so that two creates cannot both take the last place, or one volume.
func (c *Control) trackWithin(who *caller, all []store.NewSandbox, hide *mask.Mask, prepare func(*entry)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := firstError(c.checkFree(who, all[0].Volumes), c.checkWithin(who.project.Quota, all[0].ProjectID, usageOfSandboxes(len(all), all[0].Size))); err != nil {
		return err
	}
	for _, s := range all {
		e := c.track(s.Sandbox)
		if e.mask = hide; prepare != nil {
			prepare(e)
		}
	}
	return nil
}

// checkWithin needs the lock.
func (c *Control) checkWithin(quota store.Quota, project string, needs ProjectUsage) error {
	var used ProjectUsage
	if quota != (store.Quota{}) {
		used = c.usageOf(project)
	}
	check := func(name string, has, needs, most int) error {
		if most == 0 || needs == 0 || has+needs <= most {
			return nil
		}
		return errs.New(errs.OverQuota, "the project's quota of %s is %d, with %d in use, and this needs %d: delete some, or have the quota raised",
			name, most, has, needs).With("quota", name)
	}
	return firstError(
		check("sandboxes", used.Sandboxes, needs.Sandboxes, quota.Sandboxes), check("snapshots", used.Snapshots, needs.Snapshots, quota.Snapshots),
		check("vcpu", used.Size.VCPU, needs.Size.VCPU, quota.VCPU), check("memory_mib", used.Size.MemoryMiB, needs.Size.MemoryMiB, quota.MemoryMiB),
		check("disk_mib", used.Size.DiskMiB, needs.Size.DiskMiB, quota.DiskMiB),
	)
}
