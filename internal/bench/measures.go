package bench

import (
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	unitTime   = "ms"
	unitRate   = "MB/s"
	unitMemory = "MB"

	// idleTime is how long a sandbox is left alone before it counts as idle.
	idleTime = time.Second
)

var python = []string{"python3", "-c", "print('hi')"}

type step func(context.Context, *lane) error

// measure has its steps: begin once, and then before and take in each round. take sets the lane's value.
type measure struct {
	name, unit          string
	creates             bool
	begin, before, take step
}

var measures = []measure{
	{name: "create", unit: unitTime, creates: true, take: create},
	{name: "first-echo", unit: unitTime, creates: true, take: firstOutputOf(Echo)},
	{name: "first-python", unit: unitTime, creates: true, take: firstOutputOf(python)},
	{name: "command", unit: unitTime, begin: start, take: command},
	{name: "output-rate", unit: unitRate, begin: start, take: rateOf((*Session).Output)},
	{name: "output-delay", unit: unitTime, begin: start, take: outputDelay},
	{name: "upload", unit: unitRate, begin: start, take: rateOf((*Session).Upload)},
	{name: "download", unit: unitRate, begin: startWithFile, take: rateOf((*Session).Download)},
	{name: "suspend", unit: unitTime, before: startForRound, take: timed(suspend)},
	{name: "wake", unit: unitTime, begin: start, before: suspend, take: timed(wake)},
	{name: "fork", unit: unitTime, begin: start, take: timed(fork)},
	{name: "delete", unit: unitTime, before: start, take: timed(remove)},
	{name: "idle-memory", unit: unitMemory, before: startForRound, take: idleMemory},
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func timed(action step) step {
	return func(ctx context.Context, l *lane) error {
		began := time.Now()
		err := action(ctx, l)
		l.value = milliseconds(time.Since(began))
		return err
	}
}

func rateOf(move func(s *Session, ctx context.Context, id string, bytes int64) (time.Duration, error)) step {
	return func(ctx context.Context, l *lane) error {
		took, err := move(l.Session, ctx, l.sandbox.ID, l.transferBytes)
		l.value = float64(l.transferBytes) / 1e6 / took.Seconds()
		return err
	}
}

// start gives the lane a sandbox that has run a command.
func start(ctx context.Context, l *lane) (err error) {
	l.sandbox, err = l.Start(ctx, Shape{}, Echo)
	return err
}

func startForRound(ctx context.Context, l *lane) error {
	err := start(ctx, l)
	l.spent = []string{l.sandbox.ID}
	return err
}

func startWithFile(ctx context.Context, l *lane) error {
	if err := start(ctx, l); err != nil {
		return err
	}
	_, err := l.Upload(ctx, l.sandbox.ID, l.transferBytes)
	return err
}

func deleteSpent(ctx context.Context, l *lane) error {
	spent := l.spent
	l.spent = nil
	return l.Delete(ctx, spent...)
}

func create(ctx context.Context, l *lane) (err error) {
	l.sandbox, err = l.Create(ctx, Shape{FromPool: l.wantsHit})
	l.value, l.spent = milliseconds(l.sandbox.Took), []string{l.sandbox.ID}
	return err
}

func firstOutputOf(argv []string) step {
	return func(ctx context.Context, l *lane) (err error) {
		l.sandbox, err = l.Start(ctx, Shape{FromPool: l.wantsHit}, argv)
		l.value, l.spent = milliseconds(l.sandbox.Took), []string{l.sandbox.ID}
		return err
	}
}

func command(ctx context.Context, l *lane) error {
	took, err := l.FirstOutput(ctx, l.sandbox.ID, Echo)
	l.value = milliseconds(took)
	return err
}

func outputDelay(ctx context.Context, l *lane) error {
	took, err := l.roundTrip(ctx, l.sandbox.ID)
	l.value = milliseconds(took)
	return err
}

func suspend(ctx context.Context, l *lane) error { return l.api.Suspend(ctx, l.sandbox.ID) }

func wake(ctx context.Context, l *lane) error {
	return l.api.Wake(ctx, l.sandbox.ID, apiv1.WakeRequest{})
}

func fork(ctx context.Context, l *lane) (err error) {
	l.spent, err = l.Fork(ctx, l.sandbox.ID, 1)
	return err
}

func remove(ctx context.Context, l *lane) error { return l.api.Delete(ctx, l.sandbox.ID) }

func idleMemory(ctx context.Context, l *lane) error {
	if err := sleep(ctx, idleTime); err != nil {
		return err
	}
	stats, err := l.api.Stats(ctx, l.sandbox.ID)
	if l.value = float64(stats.HostMemoryBytes) / 1e6; err == nil && l.value == 0 {
		return unfit("the server does not say what a sandbox takes of the host's memory")
	}
	return err
}
