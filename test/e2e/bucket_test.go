package e2e

import (
	"os"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// A cluster's tests need several gVisor nodes. This one needs a single process, so it also runs on VMs, and on Firecracker.
func TestASandboxComesBackFromTheBucket(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		data := testhost.Data(t)
		bucket := string(data) + "/bucket"
		check(t, os.MkdirAll(bucket, 0o700))
		flags := []string{"--runtime", runtimeName, "--pool-mib", "0", "--blobs", "file://" + bucket}
		s := bulkHost(t, data, flags...).counter(t, runtimeName)
		check(t, s.api.Suspend(bounded(t), s.id))

		check(t, s.stop())
		check(t, os.RemoveAll(s.folder()))
		s.host = bulkHost(t, data, flags...)
		equal(t, "its state", s.describe(t).State, apiv1.StateSuspended)
		s.expectCounting(t, "/log")

		check(t, s.api.Stop(bounded(t), s.id))
		check(t, os.RemoveAll(s.folder()))
		s.cli(t, "start", s.id)
		equal(t, "the first line that it had written", s.sh(t, "head -n 1 /log"), "1")

		// As with a new folder for the same records.
		check(t, s.stop())
		check(t, os.Remove(data.NodeIdentity()))
		s.host = s.again(t, flags...)
		equal(t, "whether it was lost with the earlier folder", lostWithNode(s.awaitState(t, apiv1.StateFailed)), true)
		check(t, s.api.Delete(bounded(t), s.id))
	})
}
