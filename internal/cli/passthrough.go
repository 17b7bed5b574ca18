package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// addTerminal gives a command a terminal like this program's, if that has one.
func addTerminal(request *apiv1.CreateCommandRequest) {
	request.Stdin, request.PTY = true, new(terminalSize())
}

func terminalSize() apiv1.TerminalSize {
	for _, fd := range []int{unix.Stdout, unix.Stdin} {
		if cols, rows, err := term.GetSize(fd); err == nil && cols > 0 && rows > 0 {
			return apiv1.TerminalSize{Cols: cols, Rows: rows}
		}
	}
	return apiv1.TerminalSize{Cols: 80, Rows: 24}
}

// followSize sends the terminal's size, and then each new one.
func followSize(ctx context.Context) <-chan apiv1.TerminalSize {
	sizes, changes := make(chan apiv1.TerminalSize), make(chan os.Signal, 1)
	changes <- syscall.SIGWINCH
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ctx.Err() == nil {
			select {
			case <-changes:
				select {
				case sizes <- terminalSize():
				case <-ctx.Done():
				}
			case <-ctx.Done():
			}
		}
	}()
	return sizes
}

// passThrough makes a command's bytes and exit code this program's. It heeds ctx even while stdout is blocked.
func passThrough(ctx context.Context, command *client.Command, request apiv1.CreateCommandRequest) error {
	var egress apiv1.EgressReport
	// Last, when a terminal is no longer raw.
	defer func() {
		for _, line := range describeEgress(egress) {
			say("%s", line)
		}
	}()
	streams := client.Streams{Stdout: &bulkFile{file: exactStdout()}, Stderr: exactStderr()}
	if request.Stdin {
		streams.Stdin = &bulkFile{file: os.Stdin}
	}
	if request.PTY != nil {
		streams.Sizes = followSize(ctx)
		if cooked, err := term.MakeRaw(unix.Stdin); err == nil {
			defer term.Restore(unix.Stdin, cooked) //nolint:errcheck // the terminal has gone
		}
	}
	var exit apiv1.Exit
	done := make(chan error, 1)
	go func() {
		var err error
		if request.Stdin {
			exit, err = command.Interact(ctx, streams)
		} else {
			exit, err = command.Copy(ctx, streams.Stdout, streams.Stderr)
		}
		done <- outcome(ctx, exit, err)
	}()
	select {
	case err := <-done:
		egress = exit.EgressReport
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// bulkBytes at a time show that a pipe of the usual size is filling up.
const bulkBytes = 32 << 10

// bulkFile widens its pipe once much data flows.
type bulkFile struct {
	file    *os.File
	widened bool
}

func (f *bulkFile) Read(p []byte) (int, error)  { return f.moved(f.file.Read(p)) }
func (f *bulkFile) Write(p []byte) (int, error) { return f.moved(f.file.Write(p)) }

func (f *bulkFile) moved(n int, err error) (int, error) {
	if n >= bulkBytes && !f.widened {
		f.widened = true
		fsutil.WidenPipe(f.file)
	}
	return n, err
}

func outcome(ctx context.Context, exit apiv1.Exit, err error) error {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case refused && refusal.Detail("reason") == apiv1.ReasonProgramNotFound:
		return exitError{err, exitNotFound}
	case refused && refusal.Detail("reason") == apiv1.ReasonProgramNotExecutable:
		return exitError{err, exitNotExecutable}
	case errors.Is(err, syscall.EPIPE) && errors.As(err, new(*os.PathError)):
		return killedBy(syscall.SIGPIPE)
	case err != nil:
		return err
	case exit.OutputTruncated:
		return fmt.Errorf("the command ended with the exit code %d, but some of its output was lost", exit.ExitCode)
	case exit.ExitReason != "":
		return exitError{errors.New(cmp.Or(limitsMet[exit.ExitReason], string(exit.ExitReason))), exit.ExitCode}
	default:
		return exitError{code: exit.ExitCode}
	}
}
