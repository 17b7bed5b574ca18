package e2b

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// history is a name as the SDKs see it. Their tags point at builds, where hutch's point at digests.
type history struct {
	control.NamedTemplate
	builds []control.BuildJob // newest first, and at least one
	tagged map[string]control.BuildJob
}

// historyOf also finds a name whose first build has yet to succeed.
func historyOf(c *call, name string) (history, error) {
	if name != image.NameOf(name) {
		return history{}, errs.Field("templateID", "%.300q must have no tag", name)
	}
	named, missing := c.Control.Template(c.ctx, name)
	if missing != nil && !errors.Is(missing, errs.NotFound) {
		return history{}, missingIfMalformed(missing)
	}
	jobs, err := c.Control.BuildJobs(c.ctx)
	named.Name = name
	known := newHistory(named, jobs)
	if len(known.builds) == 0 {
		return known, cmp.Or(err, missing)
	}
	return known, err
}

// newHistory takes the jobs of all names.
func newHistory(named control.NamedTemplate, jobs []control.BuildJob) history {
	h := history{NamedTemplate: named, tagged: map[string]control.BuildJob{}}
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job control.BuildJob) bool { return job.Name != named.Name })
	madeBy := map[string][]control.BuildJob{}
	for _, job := range jobs {
		madeBy[job.Digest] = append(madeBy[job.Digest], job)
	}
	h.builds = madeBy[""]
	for _, version := range named.Versions {
		makers := madeBy[version.Digest]
		if len(makers) == 0 {
			makers = append(makers, buildOf(named.Name, version))
		}
		for _, tag := range version.Tags {
			h.tagged[tag] = makers[max(0, slices.IndexFunc(makers, func(job control.BuildJob) bool { return slices.Contains(job.Tags, tag) }))]
		}
		h.builds = append(h.builds, makers...)
	}
	slices.SortFunc(h.builds, func(a, b control.BuildJob) int { return strings.Compare(buildCursor(b), buildCursor(a)) })
	return h
}

// buildOf stands for whatever made a version that no job is known to have.
func buildOf(name string, v control.TemplateVersion) control.BuildJob {
	return control.BuildJob{
		ID: uuid.NewSHA1(uuid.NameSpaceURL, []byte(name+"@"+v.Digest)).String(), Name: name, Tags: v.Tags, Size: v.DefaultSize,
		State: control.JobBuilt, Digest: v.Digest, CreatedAt: v.StoredAt, UpdatedAt: v.StoredAt,
	}
}

// buildCursor sorts by age.
func buildCursor(b control.BuildJob) string {
	return b.CreatedAt.UTC().Format("20060102150405.000000.") + b.ID
}

func (h history) tagsOf(b control.BuildJob) []string {
	return shownTags(slices.DeleteFunc(slices.Collect(maps.Keys(h.tagged)), func(tag string) bool { return h.tagged[tag].ID != b.ID }))
}

type buildSize struct {
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
	DiskSizeMB  int    `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`
}

func sizeOf(b control.BuildJob) buildSize {
	return buildSize{b.Size.VCPU, b.Size.MemoryMiB, b.Size.DiskMiB, envdVersion}
}

type buildInfo struct {
	buildSize
	BuildID    string    `json:"buildID"`
	Status     string    `json:"status"`
	Tags       []string  `json:"tags"`
	CreatedAt  time.Time `json:"createdAt"`
	UpdatedAt  time.Time `json:"updatedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

func (h history) present(b control.BuildJob) buildInfo {
	shown := buildInfo{sizeOf(b), b.ID, buildStatuses[b.State], h.tagsOf(b), b.CreatedAt, b.UpdatedAt, time.Time{}}
	if b.Ended() {
		shown.FinishedAt = b.UpdatedAt
	}
	return shown
}

func listBuilds(c *call, h history) error {
	limit, cursor, err := c.pageAsked()
	if err != nil {
		return err
	}
	listIn := func(key string) []string {
		return strings.FieldsFunc(strings.Join(c.r.URL.Query()[key], ","), func(r rune) bool { return r == ',' })
	}
	statuses, tags := listIn("statuses"), listIn("tags")
	for _, status := range statuses {
		if known := slices.Sorted(maps.Values(buildStatuses)); !slices.Contains(known, status) {
			return errs.Field("statuses", "%.64q is not one of %s", status, known)
		}
	}
	page := slices.DeleteFunc(h.builds, func(b control.BuildJob) bool {
		return cursor != "" && buildCursor(b) >= cursor ||
			len(statuses) > 0 && !slices.Contains(statuses, buildStatuses[b.State]) ||
			len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool { return h.tagged[nativeTag(tag)].ID == b.ID })
	})
	return replyPage(c, page[:min(limit, len(page))], len(page) > limit, buildCursor, h.present)
}
