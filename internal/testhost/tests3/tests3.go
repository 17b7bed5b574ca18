// Package tests3 gives tests a real S3 server of their own: SeaweedFS, on loopback, behind a relay that can fail.
package tests3

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/vishvananda/netlink"
)

// Every server has this bucket and these keys.
const (
	Bucket    = "hutch"
	AccessKey = "access-never-to-be-shown"
	SecretKey = "secret-never-to-be-shown" //nolint:gosec // it guards nothing
)

const (
	envIsolated = "HUTCH_TEST_S3_ISOLATED"
	loopback    = "127.0.0.1"
	patience    = 3 * time.Minute
)

// Server lasts as long as its test.
type Server struct {
	// Credentials is a file that has the keys.
	Credentials string
	// Client goes around the relay.
	Client *minio.Core

	relay     string
	allowance atomic.Int64
}

// Main runs a package's tests in a network namespace of their own, where the host allows one.
func Main(m *testing.M) int {
	if os.Getenv(envIsolated) != "" {
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
			log.Fatal(err)
		}
		return m.Run()
	}
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), envIsolated+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // the signal comes when this thread ends
	if strings.Contains(strings.Join(os.Args, " "), "-test.fuzz") || again.Start() != nil {
		return m.Run()
	}
	_ = again.Wait()
	return again.ProcessState.ExitCode()
}

// Start skips the test if SeaweedFS is not installed.
func Start(t *testing.T) *Server {
	t.Helper()
	return StartOn(t, loopback)
}

// StartOn is Start with the relay on an IP address, which must be in a network namespace of the test's own.
func StartOn(t *testing.T, address string) *Server {
	t.Helper()
	program, err := exec.LookPath("weed")
	if testing.Short() || err != nil {
		t.Skip("NOT TESTED: this needs SeaweedFS, which `scripts/need.sh seaweedfs` installs where there is a micromamba")
	}
	dir := t.TempDir()
	s := &Server{Credentials: filepath.Join(dir, "credentials")}
	s.Mend()
	s.startRelay(t, listen(t, address), s.launch(t, program, dir))
	return s
}

func (s *Server) launch(t *testing.T, program, dir string) (address string) {
	identities := fmt.Sprintf(`{"identities": [{"name": "hutch", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, AccessKey, SecretKey)
	output, err := os.Create(filepath.Join(dir, "log"))
	must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600),
		os.WriteFile(s.Credentials, []byte("AWS_ACCESS_KEY_ID="+AccessKey+"\nAWS_SECRET_ACCESS_KEY="+SecretKey+"\n"), 0o600)))
	defer output.Close()
	weed := exec.Command(program, "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	var reserved []net.Listener
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		listener := listen(t, loopback)
		reserved, address = append(reserved, listener), listener.Addr().String()
		weed.Args = append(weed.Args, fmt.Sprintf("-%s=%d", flag, listener.Addr().(*net.TCPAddr).Port))
	}
	for _, listener := range reserved {
		must(t, listener.Close())
	}
	weed.Dir, weed.Env, weed.Stdout, weed.Stderr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, output, output
	weed.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		runtime.LockOSThread() // as in Main
		started <- weed.Start()
		_ = weed.Wait()
	}()
	must(t, <-started)
	t.Cleanup(func() {
		_ = weed.Process.Kill()
		<-ended
	})
	s.Client, err = minio.NewCore(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	must(t, err)
	for deadline := time.After(patience); ; {
		_ = s.Client.MakeBucket(t.Context(), Bucket, minio.MakeBucketOptions{}) // it may be there from the last try
		if _, err = s.Client.PutObject(t.Context(), Bucket, "other/object", strings.NewReader("x"), 1, "", "", minio.PutObjectOptions{}); err == nil {
			return address
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-ended:
		case <-deadline:
		}
		text, _ := os.ReadFile(output.Name())
		t.Fatalf("SeaweedFS does not serve: %v\n%s", err, text[max(0, len(text)-2000):])
	}
}

// URL is that of a prefix in the bucket.
func (s *Server) URL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=http://%s", Bucket, prefix, s.relay)
}

// FailAfter lets that many more bytes pass, either way, and then breaks every connection.
func (s *Server) FailAfter(bytes int64) { s.allowance.Store(bytes) }

// Mend undoes FailAfter.
func (s *Server) Mend() { s.FailAfter(math.MaxInt64) }

func (s *Server) startRelay(t *testing.T, listener net.Listener, address string) {
	t.Cleanup(func() { _ = listener.Close() })
	s.relay = listener.Addr().String()
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go s.pump(client, server)
			go s.pump(server, client)
		}
	}()
}

func (s *Server) pump(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		length, err := from.Read(buffer)
		if err != nil || s.allowance.Add(-int64(length)) < 0 {
			return
		}
		_, _ = to.Write(buffer[:length]) // the other direction finds that out
	}
}

func listen(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	must(t, err)
	return listener
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
