package catalog

import (
	"fmt"
	"testing"
)

func TestCandidates(t *testing.T) {
	const fc, kvm, emulated = "firecracker (vm);", "qemu (vm);", "qemu (emulated-vm);"
	for _, c := range []struct {
		options    Options
		name, want string
	}{
		{Options{}, Auto, fc + kvm + emulated},
		{Options{}, "firecracker", fc},
		{Options{}, "cloud-hypervisor", ""},
		{Options{QEMUAccel: AccelKVM}, Auto, fc + kvm},
		{Options{QEMUAccel: AccelEmulated}, "qemu", emulated},
		{Options{Aliases: map[string]string{"fc": "qemu"}}, "firecracker", kvm + emulated},
		{Options{Aliases: map[string]string{"ch": "auto"}}, "cloud-hypervisor", fc + kvm + emulated},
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
