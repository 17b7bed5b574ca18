// Package testpg gives tests a real PostgreSQL server of their own.
package testpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// Password is every server's. It guards nothing, since only its owner can reach a server's socket.
	Password = "never-to-be-shown"

	nobody   = 65534
	patience = 3 * time.Minute
)

// The user is no superuser, and the database does not sort text by its bytes, as with most that are in use.
var firstStatements = []string{
	`CREATE ROLE hutch LOGIN PASSWORD '` + Password + `'`,
	`CREATE DATABASE hutch OWNER hutch TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US' STRATEGY file_copy`,
}

// Server listens on a Unix socket, and ends with the process that started it.
type Server struct {
	// Dir has the socket, and all else.
	Dir string

	programs string
	address  string
	process  *os.Process
	exited   chan struct{}
}

func findPrograms() string {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // the pattern is valid
	if onPath, err := exec.LookPath("postgres"); err == nil {
		found = append([]string{onPath}, found...)
	}
	if len(found) == 0 {
		return ""
	}
	return filepath.Dir(found[len(found)-1])
}

// Start returns one that the end of the test removes.
func Start(t testing.TB) *Server {
	t.Helper()
	return StartOn(t, "")
}

// StartOn is Start for one that also listens on an IP address, which must be in a network namespace of the test's own.
func StartOn(t testing.TB, address string) *Server {
	t.Helper()
	if testing.Short() || findPrograms() == "" {
		t.Skip("NOT TESTED: this needs PostgreSQL, which `make test` installs")
	}
	s, err := newOn(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Remove(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// New is Start for a server that several tests share.
func New() (*Server, error) { return newOn("") }

func newOn(address string) (_ *Server, err error) {
	s := &Server{programs: findPrograms(), address: address}
	// Not in TMPDIR, which may be closed to nobody, or too long for a socket.
	if s.Dir, err = os.MkdirTemp("/tmp", "hutch-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Remove())
		}
	}()
	if os.Geteuid() == 0 {
		if err := os.Chown(s.Dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	initdb := s.command("initdb", "--no-sync", "--username", "postgres", "--auth", "trust", "--encoding", "UTF8", "--no-locale")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, output)
	}
	// initdb has made the file, so it keeps its owner.
	rules := "local all postgres trust\nlocal all all scram-sha-256\nhost hutch hutch samenet scram-sha-256\n"
	if err := errors.Join(os.WriteFile(filepath.Join(s.Dir, "data/pg_hba.conf"), []byte(rules), 0o600), s.Resume()); err != nil {
		return nil, err
	}
	return s, Execute(s.AdminURL(), firstStatements...)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(s.programs, program), args...)
	command.Dir, command.Env = s.Dir, []string{"PGDATA=" + filepath.Join(s.Dir, "data")}
	command.SysProcAttr = &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return command
}

// Resume starts a server that has crashed, and returns once it answers.
func (s *Server) Resume() error {
	log, err := os.Create(filepath.Join(s.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	// Without fsync, a commit still outlives a crash of the processes.
	server := s.command("postgres", "-k", s.Dir, "--listen_addresses="+s.address, "--fsync=off", "--dynamic_shared_memory_type=mmap", "--max_connections=300")
	server.Stderr, server.SysProcAttr.Pdeathsig = log, syscall.SIGQUIT
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // Pdeathsig follows the thread
		err := server.Start()
		if started <- err; err == nil {
			_ = server.Wait() // Crash is its only end
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = server.Process, exited
	for deadline := time.After(patience); Execute(s.AdminURL()) != nil; {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("PostgreSQL did not start:\n%s", text)
	}
	return nil
}

// Crash ends all its processes at once, so that it has to recover.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Signal(syscall.SIGQUIT) // it may have ended
		<-s.exited
	}
}

// Remove ends it, and leaves no file.
func (s *Server) Remove() error {
	s.Crash()
	return os.RemoveAll(s.Dir)
}

// AdminURL is the superuser's.
func (s *Server) AdminURL() string {
	return "postgres://postgres@/postgres?port=5432&host=" + s.Dir
}

// URL is that of the database hutch. Its timeout allows for a loaded machine.
func (s *Server) URL() string {
	return "postgres://hutch:" + Password + "@/hutch?port=5432&host=" + s.Dir + "&connect_timeout=60"
}

// NetworkURL is URL by way of the address that StartOn was given.
func (s *Server) NetworkURL() string {
	return "postgres://hutch:" + Password + "@" + s.address + ":5432/hutch?sslmode=disable&connect_timeout=60"
}

// NewSchema returns a URL that is as good as a new database's.
func NewSchema(url string) (string, error) {
	name := "test_" + strings.ToLower(rand.Text())
	return url + "&search_path=" + name, Execute(url, `CREATE SCHEMA `+name)
}

// Execute runs statements in a session of their own.
func Execute(url string, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	session, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	for i := 0; i < len(statements) && err == nil; i++ {
		_, err = session.Exec(ctx, statements[i])
	}
	return errors.Join(err, session.Close(ctx))
}
