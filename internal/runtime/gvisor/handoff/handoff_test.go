package handoff

import (
	"strings"
	"testing"
)

func TestOnlyAKernelIsGivenTheSize(t *testing.T) {
	// The ID is spelled out, since suspended sandboxes keep a hutch-runsc that reads this form.
	if got := ContainerID(3, 128); got != "sandbox-3-128" {
		t.Errorf("the ID is %s", got)
	}
	for args, want := range map[string]string{
		"runsc-sandbox boot sandbox-3-128": "runsc-sandbox boot --cpu-num=3 --total-memory=134217728 sandbox-3-128",
		"runsc-sandbox boot another":       "runsc-sandbox boot another",
		"gvisor pause sandbox-3-128":       "gvisor pause sandbox-3-128",
	} {
		if got := strings.Join(WithSize(strings.Fields(args)), " "); got != want {
			t.Errorf("%s became %s", args, got)
		}
	}
}
