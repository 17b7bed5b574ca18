package testpg

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// envURL is set for the second run of a package's tests.
const envURL = "HUTCH_TEST_POSTGRESQL_URL"

// Active reports whether this is the run in which Location gives URLs.
func Active() bool { return os.Getenv(envURL) != "" }

// Location is where a test may open a new store: a SQLite file, or within RunSuite a schema in PostgreSQL.
func Location(t testing.TB) string {
	t.Helper()
	if !Active() {
		return filepath.Join(t.TempDir(), "an odd ?#%41 name")
	}
	url, err := NewSchema(os.Getenv(envURL))
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// RunSuite runs the package's tests that match a pattern again, in a process of their own. It leaves out those with PostgreSQL in
// their names, of which its caller must be one.
func (s *Server) RunSuite(t *testing.T, pattern string) {
	t.Helper()
	suite := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout", "10m", "-test.run", pattern, "-test.skip", "PostgreSQL")
	suite.Env = append(os.Environ(), envURL+"="+s.URL(), "GORACE=atexit_sleep_ms=0")
	output, err := suite.CombinedOutput()
	// Indented, so that go test does not take the lines for this process's.
	if t.Logf("\n%s", regexp.MustCompile(`(?m)^`).ReplaceAll(output, []byte("| "))); err != nil || !bytes.Contains(output, []byte("--- PASS")) {
		t.Fatalf("a test failed, or none ran: %v", err)
	}
}
