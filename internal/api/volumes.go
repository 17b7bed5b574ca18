package api

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const volumePath = "/volumes/{volume}"

var volumeRoutes = append([]route{
	manage(http.MethodPost, "/volumes", "createVolume", "Create an empty volume.",
		apiv1.ScopeVolumesWrite, strict, http.StatusCreated, createVolume),
	manage(http.MethodGet, "/volumes", "listVolumes", "List volumes, by name.",
		apiv1.ScopeVolumesRead, paged, http.StatusOK, listVolumes),
	manage(http.MethodGet, volumePath, "getVolume", "Describe a volume, by its name or ID.",
		apiv1.ScopeVolumesRead, 0, http.StatusOK, onVolume((*control.Control).Volume)),
	manage(http.MethodDelete, volumePath, "deleteVolume", "Delete a volume that no sandbox has, with its files.",
		apiv1.ScopeVolumesWrite, 0, http.StatusOK, onVolume((*control.Control).RemoveVolume)),
}, inVolume(slices.Concat(fileVerbRoutes, transferRoutes))...)

var leadingVerb = regexp.MustCompile(`^[a-z]+`)

// inVolume gives a volume the routes that a sandbox has for its files. call.place tells the two apart.
func inVolume(routes []route) []route {
	scopes := map[apiv1.Scope]apiv1.Scope{apiv1.ScopeFilesRead: apiv1.ScopeVolumesRead, apiv1.ScopeFilesWrite: apiv1.ScopeVolumesWrite}
	for i, r := range routes {
		r.path, r.operationID = strings.Replace(r.path, sandboxPath, volumePath, 1), leadingVerb.ReplaceAllString(r.operationID, "${0}Volume")
		r.scope, r.query = scopes[r.scope], slices.DeleteFunc(slices.Clone(r.query), func(p queryParameter) bool { return p.name == "user" })
		routes[i] = r
	}
	return routes
}

func createVolume(c *call, r apiv1.CreateVolumeRequest) (apiv1.Volume, error) {
	volume, err := c.Control.CreateVolume(c.ctx, control.VolumeRequest(r))
	return presentVolume(volume), err
}

func listVolumes(c *call, _ none) (apiv1.Page[apiv1.Volume], error) {
	return list(c,
		func(after string, limit int) ([]control.Volume, bool, error) {
			return c.Control.Volumes(c.ctx, after, limit)
		},
		func(v control.Volume) (string, apiv1.Volume) { return v.Name, presentVolume(v) })
}

func onVolume(do func(*control.Control, context.Context, string) (control.Volume, error)) func(*call, none) (apiv1.Volume, error) {
	return func(c *call, _ none) (apiv1.Volume, error) {
		volume, err := do(c.Control, c.ctx, c.parameters["volume"])
		return presentVolume(volume), err
	}
}

func presentVolume(v control.Volume) apiv1.Volume {
	shown := apiv1.Volume{ID: v.ID, Name: v.Name, SizeMiB: v.SizeMiB, Runtime: v.Runtime.Name, Holders: []apiv1.VolumeHolder{}, CreatedAt: v.CreatedAt}
	for _, holder := range v.Holders {
		shown.Holders = append(shown.Holders, apiv1.VolumeHolder{SandboxID: orNull(holder.SandboxID), ReadOnly: holder.ReadOnly})
	}
	return shown
}

func volumeMounts(asked []apiv1.VolumeMount) (mounts []control.VolumeMount) {
	for _, m := range asked {
		mounts = append(mounts, control.VolumeMount(m))
	}
	return mounts
}

func presentMounts(mounts []store.VolumeMount) (shown []apiv1.VolumeMount) {
	for _, m := range mounts {
		shown = append(shown, apiv1.VolumeMount{Name: m.Name, Path: m.Path, ReadOnly: m.ReadOnly})
	}
	return shown
}
