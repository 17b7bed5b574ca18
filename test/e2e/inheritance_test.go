package e2e

import (
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// The agent prepares for each command while it is idle, and guesses that it will be like the last.
func TestACommandInheritsNothingFromTheLast(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		s := sharedHost(t).on(t, runtimeName)
		// gVisor has no timer slack.
		const probe = `ls /proc/$$/fd; stat -Lc %U /dev/stdout; cat /proc/$$/timerslack_ns 2>/dev/null || echo 50000; sudo echo may`
		for _, user := range []string{"user", "root", "root", "user"} {
			s.exec(t, apiv1.CreateCommandRequest{Command: []string{"true"}, NoNewPrivileges: true})
			for range 2 {
				stdout, _, _ := s.exec(t, apiv1.CreateCommandRequest{Command: []string{"sh", "-c", probe}, User: user})
				equal(t, "what "+user+" finds", stdout, "0\n1\n2\n"+user+"\n50000\nmay\n")
			}
		}
	})
}
