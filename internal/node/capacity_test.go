package node

import "testing"

func TestBusyTicksLeaveOutWaitingAndCountGuestsOnce(t *testing.T) {
	for stat, want := range map[string]CPUTicks{
		"cpu  1 2 4 1000 2000 8 16 32 64 128\ncpu0 1 1 1 1\n": {Busy: 63, All: 3063},
		"": {},
	} {
		if got := parseCPUTicks(stat); got != want {
			t.Errorf("%q gave %+v, want %+v", stat, got, want)
		}
	}
}
