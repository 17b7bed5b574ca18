package catalog

import (
	"fmt"
	"testing"
)

func TestCandidates(t *testing.T) {
	const fc, kvm, gv, emulated = "firecracker (vm);", "qemu (vm);", "gvisor (application-kernel);", "qemu (emulated-vm);"
	for _, c := range []struct {
		options    Options
		name, want string
	}{
		{Options{}, Auto, fc + kvm + gv + emulated},
		{Options{}, "firecracker", fc},
		{Options{}, "gvisor", gv},
		{Options{Aliases: map[string]string{"gv": "qemu"}}, "gvisor", kvm + emulated},
		{Options{}, "cloud-hypervisor", ""},
		{Options{QEMUAccel: AccelKVM}, Auto, fc + kvm + gv},
		{Options{QEMUAccel: AccelEmulated}, "qemu", emulated},
		{Options{Aliases: map[string]string{"fc": "qemu"}}, "firecracker", kvm + emulated},
		{Options{Aliases: map[string]string{"ch": "auto"}}, "cloud-hypervisor", fc + kvm + gv + emulated},
	} {
		runtimes, err := New(c.options)
		if err != nil {
			t.Fatal(err)
		}
		var got []byte
		for _, r := range runtimes.candidates(c.name) {
			got = fmt.Append(got, r.Kind(), ";")
		}
		if string(got) != c.want {
			t.Errorf("%s with %+v: %s", c.name, c.options, got)
		}
	}
}
