package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/oci"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The limits of build jobs. docs/e2b-templates.md lists them.
const (
	maxJobTags     = 64
	maxStartedJobs = 32 // of one project, with those that wait for a turn
)

// jobSet has the jobs that this server has started, until their outcome is stored.
type jobSet struct {
	openedAt time.Time

	// mu also guards the files of all jobs. Lock order: jobSet.mu, then Control.mu.
	mu      sync.Mutex
	started map[string]*startedJob // by ID
}

type startedJob struct {
	project string
	log     buildLog
}

// start needs mu.
func (s *jobSet) start(project, id string) *buildLog {
	if s.started == nil {
		s.started = map[string]*startedJob{}
	}
	s.started[id] = &startedJob{project: project}
	return &s.started[id].log
}

func (s *jobSet) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.started) > 0
}

// BuildJobRequest asks for a build that outlives its requests.
type BuildJobRequest struct {
	// Name has no tag. Without Tags, the result gets the default one.
	Name                     string
	Tags                     []string
	VCPU, MemoryMiB, DiskMiB *int
}

// AddBuildJob records one that waits for its uploads and its recipe.
func (c *Control) AddBuildJob(ctx context.Context, r BuildJobRequest) (BuildJob, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err := firstError(err, checkBareName(r.Name), checkTags(r.Name, r.Tags)); err != nil {
		return BuildJob{}, err
	}
	request := BuildRequest{Name: r.Name, Sandbox: SandboxRequest{VCPU: r.VCPU, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}}
	if err := firstError(request.check(), c.admitBuild(ctx, who, request)); err != nil {
		return BuildJob{}, err
	}
	return c.recordJob(who, r.Name, r.Tags, request.Sandbox.size())
}

// recordJob is for a build that has been admitted.
func (c *Control) recordJob(who *caller, name string, tags []string, size runtime.Size) (BuildJob, error) {
	job := BuildJob{ID: uuid.Must(uuid.NewV7()).String(), Name: name, Tags: sortedSet(tags), Requested: size, State: JobWaiting}
	if job.CreatedAt, job.UpdatedAt = store.Now(), store.Now(); len(job.Tags) == 0 {
		job.Tags = []string{image.DefaultTag}
	}
	job.Size, _ = who.sizeFor(job.Requested, image.Size{})
	return job, c.addJob(who.project.ID, job)
}

func checkBareName(name string) error {
	if name != image.NameOf(name) {
		return errs.Field("name", "%.300q must have no tag or digest", name)
	}
	return image.CheckTag(name)
}

func checkTags(name string, tags []string) error {
	checks := []error{checkRange("tags", new(len(tags)), 0, maxJobTags)}
	for _, tag := range tags {
		checks = append(checks, image.CheckTag(name+":"+tag))
	}
	return firstError(checks...)
}

// RecipeRequest starts a job.
type RecipeRequest struct {
	build.Recipe
	NoCache bool
	// Credentials are for the registry of an image that is the base.
	Credentials *oci.Credentials
	Network     *egress.Policy
}

// StartBuildJob returns at once. The job goes on for as long as the caller's token and the server do. A fault in one of the
// recipe's steps is the job's failure, and not this call's.
func (c *Control) StartBuildJob(ctx context.Context, name, id string, recipe RecipeRequest) error {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err != nil {
		return err
	}
	job, _, err := c.findJob(who, name, id)
	if err != nil {
		return err
	}
	request := BuildRequest{Name: job.Name + ":" + job.Tags[0], moreTags: job.Tags[1:], Sandbox: requestFor(job.Requested)}
	request.NoCache, request.Sandbox.Network = recipe.NoCache, recipe.Network
	if err := c.admitBuild(ctx, who, request); err != nil {
		return err
	}
	ctx, who, leave, err := c.detach(ctx, who)
	if err != nil {
		return err
	}
	err = c.launchJob(who, job, func(job BuildJob, log *buildLog) {
		defer leave()
		made, err := c.runRecipe(ctx, who, request, recipe, log)
		if errors.Is(err, errs.Forbidden) || errors.Is(err, errs.OverQuota) {
			c.recordRefusal(ctx, who.project.ID, who.token.ID, err)
		}
		c.finishJob(who, job, made, err)
	})
	if err != nil {
		leave()
	}
	return err
}

