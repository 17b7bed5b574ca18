package e2e

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestClusterTakesOverFromOneMachine(t *testing.T) {
	if os.Getenv(envPostgreSQL)+os.Getenv(envBlobs)+os.Getenv(envCluster) != "" {
		t.Skip("it starts from SQLite and a data folder")
	}
	c, data := newCluster(t), withBaseAlone(t, testhost.Data(t))
	h := ownHost(t, data, "--runtime", "gvisor", "--pool-mib", "0")
	h.importSmall(t)
	create := func(request apiv1.CreateSandboxRequest) sandbox {
		created, err := h.api.Create(bounded(t), request)
		check(t, err)
		return sandbox{h, created.ID}
	}
	live, suspended, volume, content := create(small()), create(small()), h.volume(t, "", "kept"), markedNoise(1)
	mounting := small()
	mounting.Volumes = []apiv1.VolumeMount{{Name: volume.Name, Path: "/data"}}
	writer := create(mounting)
	check(t, writer.home().Upload(bounded(t), "/data/noise", 0o644, bytes.NewReader(content)))
	check(t, h.api.Delete(bounded(t), writer.id))
	suspended.sh(t, "echo of the snapshot >/dev/shm/note")
	snapshot, err := h.api.CreateSnapshot(bounded(t), suspended.id, apiv1.CreateSnapshotRequest{})
	check(t, err)
	suspended.sh(t, "echo of the suspension >/dev/shm/note")
	check(t, h.api.Suspend(bounded(t), suspended.id))
	h.cli(t, "exec", "-d", live.id, "--", "sh", "-c", counting)
	eventually(t, "the count", func() bool { return live.sh(t, "cat /log || :") != "" })
	token := h.minted(t, apiv1.CreateTokenRequest{}).token
	check(t, h.stop())
	cell := cellOf(t, live.folder())

	h.cli(t, append([]string{"migrate"}, c.storeArgs()...)...)
	key, err := os.ReadFile(data.SecretsKey())
	check(t, err)
	c.write(t, "secrets.key", string(key))
	replica := c.addReplica(testhost.EmptyData(t))
	replica.launch(t)
	replica.awaitReady(t)
	join := []string{"--join", replica.clusterAddress(), "--join-token-file", c.write(t, "join-token", replica.succeeds(t, "node", "token"))}
	old, fresh := c.newNode(t, "old", data, join...), c.newNode(t, "fresh", nodeData(t), join...)
	c.nodes = []*member{old, fresh}
	old.launch(t)
	fresh.launch(t)
	c.awaitWhole(t)

	app := replica.as(token)
	live.host, suspended.host = app, app
	equal(t, "the state and the node of the one that ran", fmt.Sprint(live.describe(t).State, " ", live.describe(t).Node), "running old")
	equal(t, "whether it has the same jail", cellOf(t, old.folderOf(live)).User, cell.User)
	replica.succeeds(t, "node", "drain", old.name)
	check(t, old.stop())
	live.expectCounting(t, "/log")
	equal(t, "its node after a drain", live.describe(t).Node, fresh.name)

	check(t, app.api.Wake(bounded(t), suspended.id, apiv1.WakeRequest{}))
	equal(t, "a suspended one's memory", suspended.sh(t, "cat /dev/shm/note"), "of the suspension")
	copied, reader := app.make(t, apiv1.CreateSandboxRequest{Snapshot: snapshot.ID}), app.make(t, mounting)
	equal(t, "a snapshot's memory", copied.sh(t, "cat /dev/shm/note"), "of the snapshot")
	reader.expectContent(t, "/data/noise", content)

	replica.succeeds(t, "rm", live.id, suspended.id, copied.id, reader.id)
	check(t, app.api.DeleteSnapshot(bounded(t), snapshot.ID))
	check(t, app.api.DeleteVolume(bounded(t), volume.ID))
	old.launch(t)
	c.expectEmpty(t)
}
