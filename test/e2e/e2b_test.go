package e2e

import (
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestClientsOfE2B(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	t.Run("inside", func(t *testing.T) { h.pytest(t, "test_inside.py") })
	t.Run("lifecycle", func(t *testing.T) { h.pytest(t, "test_lifecycle.py") })
	t.Run("JavaScript", func(t *testing.T) { h.nodeTest(t, "e2b.test.mjs") })
}
