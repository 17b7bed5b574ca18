package control

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fleet"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// maxJobWait is for the uploads, between a job's record and its start.
	maxJobWait  = 3 * time.Hour
	maxKeptJobs = 500 // of one project

	jobSuffix = ".json"
	logSuffix = ".log"
)

// JobState is how far a BuildJob has come.
type JobState string

// The states, in order.
const (
	JobWaiting  JobState = "waiting"
	JobBuilding JobState = "building"
	JobBuilt    JobState = "built"
	JobFailed   JobState = "failed"
)

// BuildJob is a build that is polled. Its JSON is a file beside the project's build cache.
type BuildJob struct {
	// ID is a UUID that sorts by age.
	ID   string   `json:"id"`
	Name string   `json:"name"`
	Tags []string `json:"tags"`
	// Requested has 0 for what was left out. Size has none.
	Requested runtime.Size `json:"requested"`
	Size      runtime.Size `json:"size"`

	State     JobState    `json:"state"`
	Digest    string      `json:"digest,omitempty"`
	Failure   *errs.Error `json:"failure,omitempty"`
	CreatedAt time.Time   `json:"created_at"`
	UpdatedAt time.Time   `json:"updated_at"`
}

// Ended reports whether it is built or has failed.
func (j BuildJob) Ended() bool { return j.State == JobBuilt || j.State == JobFailed }

// jobFolder is among the builds' records.
func jobFolder(project string) string { return filepath.Join(ownerOf(project), fleet.JobsFolder) }

func jobFile(project, id, suffix string) string { return filepath.Join(jobFolder(project), id+suffix) }

