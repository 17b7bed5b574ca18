package api

import (
	"context"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const snapshotPath = "/snapshots/{snapshot_id}"

var snapshotRoutes = []route{
	manage(http.MethodPost, sandboxPath+"/snapshots", "createSnapshot", "Save a sandbox's memory, processes and files, while it runs on.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, createSnapshot),
	manage(http.MethodGet, sandboxPath+"/snapshots", "listSandboxSnapshots", "List those that were taken of a sandbox, newest first.",
		apiv1.ScopeRead, paged, http.StatusOK, listSnapshots),
	manage(http.MethodPost, sandboxPath+":rollback", "rollbackSandbox", "Take a sandbox's memory and files back to a snapshot.",
		apiv1.ScopeManage, keyed|waits, http.StatusAccepted, rollbackSandbox),
	manage(http.MethodPost, sandboxPath+":fork", "forkSandbox", "Make live copies of a sandbox. This needs sandboxes:manage too.",
		apiv1.ScopeCreate, keyed|waits|strict, http.StatusAccepted, forkSandbox),
	manage(http.MethodGet, "/snapshots", "listSnapshots", "List snapshots, newest first.",
		apiv1.ScopeRead, paged, http.StatusOK, listSnapshots),
	manage(http.MethodGet, snapshotPath, "getSnapshot", "Describe a snapshot.",
		apiv1.ScopeRead, 0, http.StatusOK, onSnapshot((*control.Control).Snapshot)),
	manage(http.MethodDelete, snapshotPath, "deleteSnapshot", "Delete a snapshot. Sandboxes that came from it go on.",
		apiv1.ScopeManage, 0, http.StatusOK, onSnapshot((*control.Control).RemoveSnapshot)),
	manage(http.MethodPost, snapshotPath+":compress", "compressSnapshot", "Make a snapshot smaller on disk, until it is next used.",
		apiv1.ScopeManage, 0, http.StatusOK, onSnapshot((*control.Control).CompressSnapshot)),
	manage(http.MethodPost, snapshotPath+":save_template", "saveSnapshotAsTemplate", "Make a template of a snapshot's files. This needs files:read too.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, saveTemplate),
}

func createSnapshot(c *call, r apiv1.CreateSnapshotRequest) (apiv1.Accepted, error) {
	return c.accept(func() (store.Operation, error) {
		asked := control.SnapshotRequest{Label: r.Label, DeleteWithSandbox: r.DeleteWithSandbox}
		return c.Control.CreateSnapshot(c.ctx, c.key(), c.parameters["sandbox_id"], asked)
	})
}

func rollbackSandbox(c *call, r apiv1.RollbackRequest) (apiv1.Accepted, error) {
	return c.accept(func() (store.Operation, error) {
		return c.Control.Rollback(c.ctx, c.key(), c.parameters["sandbox_id"], control.RollbackRequest{Snapshot: r.SnapshotName, Restart: r.AutoRestart})
	})
}

func forkSandbox(c *call, r apiv1.ForkRequest) (apiv1.Accepted, error) {
	request := control.ForkRequest{Count: r.Count, Name: r.Name, Env: r.Env, Metadata: r.Metadata, Lifetime: time.Duration(r.Lifetime)}
	return c.accept(func() (store.Operation, error) {
		return c.Control.Fork(c.ctx, c.key(), c.parameters["sandbox_id"], request)
	})
}

func listSnapshots(c *call, _ none) (apiv1.Page[apiv1.Snapshot], error) {
	return list(c,
		func(after string, limit int) ([]control.Snapshot, bool, error) {
			return c.Control.Snapshots(c.ctx, store.SnapshotFilter{SandboxID: c.parameters["sandbox_id"], BeforeID: after}, limit)
		},
		func(s control.Snapshot) (string, apiv1.Snapshot) { return s.ID, presentSnapshot(s) })
}

func onSnapshot(do func(*control.Control, context.Context, string) (control.Snapshot, error)) func(*call, none) (apiv1.Snapshot, error) {
	return func(c *call, _ none) (apiv1.Snapshot, error) {
		snapshot, err := do(c.Control, c.ctx, c.parameters["snapshot_id"])
		return presentSnapshot(snapshot), err
	}
}

func saveTemplate(c *call, r apiv1.SaveTemplateRequest) (apiv1.Template, error) {
	request := control.SaveTemplateRequest{Name: r.Name, Start: r.Start, Ready: r.Ready, ReadyTimeout: time.Duration(r.ReadyTimeout)}
	t, err := c.Control.SaveTemplate(c.ctx, c.parameters["snapshot_id"], request)
	return presentTemplate(t), err
}

func presentSnapshot(s control.Snapshot) apiv1.Snapshot {
	shown := apiv1.Snapshot{
		ID: s.ID, SandboxID: s.SandboxID, SnapshotType: apiv1.SnapshotDisk, State: "ready", Label: orNull(s.Label),
		SizeBytes: s.OwnBytes, Compressed: s.Compressed, Template: s.Template, TemplateDigest: s.TemplateDigest, Runtime: s.Runtime.Name,
		Resources: presentResources(s.Settings), Size: apiv1.Size(s.Size), CreatedAt: s.CreatedAt,
		DeleteWithSandbox: s.Lifetime.WithSandbox,
	}
	if s.Failure != nil {
		shown.State, shown.FailureReason = "failed", new(s.Failure.Error())
	} else if s.HasMemory {
		shown.SnapshotType = apiv1.SnapshotFull
	}
	return shown
}
