package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const progressInterval = 200 * time.Millisecond

// progress is a reader that shows how far it has come, on one line of a terminal. Elsewhere it shows nothing.
type progress struct {
	data  io.Reader
	bytes atomic.Int64
	end   func()
}

// showProgress takes a total of 0 as unknown. The caller must call end.
func showProgress(data io.Reader, label string, totalBytes int64) *progress {
	p := &progress{data: data, end: func() {}}
	if !term.IsTerminal(unix.Stderr) || os.Getenv("TERM") == "dumb" {
		return p
	}
	ended := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		defer drawStatus("")
		for begun := time.Now(); ; {
			drawStatus(progressLine(p.bytes.Load(), totalBytes, time.Since(begun)) + "  " + label)
			select {
			case <-ended:
				return
			case <-time.After(progressInterval):
			}
		}
	})
	p.end = func() {
		close(ended)
		drawing.Wait()
	}
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.data.Read(buffer)
	p.bytes.Add(int64(n))
	return n, err
}

func progressLine(bytes, totalBytes int64, elapsed time.Duration) string {
	const mib = 1 << 20
	done := float64(bytes) / mib
	rate := fmt.Sprintf("%.1f MiB/s", done/max(elapsed, progressInterval).Seconds())
	if totalBytes <= 0 {
		return fmt.Sprintf("%.1f MiB, %s", done, rate)
	}
	total := float64(max(totalBytes, bytes)) / mib // a tree's is an estimate
	return fmt.Sprintf("%3d%%  %.1f of %.1f MiB, %s", int(100*done/total), done, total, rate)
}
