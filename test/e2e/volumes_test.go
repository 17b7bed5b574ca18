package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func init() {
	read, write := apiv1.ScopeVolumesRead, apiv1.ScopeVolumesWrite
	maps.Copy(routeCases, map[string]routeCase{
		"createVolume": {scope: write, body: `{"name":"not a name"}`},
		"listVolumes":  {scope: read},
		"getVolume":    {scope: read},
		"deleteVolume": {scope: write},

		"statVolumeFile":      {scope: read, body: `{"path":"a"}`},
		"listVolumeFiles":     {scope: read, body: `{"path":"a"}`},
		"readVolumeFile":      {scope: read, body: `{"path":"a","length":1}`},
		"downloadVolumeFile":  {scope: read, query: "path=a"},
		"downloadVolumeTree":  {scope: read, query: "path=a"},
		"writeVolumeFile":     {scope: write, body: `{"path":"a","data_base64":""}`},
		"writeVolumeFiles":    {scope: write, body: `{"entries":[]}`},
		"makeVolumeDirectory": {scope: write, body: `{"path":"a"}`},
		"removeVolumeFile":    {scope: write, body: `{"path":"a"}`},
		"renameVolumeFile":    {scope: write, body: `{"old_path":"a","new_path":"b"}`},
		"uploadVolumeFile":    {scope: write, query: "path=a"},
		"uploadVolumeTree":    {scope: write, query: "path=a"},
	})
}

func (h *host) volume(t testing.TB, runtimeName, name string) apiv1.Volume {
	t.Helper()
	volume, err := h.api.CreateVolume(bounded(t), apiv1.CreateVolumeRequest{Name: name, SizeMiB: new(16), Runtime: runtimeName})
	check(t, err)
	return volume
}

// mounting has the size of hutch's own sandboxes for volumes, with which it then shares boot snapshots.
func mounting(v apiv1.Volume, readOnly bool) apiv1.CreateSandboxRequest {
	return apiv1.CreateSandboxRequest{
		Template: apiv1.DefaultTemplate, Runtime: v.Runtime, Resources: &apiv1.Resources{MemoryMiB: new(192), DiskMiB: new(16)},
		Volumes: []apiv1.VolumeMount{{Name: v.Name, Path: "/data/here", ReadOnly: readOnly}},
	}
}

func expectHeldBy(t *testing.T, what string, err error, holder sandbox) {
	t.Helper()
	equal(t, what, refusal(err).Code, apiv1.CodeConflict)
	contains(t, what, refusal(err).Message, holder.id)
}

func (s sandbox) expectJailed(t *testing.T) {
	t.Helper()
	flaws, err := runtime.Flaws(s.folder())
	check(t, err)
	for _, flaw := range flaws {
		// A Firecracker that was built for glibc has no filter.
		if flaw.Wall != "seccomp" {
			t.Errorf("the jail has a flaw: %s", flaw)
		}
	}
}

func textOfFile(t *testing.T, files client.Files, path string) (string, error) {
	download, err := files.Download(bounded(t), path)
	if err != nil {
		return "", err
	}
	defer download.Close()
	text, err := io.ReadAll(download)
	return string(text), err
}

func expectText(t *testing.T, files client.Files, path, want string) {
	t.Helper()
	got, err := textOfFile(t, files, path)
	check(t, err)
	equal(t, path, got, want)
}

func TestAVolumeHasOneWriterOrManyReadersAndOutlivesThem(t *testing.T) { eachRuntime(t, volumeLife) }

