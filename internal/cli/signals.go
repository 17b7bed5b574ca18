package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// interruption is the first signal that asks the program to end.
type interruption struct {
	signals, brokenPipes chan os.Signal
	cancel               context.CancelCauseFunc
}

// listenForSignals returns a context that such a signal ends, with the exitError that a shell expects. A second one ends
// the program at once. A write to a closed pipe fails, rather than end the program before it has cleaned up.
func listenForSignals(ctx context.Context) (context.Context, *interruption) {
	i := &interruption{signals: make(chan os.Signal, 1), brokenPipes: make(chan os.Signal, 1)}
	ctx, i.cancel = context.WithCancelCause(ctx)
	signal.Notify(i.signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(i.signals, syscall.SIGHUP)
	}
	signal.Notify(i.brokenPipes, syscall.SIGPIPE)
	go func() {
		select {
		case received := <-i.signals:
			signal.Stop(i.signals)
			i.cancel(killedBy(received.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return ctx, i
}

func (i *interruption) stop() {
	signal.Stop(i.signals)
	signal.Stop(i.brokenPipes)
	i.cancel(nil)
}

func killedBy(number syscall.Signal) error { return exitError{code: exitSignaled + int(number)} }
