package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/server"
)

const (
	startPoll       = 2 * time.Millisecond
	startTimeout    = time.Minute
	maxLogBytes     = 8 << 20
	maxExcerptBytes = 2000
)

// ensureServer returns once a server answers in the data folder.
func (g *globals) ensureServer(ctx context.Context, data datadir.Dir) error {
	if server.Answers(ctx, data) {
		return nil
	}
	if err := doctor.Verdict(doctor.Host(data, doctor.ServeBytes)); err != nil {
		return err
	}
	if _, err := os.Stat(string(data)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no data folder %s: run `hutch setup`, or give --data or --url", data)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the server did not start: see %s", data.ServerLog()))
	defer cancel()
	exited, err := g.startServer(data)
	for err == nil && !server.Answers(ctx, data) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(startPoll):
		case err = <-exited:
			// With no error it found another server, which may have exited since.
			if err == nil && !server.Answers(ctx, data) {
				exited, err = g.startServer(data)
			}
		}
	}
	return err
}

func (g *globals) startServer(data datadir.Dir) (exited <-chan error, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	configuration := cmp.Or(g.file.Path, os.DevNull)
	// The server would find it empty, and run without the operator's bounds.
	if info, err := os.Stat(configuration); err == nil && configuration != os.DevNull && (!info.Mode().IsRegular() || configuration == "/dev/stdin") {
		return nil, fmt.Errorf("no server runs, and a new one could not read %s again: give --config a file, or start `hutch serve`", configuration)
	}
	log, logStart, err := openLog(data.ServerLog())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	process := exec.Command(self, "serve", "--on-demand", "--data", string(data), "--firecracker", absoluteIfPath(g.firecracker), "--config", configuration)
	process.Env, process.Dir, process.Stdout, process.Stderr = serverEnvironment(), "/", log, log
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := process.Start(); err != nil {
		return nil, err
	}
	outcome := make(chan error, 1)
	go func() {
		err := process.Wait()
		if err != nil {
			text, _ := os.ReadFile(data.ServerLog())
			text = text[max(min(int(logStart), len(text)), len(text)-maxExcerptBytes):]
			err = fmt.Errorf("the server did not start (%w):\n%s", err, strings.TrimSpace(string(text)))
		}
		outcome <- err
	}()
	return outcome, nil
}

// serverEnvironment is this program's, for a server in another working folder.
func serverEnvironment() (env []string) {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch name {
		case "HUTCH_RUNTIME", "HUTCH_REQUIRE_ISOLATION":
			continue // to a client, these are its own request's, and must not become the default of everyone's
		case "HUTCH_QEMU":
			value = absoluteIfPath(value)
		case "HUTCH_SECRETS_KEY", "HUTCH_ADMIN_TOKEN_FILE", "HUTCH_BLOBS_CREDENTIALS", "HUTCH_BLOBS_KEY", "PGPASSFILE":
			if value != "" && !filepath.IsAbs(value) {
				value = absoluteIfPath("./" + value)
			}
		}
		env = append(env, name+"="+value)
	}
	return env
}

// absoluteIfPath leaves a bare name for PATH to find.
func absoluteIfPath(program string) string {
	if absolute, err := filepath.Abs(program); err == nil && strings.Contains(program, "/") {
		return absolute
	}
	return program
}

// openLog keeps one older log beside the one in use.
func openLog(path string) (log *os.File, size int64, err error) {
	if info, err := os.Stat(path); err == nil {
		if size = info.Size(); size > maxLogBytes && os.Rename(path, path+".old") == nil {
			size = 0
		}
	}
	log, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return log, size, err
}
