package api

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const projectPath = "/projects/{project}"

var projectRoutes = []route{
	manage(http.MethodPost, "/projects", "createProject", "Create a project.", apiv1.ScopeAdmin, strict, http.StatusCreated, createProject),
	manage(http.MethodGet, "/projects", "listProjects", "List projects, by name.", apiv1.ScopeAdmin, paged, http.StatusOK, listProjects),
	manage(http.MethodGet, projectPath, "getProject", "Describe a project.", apiv1.ScopeAdmin, 0, http.StatusOK, getProject),
	manage(http.MethodPatch, projectPath, "updateProject", "Replace a project's quota.", apiv1.ScopeAdmin, strict, http.StatusOK, updateProject),
	manage(http.MethodDelete, projectPath, "deleteProject", "Delete a project that has no sandboxes or snapshots, with all else that it has.",
		apiv1.ScopeAdmin, 0, http.StatusOK, deleteProject),
}

func createProject(c *call, r apiv1.CreateProjectRequest) (apiv1.Project, error) {
	project, err := c.Control.CreateProject(c.ctx, r.Name, store.Quota(r.Quota))
	return presentProject(project), err
}

func listProjects(c *call, _ none) (apiv1.Page[apiv1.Project], error) {
	return list(c,
		func(after string, limit int) ([]control.Project, bool, error) {
			return c.Control.Projects(c.ctx, after, limit)
		},
		func(p control.Project) (string, apiv1.Project) { return p.Name, presentProject(p) })
}

func getProject(c *call, _ none) (apiv1.Project, error) {
	project, err := c.Control.Project(c.ctx, c.parameters["project"])
	return presentProject(project), err
}

func updateProject(c *call, r apiv1.UpdateProjectRequest) (apiv1.Project, error) {
	if r.Quota == nil {
		return apiv1.Project{}, errs.Field("quota", "is required: for no limits it is {}")
	}
	project, err := c.Control.SetQuota(c.ctx, c.parameters["project"], store.Quota(*r.Quota))
	return presentProject(project), err
}

func deleteProject(c *call, _ none) (apiv1.Project, error) {
	project, err := c.Control.RemoveProject(c.ctx, c.parameters["project"])
	return presentProject(project), err
}

func presentProject(p control.Project) apiv1.Project {
	return apiv1.Project{
		ID: p.ID, Name: p.Name, Quota: apiv1.Quota(p.Quota), CreatedAt: p.CreatedAt,
		Usage: apiv1.ProjectUsage{Sandboxes: p.Usage.Sandboxes, Snapshots: p.Usage.Snapshots, Size: apiv1.Size(p.Usage.Size)},
	}
}
