package fleet

import (
	"fmt"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

func TestASearchAmongManyNodesMissesNoneThatMatters(t *testing.T) {
	const count = 10 * enoughCandidates
	f := &Fleet{members: map[string]*member{}}
	for i := range count {
		m := f.member(fmt.Sprint(i))
		m.link, m.Runtimes, m.report = &link{}, []runtime.Kind{{}}, uplink.Report{Ready: true}
		m.report.Host.Memory = apiv1.HostMemory{BudgetBytes: 1 << 40, AvailableBytes: 1 << 39, PromiseLimitBytes: 1 << 40}
		m.report.Host.Disk.FreeBytes = minDiskBytes
	}
	want := func(why string, n need, id string) {
		t.Helper()
		for range 20 {
			if m, _, err := f.best(n); err != nil || m.ID != id {
				t.Fatalf("%s: got %v, %v", why, m, err)
			}
		}
	}
	want("it has the files", need{hasFiles: "7"}, "7")

	chosen := map[*member]bool{}
	for range count {
		m, _, _ := f.best(need{})
		chosen[m] = true
	}
	if len(chosen) < count/3 {
		t.Errorf("%d searches among equals chose only %d of them", count, len(chosen))
	}

	for id, m := range f.members {
		if id != "8" {
			m.report.Host.Memory.AvailableBytes = 0
		}
	}
	want("it alone has room", need{hasFiles: "7"}, "8")
}
