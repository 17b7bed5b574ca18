package qemu_test

import (
	"testing"

	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
	"github.com/hutch-sandbox/hutch/internal/runtime/runtimetest"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestConformance(t *testing.T) {
	for _, accel := range []string{catalog.AccelEmulated, catalog.AccelKVM} {
		t.Run(accel, func(t *testing.T) {
			data := testhost.Data(t)
			runtimes, err := catalog.New(catalog.Options{Data: data, Agent: testhost.Program("hutch-agent"), QEMUAccel: accel})
			if err != nil {
				t.Fatal(err)
			}
			rt, err := runtimes.Choose(t.Context(), qemu.Name)
			if err != nil && accel == catalog.AccelKVM {
				t.Skipf("NOT TESTED: QEMU on KVM, because %v", err)
			} else if err != nil {
				t.Fatal(err)
			}
			runtimetest.Run(t, data, rt)
		})
	}
}
