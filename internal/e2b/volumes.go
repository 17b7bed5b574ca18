package e2b

import (
	"net/http"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const volumePrefix = "vol_"

var volumeRoutes = append([]route{
	// Its reply has a token, which needs the other scope.
	withKey("POST /volumes", apiv1.ScopeVolumesRead, createVolume),
	withKey("GET /volumes", apiv1.ScopeVolumesRead, listVolumes),
	withKey("GET /volumes/{volume}", apiv1.ScopeVolumesRead, onVolume(getVolume)),
	withKey("DELETE /volumes/{volume}", apiv1.ScopeVolumesWrite, onVolume(deleteVolume)),
}, volumeContentRoutes...)

type shownVolume struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
}

// onVolume takes only an ID, where control would take a name too.
func onVolume(serve func(c *call, id string) error) func(*call) error {
	return func(c *call) error {
		shown := c.r.PathValue("volume")
		if id := nativeID(volumePrefix, strings.ReplaceAll(strings.TrimPrefix(shown, volumePrefix), "-", "")); strings.Contains(id, "-") {
			return serve(c, id)
		}
		return store.Missing("volume", shown)
	}
}

func createVolume(c *call) error {
	var asked struct {
		Name string `json:"name"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	volume, err := c.Control.CreateVolume(c.ctx, control.VolumeRequest{Name: asked.Name})
	if err != nil {
		return err
	}
	return c.replyVolume(http.StatusCreated, volume)
}

func getVolume(c *call, id string) error {
	volume, err := c.Control.Volume(c.ctx, id)
	if err != nil {
		return err
	}
	return c.replyVolume(http.StatusOK, volume)
}

func (c *call) replyVolume(status int, volume control.Volume) error {
	token, err := c.Control.VolumePass(c.ctx, volume.ID)
	if err != nil {
		return err
	}
	return c.reply(status, shownVolume{shownID(volume.ID), volume.Name, token})
}

func listVolumes(c *call) error {
	shown := []shownVolume{}
	for after := ""; ; {
		page, more, err := c.Control.Volumes(c.ctx, after, maxPageItems)
		if err != nil {
			return err
		}
		for _, volume := range page {
			after, shown = volume.Name, append(shown, shownVolume{VolumeID: shownID(volume.ID), Name: volume.Name})
		}
		if !more {
			return c.reply(http.StatusOK, shown)
		}
	}
}

func deleteVolume(c *call, id string) error {
	_, err := c.Control.RemoveVolume(c.ctx, id)
	return c.done(err)
}

// volumeMount is always for writing, since E2B has no other kind.
type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

func volumeMounts(asked []volumeMount) (mounts []control.VolumeMount) {
	for _, m := range asked {
		mounts = append(mounts, control.VolumeMount{Name: m.Name, Path: m.Path})
	}
	return mounts
}

func presentMounts(s control.Sandbox) []volumeMount {
	shown := []volumeMount{}
	for _, m := range s.Volumes {
		shown = append(shown, volumeMount{m.Name, m.Path})
	}
	return shown
}