func volumeLife(t *testing.T, runtimeName string) {
	h, ctx := ownHost(t, testhost.Data(t)), bounded(t)
	volume := h.volume(t, runtimeName, "kept")
	check(t, h.api.VolumeFiles("kept").Upload(ctx, "given/file", 0, strings.NewReader("uploaded")))

	writer := h.create(t, mounting(volume, false))
	equal(t, "the sandbox's volume", writer.describe(t).Volumes[0], apiv1.VolumeMount{Name: "kept", Path: "/data/here"})
	equal(t, "what it has at first", writer.sh(t, `cd /data/here; ls -A; cat given/file`), "given\nuploaded")
	contains(t, "a write beyond its size", writer.sh(t, `cd /data/here; head -c 17M /dev/zero 2>&1 >full; rm full`), "No space left on device")
	writer.sh(t, `cd /data/here; printf '#!/bin/sh\necho ran' > program; chmod 755 program; echo secret > /tmp/outside; ln -s /tmp/outside link; ln -s ../.. up`)
	writer.begin(t, `exec 3>/data/here/log; echo before >&3; echo open; until [ -e /tmp/go ]; do sleep 0.1; done; echo after >&3; touch /tmp/done; sleep 600`)
	writer.expectJailed(t)
	for _, readOnly := range []bool{false, true} {
		_, err := h.api.Create(ctx, mounting(volume, readOnly))
		expectHeldBy(t, "a create beside the writer", err, writer)
	}
	expectText(t, h.api.VolumeFiles("kept"), "log", "before\n")
	for _, path := range []string{"link", "up/tmp/outside", "../../tmp/outside"} {
		_, err := textOfFile(t, h.api.VolumeFiles("kept"), path)
		equal(t, "reading the writer's own file as "+path, refusal(err).Code, apiv1.CodeNotFound)
	}

	check(t, h.api.Suspend(ctx, writer.id))
	h.kill()
	h = h.again(t)
	writer.host = h
	expectHeldBy(t, "deleting the volume", h.api.DeleteVolume(ctx, "kept"), writer)
	check(t, h.api.Wake(ctx, writer.id, apiv1.WakeRequest{}))
	writer.sh(t, `touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.1; done`)
	h.kill()
	h = h.again(t)
	writer.host = h
	writer.sh(t, `echo unsynced > /data/here/last`)
	check(t, h.api.Delete(ctx, writer.id))

	readers := []sandbox{h.create(t, mounting(volume, true)), h.create(t, mounting(volume, true))}
	for _, reader := range readers {
		equal(t, "what a reader has", reader.sh(t, `cd /data/here; cat log last; ./program`), "before\nafter\nunsynced\nran")
		contains(t, "a reader's write", reader.sh(t, `sudo mount -o remount,rw /data/here 2>/dev/null; sudo touch /data/here/new 2>&1; true`), "Read-only file system")
		reader.expectJailed(t)
	}
	_, err := h.api.Create(ctx, mounting(volume, false))
	expectHeldBy(t, "a writer beside the readers", err, readers[0])
	expectHeldBy(t, "an upload beside the readers", h.api.VolumeFiles("kept").Upload(ctx, "new", 0, strings.NewReader("")), readers[0])
	expectText(t, h.api.VolumeFiles("kept"), "last", "unsynced\n")
	check(t, errors.Join(h.api.Delete(ctx, readers[0].id), h.api.Delete(ctx, readers[1].id)))

	// This leaves a VM's journal unfinished.
	writer = h.create(t, mounting(volume, false))
	writer.sh(t, `echo synced > /data/here/last; sync /data/here/last`)
	h.wait(t, http.MethodPost, writer.path()+":kill", "")
	check(t, h.api.Delete(ctx, writer.id))
	result, err := h.api.Run(ctx, apiv1.RunRequest{
		Runtime: runtimeName, Resources: mounting(volume, true).Resources, Volumes: mounting(volume, true).Volumes, CreateCommandRequest: script("cat /data/here/last"),
	})
	check(t, err)
	equal(t, "what a killed writer had synced", string(result.StdoutBase64), "synced\n")

	check(t, h.api.DeleteVolume(ctx, volume.ID))
	h.expectEmpty(t)
	if images, _ := os.ReadDir(h.data.Volumes()); len(images) > 0 {
		t.Errorf("%v is left", images)
	}
	eventually(t, "the end of the loop devices", func() bool {
		backing, _ := shell("cat /sys/block/loop*/loop/backing_file 2>/dev/null; true")
		return !strings.Contains(backing, volume.ID)
	})
}

