package firecracker_test

import (
	"os"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime/firecracker"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/runtime/runtimetest"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestConformance(t *testing.T) {
	if os.Getenv(testhost.EnvRuntime) != firecracker.Name {
		t.Skip("NOT TESTED HERE: `make test-firecracker` runs this, on a KVM that works")
	}
	data := testhost.Data(t)
	driver := firecracker.Driver{Program: os.Getenv("HUTCH_FIRECRACKER")}
	runtimetest.Run(t, data, microvm.New(driver, data, testhost.Program("hutch-agent"), jail.DefaultUsers))
}
