package api

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// onlookerRoutes show what others are doing, and have no effect on it.
var onlookerRoutes = []route{
	manage(http.MethodGet, "/sandbox-changes", "listSandboxChanges", "Keep a list of sandboxes up to date. Prefer: wait holds an empty answer back.",
		apiv1.ScopeRead, waits, http.StatusOK, listSandboxChanges).withQuery(
		queryParameter{name: "after", kind: "string", description: "The last answer's cursor. Without one, the answer is a reset."}),
	manage(http.MethodGet, sandboxPath+"/commands", "listRecentCommands", "List the latest 100 commands, running or ended, newest first.",
		apiv1.ScopeExec, 0, http.StatusOK, listRecentCommands),
	manage(http.MethodGet, sandboxPath+"/commands/{process_id}/output", "getCommandOutput", "Read the last 64 KiB that a command has printed.",
		apiv1.ScopeExec, 0, http.StatusOK, getCommandOutput),
	manage(http.MethodGet, "/builds", "listBuilds", "List builds, newest first.",
		apiv1.ScopeTemplatesRead, paged, http.StatusOK, listBuilds),
	manage(http.MethodGet, "/builds/{build_id}", "getBuildLog", "Describe a build, with up to 1000 lines of its log.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, getBuildLog).withQuery(
		queryParameter{name: "offset", kind: "integer", description: "How many lines to skip."}),
}

func listSandboxChanges(c *call, _ none) (apiv1.SandboxChanges, error) {
	wait, err := c.preferredWait(0)
	if err != nil {
		return apiv1.SandboxChanges{}, err
	}
	changes, err := c.Control.Changes(c.ctx, c.r.URL.Query().Get("after"), wait)
	shown := apiv1.SandboxChanges{Cursor: changes.Cursor, Reset: changes.Reset, Changed: []apiv1.Sandbox{}, Deleted: append([]string{}, changes.Deleted...)}
	for _, sandbox := range changes.Changed {
		shown.Changed = append(shown.Changed, presentSandbox(sandbox))
	}
	return shown, err
}

func listRecentCommands(c *call, _ none) (apiv1.RecentCommands, error) {
	recent, err := c.Control.RecentCommands(c.ctx, c.parameters["sandbox_id"])
	shown := apiv1.RecentCommands{Data: []apiv1.RecentCommand{}}
	for _, command := range recent {
		shown.Data = append(shown.Data, apiv1.RecentCommand{Process: presentProcess(command.Process), Terminal: command.Terminal, CreatedAt: command.CreatedAt})
	}
	return shown, err
}

func getCommandOutput(c *call, _ none) (apiv1.CommandOutput, error) {
	tail, err := c.Control.CommandOutput(c.ctx, c.parameters["sandbox_id"], c.parameters["process_id"])
	shown := apiv1.CommandOutput{Pieces: []apiv1.OutputPiece{}, Skipped: tail.Skipped, Ended: tail.Ended}
	for _, piece := range tail.Pieces {
		shown.Pieces = append(shown.Pieces, apiv1.OutputPiece{Stderr: piece.Stderr, Data: piece.Data})
	}
	return shown, err
}

func listBuilds(c *call, _ none) (apiv1.Page[apiv1.Build], error) {
	return list(c,
		func(after string, limit int) ([]control.BuildJob, bool, error) {
			jobs, err := c.Control.BuildJobs(c.ctx)
			jobs = slices.DeleteFunc(jobs, func(job control.BuildJob) bool { return after != "" && job.ID >= after })
			return jobs[:min(limit, len(jobs))], len(jobs) > limit, err
		},
		func(job control.BuildJob) (string, apiv1.Build) { return job.ID, presentBuild(job) })
}

func getBuildLog(c *call, _ none) (apiv1.BuildLog, error) {
	offset, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("offset"), "0"))
	if err != nil {
		return apiv1.BuildLog{}, errs.Field("offset", "must be an integer")
	}
	job, lines, err := c.Control.BuildJob(c.ctx, "", c.parameters["build_id"], offset, maxPageItems)
	shown := apiv1.BuildLog{Build: presentBuild(job), Lines: []apiv1.BuildLogLine{}}
	for _, line := range lines {
		shown.Lines = append(shown.Lines, apiv1.BuildLogLine{At: line.At, Level: string(line.Level), Text: line.Text})
	}
	return shown, err
}

func presentBuild(job control.BuildJob) apiv1.Build {
	shown := apiv1.Build{
		ID: job.ID, Name: job.Name, Tags: job.Tags, State: apiv1.BuildState(job.State), Digest: job.Digest,
		CreatedAt: job.CreatedAt, UpdatedAt: job.UpdatedAt,
	}
	if job.Failure != nil {
		shown.Error, _ = present(job.Failure)
	}
	return shown
}
