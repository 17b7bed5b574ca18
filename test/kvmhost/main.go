// Command kvmhost runs the tests of the real Firecracker: on this host if its KVM works, and otherwise in an emulated
// host whose KVM does. That shows how Firecracker behaves, and nothing of how fast it is.
//
// `make test-firecracker` builds it, with the tests beside it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/runtime/firecracker"
	"github.com/hutch-sandbox/hutch/internal/runtime/qemu"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const envFirecracker = "HUTCH_FIRECRACKER"

// suites are the test programs beside this one, and what to run of each.
var suites = [][2]string{
	// For version 2 of cgroups, which the emulated host has and the real one may lack.
	{"jail.test", "."},
	{"gvisor.test", "^TestConformance$/^the_host_counts"},
	{"firecracker.test", "^TestConformance$"},
	{"e2e.test", "^(TestABackupOfALiveServerGoesOnElsewhere|TestASandboxComesBackFromTheBucket|TestAnOnlookerDisturbsNoCommand)$"},
	{"e2e.test", "^(TestLifecycle|TestAProjectFromImageToResults|TestEgress|TestConnectionsEndWithTheirPolicyOrGateway|TestSecretsStayOutside)$"},
	{"e2e.test", "^(TestForksAreLiveAndApart|TestSnapshotsOutlastTheirSandboxAndTheServer|TestACopyHasThePolicyButNotTheConnections|" +
		"TestAPooledSandboxIsLikeAnyOther)$"},
	{"e2e.test", "^(TestAVolumeHasOneWriterOrManyReadersAndOutlivesThem|TestVerifyPasses|TestACommandsLimitsEachHaveAVerdict|TestTheSmallestSandboxOutlivesItsLimits)$"},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	run := fromOutside
	if len(os.Args) > 1 && os.Args[1] == insideArgument {
		run = fromInside
	}
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvmhost:", err)
		os.Exit(1)
	}
}

func fromOutside(ctx context.Context) (err error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv(envFirecracker), firecracker.Name))
	if err != nil && os.Getenv(envFirecracker) == "" {
		fmt.Println("\n*** FIRECRACKER WAS NOT TESTED: there is none on PATH, and HUTCH_FIRECRACKER is not set. ***\n" +
			"*** `bin/hutch setup firecracker` installs one, and prints its path.                      ***")
		return nil
	} else if err != nil {
		return err
	}
	if program, err = filepath.Abs(program); err != nil {
		return err
	}
	data, err := testhost.NewData()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, testhost.RemoveData(data)) }()
	runtimes, err := catalog.New(catalog.Options{
		Data: data, Agent: testhost.Program("hutch-agent"), Firecracker: program, QEMUAccel: catalog.AccelKVM,
	})
	if err != nil {
		return err
	}
	// Either runtime shows that KVM works. A Firecracker that fails where QEMU does not is then a failure.
	if _, err := runtimes.ChooseAtLeast(ctx, catalog.Auto, string(runtime.IsolationVM)); err == nil {
		fmt.Println("KVM works here, so Firecracker runs directly.")
		return runSuites(ctx, program)
	}
	fmt.Println("KVM does not work here, so Firecracker runs in a host that", qemu.Name, "emulates.")
	return inEmulatedHost(ctx, data, program)
}

func besideSelf(name string) string {
	self, _ := os.Executable() // without /proc, the name is not found
	return filepath.Join(filepath.Dir(self), name)
}

func runSuites(ctx context.Context, program string) (failures error) {
	for _, suite := range suites {
		test := exec.CommandContext(ctx, besideSelf(suite[0]), "-test.v", "-test.timeout=30m", "-test.run="+suite[1])
		test.Env = append(os.Environ(), envFirecracker+"="+program, testhost.EnvRuntime+"="+firecracker.Name)
		test.Stdout, test.Stderr = os.Stdout, os.Stderr
		if err := test.Run(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", suite[0], err))
		}
	}
	return failures
}