func requestFor(size runtime.Size) SandboxRequest {
	given := func(amount int) *int {
		if amount == 0 {
			return nil
		}
		return &amount
	}
	return SandboxRequest{VCPU: given(size.VCPU), MemoryMiB: given(size.MemoryMiB), DiskMiB: given(size.DiskMiB)}
}

// detach returns a context, and a caller, that outlive the request but not its token.
func (c *Control) detach(ctx context.Context, who *caller) (_ context.Context, _ *caller, leave func(), err error) {
	detached := *who
	detached.visit = &visit{project: who.visit.project, tokenID: who.visit.tokenID, secretHash: who.visit.secretHash}
	if ctx, leave, err = c.beginVisit(context.WithoutCancel(ctx), detached.visit); err != nil {
		return nil, nil, nil, err
	}
	return context.WithValue(ctx, callerKey{}, &detached), &detached, leave, nil
}

// launchJob has work run in the background, unless the job has been started before.
func (c *Control) launchJob(who *caller, job BuildJob, work func(BuildJob, *buildLog)) error {
	jobs, project := &c.builds.jobs, who.project.ID
	jobs.mu.Lock()
	defer jobs.mu.Unlock()
	job, err := c.readJob(project, job.ID)
	switch {
	case err != nil:
		return err
	case job.Failure != nil:
		return errs.New(errs.Conflict, "the build has failed: %s", job.Failure.Message)
	case job.State != JobWaiting:
		return errs.New(errs.Conflict, "the build has been started before: ask for a new one")
	}
	others := 0
	for _, other := range jobs.started {
		if other.project == project {
			others++
		}
	}
	if others >= maxStartedJobs {
		return errs.New(errs.OverQuota, "the project has %d builds under way, which is the limit: wait for one to end", others)
	}
	job.State, job.UpdatedAt = JobBuilding, store.Now()
	if err := c.writeJob(project, job); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return ErrClosing
	}
	log := jobs.start(project, job.ID)
	c.chores.Go(func() { work(job, log) })
	return nil
}

func (c *Control) runRecipe(ctx context.Context, who *caller, request BuildRequest, recipe RecipeRequest, log *buildLog) (image.Template, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.serving, func() { stop(errBuildStopped) })()
	var b *Build
	err := recipe.Check()
	if err == nil {
		b, err = c.prepareBuild(ctx, who, request, func(host build.Host, r build.Request) (*build.Build, error) {
			host.Base = func(ctx context.Context, _ string) (image.Template, error) { return c.recipeBase(ctx, who, recipe) }
			host.Upload = func(key string) (io.ReadCloser, error) { return c.openUpload(who, image.NameOf(request.Name), key) }
			return build.PrepareRecipe(host, r, recipe.Recipe)
		})
	}
	if err != nil {
		c.record(ctx, "", "template.build", err, request.facts(""))
		return image.Template{}, err
	}
	defer b.Close()
	return b.run(ctx, log.report)
}

// recipeBase never takes a template for an image, or a build that is named after its image would build on its last result.
func (c *Control) recipeBase(ctx context.Context, who *caller, r RecipeRequest) (image.Template, error) {
	if !r.FromImage {
		return c.baseTemplate(who, "template", r.Base)
	}
	options := c.importOptions(who)
	options.Credentials = cmp.Or(r.Credentials, options.Credentials)
	return c.pull(ctx, who, r.Base, options)
}

// BuildJob returns one of a name's, or of any for "", and up to limit lines of its log from an offset.
func (c *Control) BuildJob(ctx context.Context, name, id string, offset, limit int) (BuildJob, []BuildLogLine, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err := firstError(err, checkNotNegative("offset", int64(offset)), checkNotNegative("limit", int64(limit))); err != nil {
		return BuildJob{}, nil, err
	}
	job, started, err := c.findJob(who, name, id)
	if err != nil {
		return job, nil, err
	}
	var lines []BuildLogLine
	if started != nil {
		lines = started.log.soFar()
	} else {
		lines, err = c.readJobLog(who.project.ID, id)
	}
	lines = lines[min(offset, len(lines)):]
	return job, lines[:min(limit, len(lines))], err
}

// BuildJobs lists those of all names that the caller may use, newest first.
func (c *Control) BuildJobs(ctx context.Context) ([]BuildJob, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesRead)
	if err != nil {
		return nil, err
	}
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	return slices.DeleteFunc(c.readJobs(who.project.ID), func(job BuildJob) bool { return !within(who.token.Grant.Templates, job.Name) }), nil
}
