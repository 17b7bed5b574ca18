package e2e

import (
	"os"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// A cluster's tests need several gVisor nodes. This one needs a single process, so it also runs on VMs, and on Firecracker.
func TestASandboxComesBackFromTheBucket(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		data := testhost.Data(t)
		bucket := string(data) + "/bucket"
		check(t, os.MkdirAll(bucket, 0o700))
		h := ownHost(t, data, "--runtime", runtimeName, "--pool-mib", "0", "--blobs", "file://"+bucket)
		s := h.counter(t, runtimeName)
		node := s.describe(t).Node
		check(t, s.api.Suspend(bounded(t), s.id))

		h.cli(t, "node", "drain", node)
		eventually(t, "the node to have none of its files", func() bool { return !fsutil.Exists(s.folder()) })
		equal(t, "its state", s.describe(t).State, apiv1.StateSuspended)
		h.cli(t, "node", "undrain", node)
		s.expectCounting(t, "/log")
	})
}
