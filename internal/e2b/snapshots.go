package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// To the SDKs a snapshot is a template. Its name there is its label here, and means the newest that has it.
const (
	snapshotNamespace = "snapshots/"
	defaultTag        = ":default"
)

var (
	snapshotByID = regexp.MustCompile(`^snap([0-9a-f]{32})(` + defaultTag + `)?$`)
	snapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*(:[A-Za-z0-9._-]+)?$`)
)

var snapshotRoutes = []route{
	withKey("POST "+sandboxPath+"/snapshots", apiv1.ScopeManage, createSnapshot),
	withKey("GET /snapshots", apiv1.ScopeRead, listSnapshots),
	withKey("DELETE /templates/{template}", apiv1.ScopeSelf, removeSnapshotOrTemplate),
}

func isSnapshotReference(reference string) bool {
	return snapshotByID.MatchString(reference) || strings.HasPrefix(reference, snapshotNamespace)
}

func unnamedSnapshot(id string) string { return "snap" + shownID(id) + defaultTag }

func labelOf(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, snapshotNamespace), defaultTag)
}

// findSnapshots returns a page of those that a reference means, newest first.
func findSnapshots(c *call, reference string) (found []control.Snapshot, err error) {
	if match := snapshotByID.FindStringSubmatch(reference); match != nil {
		snapshot, err := c.Control.Snapshot(c.ctx, nativeID(snapshotPrefix, match[1]))
		if err != nil {
			return nil, err
		}
		return []control.Snapshot{snapshot}, nil
	} else if label := labelOf(reference); label != "" {
		found, _, err = c.Control.Snapshots(c.ctx, store.SnapshotFilter{Label: label}, maxPageItems)
	}
	return found, err
}

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func presentSnapshot(s control.Snapshot) snapshotInfo {
	if !snapshotName.MatchString(s.Label) {
		return snapshotInfo{unnamedSnapshot(s.ID), []string{}}
	}
	name := snapshotNamespace + s.Label
	if !strings.Contains(name, ":") {
		name += defaultTag
	}
	return snapshotInfo{name, []string{name}}
}

func createSnapshot(c *call) error {
	var asked struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	label := labelOf(asked.Name)
	if asked.Name != "" && !snapshotName.MatchString(label) {
		return errs.Field("name", "takes letters, digits, dots, hyphens and underscores, and then any :tag")
	}
	op, err := c.complete(c.Control.CreateSnapshot(c.ctx, "", c.sandbox, control.SnapshotRequest{Label: label, OnlyFiles: isFalse(asked.Memory)}))
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, presentSnapshot(control.Snapshot{Snapshot: store.Snapshot{ID: op.SnapshotID, Label: label}}))
}

func listSnapshots(c *call) error {
	limit, cursor, err := c.pageAsked()
	if err != nil {
		return err
	}
	var page []control.Snapshot
	var more bool
	if query := c.r.URL.Query(); snapshotByID.MatchString(query.Get("name")) {
		page, err = findSnapshots(c, query.Get("name"))
	} else {
		filter := store.SnapshotFilter{SandboxID: nativeID(sandboxPrefix, query.Get("sandboxID")), Label: labelOf(query.Get("name")), BeforeID: cursor}
		page, more, err = c.Control.Snapshots(c.ctx, filter, limit)
	}
	if err != nil && !errors.Is(err, errs.NotFound) {
		return err
	}
	return replyPage(c, page, more, func(s control.Snapshot) string { return s.ID }, presentSnapshot)
}

func removeSnapshotOrTemplate(c *call) error {
	reference := c.r.PathValue("template")
	if !isSnapshotReference(reference) {
		return removeTemplate(c, reference)
	}
	for removed := false; ; removed = true {
		found, err := findSnapshots(c, reference)
		if len(found) == 0 && removed {
			return c.done(nil)
		} else if len(found) == 0 {
			return cmp.Or(err, store.Missing("snapshot", reference))
		}
		for _, snapshot := range found {
			if _, err := c.Control.RemoveSnapshot(c.ctx, snapshot.ID); err != nil {
				return err
			}
		}
	}
}
