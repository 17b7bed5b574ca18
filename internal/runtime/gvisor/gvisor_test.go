package gvisor_test

import (
	"testing"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor"
	"github.com/hutch-sandbox/hutch/internal/runtime/runtimetest"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestConformance(t *testing.T) {
	data := testhost.Data(t)
	runtimetest.Run(t, data, gvisor.New(data, testhost.Program("hutch-agent"), jail.DefaultUsers))
}