func TestOfManyWritersAtOnceOneGetsTheVolume(t *testing.T) {
	h := buildHost(t).project(t, "racing")
	volume, ctx := h.volume(t, "gvisor", "contested"), bounded(t)
	failures := make([]error, 8)
	var racers sync.WaitGroup
	for i := range failures {
		racers.Go(func() { _, failures[i] = h.api.Create(ctx, mounting(volume, false)) })
	}
	racers.Wait()
	volume, err := h.api.Volume(ctx, volume.Name)
	check(t, err)
	equal(t, "the holders", len(volume.Holders), 1)
	winner, refused := sandbox{h, *volume.Holders[0].SandboxID}, 0
	for _, err := range failures {
		if err != nil {
			refused++
			expectHeldBy(t, "a loser", err, winner)
		}
	}
	equal(t, "the losers", refused, len(failures)-1)

	for _, route := range [][2]string{{"/snapshots", ""}, {":fork", ""}, {":rollback", `{"snapshot_name":"any"}`}} {
		h.call(t, http.MethodPost, winner.path()+route[0], route[1]).expect(t, http.StatusConflict, "details.0.value", "has_volumes")
	}
	deleted := winner.begin(t, `exec 3<>/data/here/gone; rm /data/here/gone; truncate -s 1G /dev/fd/3; echo open; until [ -e /tmp/go ]; do sleep 0.1; done`)
	contains(t, "a suspend beside a large deleted file", fmt.Sprint(h.api.Suspend(ctx, winner.id)), "deleted files open")
	winner.sh(t, `touch /tmp/go`)
	_, err = deleted.wait()
	check(t, errors.Join(err, h.api.Suspend(ctx, winner.id), h.api.Wake(ctx, winner.id, apiv1.WakeRequest{})))
	winner.sh(t, `echo kept > /data/here/file`)
	h.wait(t, http.MethodPost, winner.path()+":stop", "")
	h.wait(t, http.MethodPost, winner.path()+":start", "")
	equal(t, "the file after a boot", winner.sh(t, `cat /data/here/file`), "kept")

	// A create waits for a holder that is on its way out.
	h.call(t, http.MethodDelete, winner.path(), "").expect(t, http.StatusAccepted)
	h.create(t, mounting(volume, false))
}

func TestVolumesKeepToScopesBoundsAndQuotas(t *testing.T) {
	admin, ctx := buildHost(t), bounded(t)
	h := admin.project(t, "bounded")
	admin.call(t, http.MethodPatch, "/v1/projects/bounded", `{"quota":{"disk_mib":50}}`).expect(t, http.StatusOK)
	mine, other := h.volume(t, "gvisor", "mine"), h.volume(t, "qemu", "other")
	h.call(t, http.MethodPost, "/v1/volumes", `{"name":"mine","size_mib":16}`).expect(t, http.StatusConflict)
	_, err := h.api.CreateVolume(ctx, apiv1.CreateVolumeRequest{Name: "large", SizeMiB: new(19)})
	contains(t, "a volume beyond the quota", refusal(err).Message, "quota of disk_mib is 50, with 32 in use")
	contains(t, "deleting the project", refusal(admin.api.DeleteProject(ctx, "bounded")).Message, "has volumes (2)")

	for body, field := range map[string]string{
		`{}`: "name", `{"name":"a/b"}`: "name", `{"name":"` + mine.ID + `"}`: "name", `{"name":"a","size_mib":15}`: "size_mib",
	} {
		h.call(t, http.MethodPost, "/v1/volumes", body).expect(t, http.StatusBadRequest, "details.0.value", field)
	}
	for mounts, field := range map[string]string{
		`{"name":"mine"}`: "volumes[0].path", `{"name":"mine","path":"data"}`: "volumes[0].path", `{"name":"mine","path":"/"}`: "volumes[0].path",
		`{"name":"mine","path":"/dev/shm"}`: "volumes[0].path", `{"name":"mine","path":"/a/../dev"}`: "volumes[0].path",
		`{"name":"mine","path":"/a/b"},{"name":"other","path":"/a/"}`: "volumes[1].path",
		`{"name":"mine","path":"/a"},{"name":"mine","path":"/b"}`:     "volumes[1].name",
		`{"name":"other","path":"/a"}`:                                "volumes[0].name",
		`{},{},{},{},{}`:                                              "volumes",
	} {
		h.call(t, http.MethodPost, "/v1/sandboxes", fmt.Sprintf(`{"template":"base","runtime":"gvisor","volumes":[%s]}`, mounts)).
			expect(t, http.StatusBadRequest, "details.0.value", field)
	}
	onAFile := mounting(mine, false)
	onAFile.Volumes[0].Path = "/etc/passwd"
	_, err = h.api.Create(ctx, onAFile)
	contains(t, "a mount on a file", fmt.Sprint(err), `cannot be mounted at "/etc/passwd"`)

	reading := h.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeCreate, apiv1.ScopeVolumesRead}})
	_, err = reading.api.Create(ctx, mounting(mine, false))
	contains(t, "a writer, by a token that reads", refusal(err).Message, "lacks the scope volumes:write")
	writer := h.create(t, mounting(mine, false))
	reading.call(t, http.MethodGet, "/v1/volumes/mine", "").expect(t, http.StatusOK, "holders.0.sandbox_id", "<nil>")

	narrow := h.bound(t, apiv1.Bounds{Volumes: []string{"other"}})
	narrow.call(t, http.MethodGet, "/v1/volumes?limit=1", "").expect(t, http.StatusOK, "data.0.id", other.ID)
	narrow.call(t, http.MethodGet, "/v1/volumes/"+mine.ID+"/files:download?path=a", "").expectBeyond(t, "volume")
	narrow.call(t, http.MethodPost, writer.path()+"/commands", `{"command":["true"]}`).expect(t, http.StatusForbidden)

	check(t, h.api.VolumeFiles("mine").Upload(ctx, "file", 0, strings.NewReader("text")))
	check(t, errors.Join(h.api.Delete(ctx, writer.id), h.api.DeleteVolume(ctx, "mine"), h.api.DeleteVolume(ctx, "other")))
	for action, volume := range map[string]string{"volume.create": "mine", "file.upload": "mine", "volume.remove": "mine"} {
		h.call(t, http.MethodGet, "/v1/audit?action="+action, "").expect(t, http.StatusOK, "data.0.details.volume", volume)
	}
	check(t, admin.api.DeleteProject(ctx, "bounded"))
}

