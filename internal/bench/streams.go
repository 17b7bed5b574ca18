package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	// blockBytes divides a megabyte, and is as large as a pipe is likely to be.
	blockBytes = 1_000_000
	// TransferFile is in the user's home, and so on the sandbox's disk.
	TransferFile = "hutch-bench.bin"
)

// Echo is the least of commands.
var Echo = []string{"echo", "hi"}

// Zeros is a command that prints that many bytes, which must be whole megabytes.
func Zeros(bytes int64) []string {
	return []string{"dd", "if=/dev/zero", "bs=" + strconv.Itoa(blockBytes), fmt.Sprintf("count=%d", bytes/blockBytes)}
}

// Meter is a writer that only counts, and notes when its first byte came.
type Meter struct {
	Bytes int64
	First time.Time
}

func (m *Meter) Write(p []byte) (int, error) {
	if m.Bytes == 0 {
		m.First = time.Now()
	}
	m.Bytes += int64(len(p))
	return len(p), nil
}

// Filler reads as that many bytes, none of which is zero, so that no file system can leave them out.
func Filler(bytes int64) io.Reader { return io.LimitReader(filler{}, bytes) }

type filler struct{}

func (filler) Read(p []byte) (int, error) {
	for n := copy(p, "hutch"); n < len(p); {
		n += copy(p[n:], p[:n])
	}
	return len(p), nil
}

// exec runs a command that must print something and succeed.
func (s *Session) exec(ctx context.Context, id string, argv []string) (out Meter, _ error) {
	exit, err := s.api.Exec(ctx, id, apiv1.CreateCommandRequest{Command: argv}, &out, nil)
	if err == nil && (exit.ExitCode != 0 || out.Bytes == 0) {
		err = fmt.Errorf("%s printed %d bytes, and exited with %d", argv[0], out.Bytes, exit.ExitCode)
	}
	return out, explain(argv[0], err)
}

func explain(program string, err error) error {
	if refusal, refused := errors.AsType[*apiv1.Error](err); refused && refusal.Detail("reason") == apiv1.ReasonProgramNotFound {
		return unfit("the template has no " + program)
	}
	return err
}

// FirstOutput takes from the request for a command to its first byte, and returns once it has ended.
func (s *Session) FirstOutput(ctx context.Context, id string, argv []string) (time.Duration, error) {
	began := time.Now()
	out, err := s.exec(ctx, id, argv)
	return out.First.Sub(began), err
}

// Output takes from the request for a command that prints that many bytes to its exit.
func (s *Session) Output(ctx context.Context, id string, bytes int64) (time.Duration, error) {
	began := time.Now()
	out, err := s.exec(ctx, id, Zeros(bytes))
	return time.Since(began), cmp.Or(err, arrived(out.Bytes, bytes))
}

// Upload writes a file of that size.
func (s *Session) Upload(ctx context.Context, id string, bytes int64) (time.Duration, error) {
	files, began := s.api.Files(id, apiv1.FileAccess{}), time.Now()
	err := files.Upload(ctx, TransferFile, 0, Filler(bytes))
	took := time.Since(began)
	if err != nil {
		return 0, err
	}
	info, err := files.Stat(ctx, TransferFile)
	return took, cmp.Or(err, arrived(info.SizeBytes, bytes))
}

// Download reads the file that Upload wrote.
func (s *Session) Download(ctx context.Context, id string, bytes int64) (time.Duration, error) {
	began := time.Now()
	file, err := s.api.Files(id, apiv1.FileAccess{}).Download(ctx, TransferFile)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	read, err := io.CopyBuffer(&Meter{}, file, make([]byte, blockBytes))
	return time.Since(began), cmp.Or(err, arrived(read, bytes))
}

func arrived(got, sent int64) error {
	if got != sent {
		return fmt.Errorf("%d bytes of %d arrived", got, sent)
	}
	return nil
}

// roundTrip is the time in which a byte comes back through a cat that is running already. That bounds the delay of output
// without trusting the guest's clock to agree with the client's.
func (s *Session) roundTrip(ctx context.Context, id string) (took time.Duration, _ error) {
	cat, err := s.api.CreateCommand(ctx, id, apiv1.CreateCommandRequest{Command: []string{"cat"}, Stdin: true})
	if err != nil {
		return 0, err
	}
	input, keyboard := io.Pipe()
	screen, output := io.Pipe()
	err = AtOnce(2, func(side int) error {
		if side == 0 {
			_, err := cat.Interact(ctx, client.Streams{Stdin: input, Stdout: output})
			return errors.Join(explain("cat", err), input.Close(), output.Close())
		}
		defer keyboard.Close()
		defer screen.Close()
		for range 2 { // the first waits for cat to start
			began := time.Now()
			if _, err := keyboard.Write([]byte{'\n'}); err != nil {
				return err
			} else if _, err := io.ReadFull(screen, make([]byte, 1)); err != nil {
				return fmt.Errorf("cat did not answer: %w", err)
			}
			took = time.Since(began)
		}
		return nil
	})
	return took, err
}
