package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// tagOfBareName is E2B's word for image.DefaultTag. Both mean that one here, so that a bare name means the same at both doors.
const tagOfBareName = "default"

func nativeTag(shown string) string {
	if shown == tagOfBareName {
		return image.DefaultTag
	}
	return shown
}

func nativeTags(shown []string) (tags []string) {
	for _, tag := range shown {
		tags = append(tags, nativeTag(tag))
	}
	return tags
}

// shownTags leaves out a native tag that has E2B's word for its name, since this door cannot address it.
func shownTags(native []string) []string {
	shown := slices.DeleteFunc(append([]string{}, native...), func(tag string) bool { return tag == tagOfBareName })
	if slices.Contains(shown, image.DefaultTag) {
		shown = append(shown, tagOfBareName)
	}
	slices.Sort(shown)
	return shown
}

func listTags(c *call, h history) error {
	type tagInfo struct {
		Tag       string    `json:"tag"`
		BuildID   string    `json:"buildID"`
		CreatedAt time.Time `json:"createdAt"`
	}
	return replyPage(c, shownTags(slices.Collect(maps.Keys(h.tagged))), false, nil, func(tag string) tagInfo {
		build := h.tagged[nativeTag(tag)]
		if slices.Contains(build.Tags, nativeTag(tag)) {
			return tagInfo{tag, build.ID, build.UpdatedAt}
		}
		return tagInfo{tag, build.ID, h.UpdatedAt} // a name keeps only the time of its last change
	})
}

func assignTags(c *call) error {
	var asked struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	name, tag, _ := strings.Cut(asked.Target, ":")
	known, err := historyOf(c, name)
	if err != nil {
		return err
	}
	build, found := known.tagged[nativeTag(cmp.Or(tag, tagOfBareName))]
	if i := slices.IndexFunc(known.builds, func(b control.BuildJob) bool { return b.ID == tag && b.Digest != "" }); i >= 0 {
		build = known.builds[i]
	} else if !found {
		return errs.New(errs.NotFound, "template %.400q not found", asked.Target)
	}
	if err := c.Control.AddTags(c.ctx, name+"@"+build.Digest, nativeTags(asked.Tags)); err != nil {
		return err
	}
	return c.reply(http.StatusCreated, map[string]any{"buildID": build.ID, "tags": asked.Tags})
}

// removeTags passes over those that are not there.
func removeTags(c *call) error {
	var asked struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	known, err := historyOf(c, asked.Name)
	for _, tag := range nativeTags(asked.Tags) {
		if _, there := known.tagged[tag]; there && err == nil {
			_, err = c.Control.RemoveTemplate(c.ctx, asked.Name+":"+tag)
			delete(known.tagged, tag)
		}
	}
	return c.done(err)
}
