package e2b

import (
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

var volumeRoutes []route

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

func volumeMounts(mounts []volumeMount, _ *control.SandboxRequest) error {
	if len(mounts) > 0 {
		return errs.Field("volumeMounts", "hutch does not support them")
	}
	return nil
}

func presentMounts(control.Sandbox) []volumeMount { return []volumeMount{} }