func (c *Control) readBuildRecord(name string, value any) error {
	data, err := c.builds.records.Read(name)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func (c *Control) writeBuildRecord(name string, value any) error {
	data, err := document.JSON(value)
	if err != nil {
		return err
	}
	return document.Write(c.builds.records, name, data)
}

func missingJob(id string) error {
	return errs.New(errs.NotFound, "build %.64q not found", id).With("resource", "build")
}

// findJob also returns what is in memory of one that is under way. An empty name is any that the caller may use.
func (c *Control) findJob(who *caller, name, id string) (BuildJob, *startedJob, error) {
	if err := who.mayUseTemplate("name", name); err != nil && name != "" {
		return BuildJob{}, nil, err
	} else if len(id) != uuidLength || uuid.Validate(id) != nil {
		return BuildJob{}, nil, missingJob(id)
	}
	jobs := &c.builds.jobs
	jobs.mu.Lock()
	defer jobs.mu.Unlock()
	job, err := c.readJob(who.project.ID, id)
	if err == nil && (job.Name != cmp.Or(name, job.Name) || !within(who.token.Grant.Templates, job.Name)) {
		return BuildJob{}, nil, missingJob(id)
	}
	return job, jobs.started[id], err
}

// readJob needs jobSet.mu, as does all that reads or writes a job's record. It gives a job that nothing will finish as failed.
func (c *Control) readJob(project, id string) (job BuildJob, err error) {
	if err := c.readBuildRecord(jobFile(project, id, jobSuffix), &job); errors.Is(err, fs.ErrNotExist) {
		return job, missingJob(id)
	} else if err != nil {
		return job, err
	}
	switch jobs := &c.builds.jobs; {
	case job.Ended() || jobs.started[id] != nil:
	case job.State == JobBuilding || job.CreatedAt.Before(jobs.openedAt):
		job.State, job.Failure = JobFailed, errs.New(errs.Unavailable,
			"the server stopped before the build had finished: build again, which takes the finished steps from the cache")
	case time.Since(job.CreatedAt) > maxJobWait:
		job.State, job.Failure = JobFailed, errs.New(errs.Invalid, "the build was not started within %s: ask for a new one", maxJobWait)
	}
	return job, nil
}

// jobIDs lists a project's, newest first.
func (c *Control) jobIDs(project string) (ids []string) {
	names, _ := c.builds.records.List(jobFolder(project)) // a list that cannot be read is empty
	for _, name := range slices.Backward(names) {
		if id, isJob := strings.CutSuffix(name, jobSuffix); isJob {
			ids = append(ids, id)
		}
	}
	return ids
}

// readJobs leaves out a damaged one, so that the others can be listed.
func (c *Control) readJobs(project string) (jobs []BuildJob) {
	for _, id := range c.jobIDs(project) {
		if job, err := c.readJob(project, id); err == nil {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

func (c *Control) writeJob(project string, job BuildJob) error {
	return c.writeBuildRecord(jobFile(project, job.ID, jobSuffix), job)
}

func (c *Control) addJob(project string, job BuildJob) error {
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	ids := c.jobIDs(project)
	for _, id := range ids[min(maxKeptJobs-1, len(ids)):] {
		c.removeJob(project, id)
	}
	return c.writeJob(project, job)
}

// beginJob records a build that its own request runs, so that others can follow it.
func (c *Control) beginJob(who *caller, r BuildRequest) (BuildJob, *buildLog, error) {
	name, tag, _ := strings.Cut(r.Name, ":")
	job, err := c.recordJob(who, name, []string{cmp.Or(tag, image.DefaultTag)}, r.Sandbox.size())
	if err != nil {
		return job, nil, err
	}
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	job.State = JobBuilding
	if err := c.writeJob(who.project.ID, job); err != nil {
		return job, nil, err
	}
	return job, c.builds.jobs.start(who.project.ID, job.ID), nil
}

// removeJob spares one that is under way. What it cannot remove is tried again with the next job.
func (c *Control) removeJob(project, id string) {
	if c.builds.jobs.started[id] == nil {
		_ = c.builds.records.Remove(jobFile(project, id, logSuffix))
		_ = c.builds.records.Remove(jobFile(project, id, jobSuffix))
	}
}

// forgetJobs reports whether the name had any.
func (c *Control) forgetJobs(who *caller, name string) (found bool) {
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	for _, job := range c.readJobs(who.project.ID) {
		if job.Name == name {
			c.removeJob(who.project.ID, job.ID)
			found = true
		}
	}
	return found
}

func (c *Control) finishJob(who *caller, job BuildJob, made image.Template, failure error) {
	jobs, project := &c.builds.jobs, who.project.ID
	jobs.mu.Lock()
	defer jobs.mu.Unlock()
	log := &jobs.started[job.ID].log
	if job.UpdatedAt = store.Now(); failure == nil {
		job.State, job.Digest, job.Size = JobBuilt, made.Digest, usualSize(made.Config.Size)
		log.add(LogInfo, "built "+job.Name+"@"+made.Digest)
	} else {
		if job.State, job.Failure = JobFailed, errs.From(failure); job.Failure.Class == errs.Internal {
			c.log.Error("a build failed", "build", job.ID, "error", failure)
			job.Failure = errs.New(errs.Internal, "the build met a fault in the server, whose log has it under %s", job.ID)
		}
		log.add(LogError, job.Failure.Message)
	}
	// The log comes first, since a client stops reading it once the job has ended.
	// A job that its project's deletion has ended has no record, and leaves nothing.
	_, err := c.builds.records.Read(jobFile(project, job.ID, jobSuffix))
	if err == nil {
		err = errors.Join(c.writeBuildRecord(jobFile(project, job.ID, logSuffix), log.soFar()), c.writeJob(project, job))
	}
	if delete(jobs.started, job.ID); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.log.Error("cannot store the outcome of a build", "build", job.ID, "error", err)
	}
}

// readJobLog gives none for a job that has not started, or that died with its server.
func (c *Control) readJobLog(project, id string) (lines []BuildLogLine, err error) {
	if err = c.readBuildRecord(jobFile(project, id, logSuffix), &lines); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return lines, err
}

// dropBuilds is for a project that has been deleted.
func (c *Control) dropBuilds(project string) error {
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	names, err := c.builds.records.List(jobFolder(project))
	for _, name := range names {
		err = errors.Join(err, c.builds.records.Remove(filepath.Join(jobFolder(project), name)))
	}
	return errors.Join(err, os.RemoveAll(c.buildFolder(project)))
}