func TestAReadLendsNobodyTheVolume(t *testing.T) {
	h := buildHost(t).project(t, "carried")
	h.volume(t, "gvisor", "private")
	reading := h.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeRead, apiv1.ScopeExec, apiv1.ScopeVolumesRead}})
	reading.call(t, http.MethodPost, "/v1/volumes/private/files:stat", `{"path":"/"}`).expect(t, http.StatusOK)
	carrier := sandbox{h, reading.call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusOK).get("data.0.id")}
	reading.call(t, http.MethodPost, carrier.path()+"/commands", `{"command":["touch","/mnt/volume/file"]}`).
		expect(t, http.StatusForbidden, "details.1.value", string(apiv1.ScopeVolumesWrite))
	check(t, h.api.DeleteVolume(bounded(t), "private"))
}

func TestVolumesFromTheCLI(t *testing.T) {
	h := buildHost(t).project(t, "typed")
	id := strings.TrimSpace(h.remote(t, "volume", "create", "notes", "--size", "16", "--runtime", "gvisor").stdout)
	run := func(mount, text string) result {
		return h.remote(t, "run", "--runtime", "gvisor", "--memory", "192", "--disk", "16", "--volume", mount, "--", "sh", "-c", text)
	}
	equal(t, "a writer's exit code", run("notes:/notes", "echo written > /notes/file").code, 0)
	equal(t, "what a reader has", run(id+":/elsewhere:ro", "cat /elsewhere/file; test -w /elsewhere/file || echo closed").stdout, "written\nclosed\n")
	contains(t, "a mistyped flag", run("notes:/notes:r0", "true").stderr, "is not NAME:PATH or NAME:PATH:ro")
	contains(t, "the list", h.remote(t, "volume", "ls").stdout, "16 MiB")
	contains(t, "the description", h.remote(t, "volume", "inspect", "--json", "notes").stdout, id)
	equal(t, "rm's exit code", h.remote(t, "volume", "rm", "notes").code, 0)
	images, _ := filepath.Glob(filepath.Join(h.data.Volumes(), id+"*"))
	equal(t, "the images that are left", len(images), 0)
}
