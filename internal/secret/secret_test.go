package secret

import (
	"crypto/ecdsa"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// The sample was made with another implementation of AES-GCM. Every later version has to open it.
const (
	sampleKey = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
	sample    = "v1:ZGVmZ2hpamtsbW5vPth6CgyMufSrEbee79sNBwlG4T90Wg=="
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func absent(t *testing.T) string { return filepath.Join(t.TempDir(), "key") }

func file(t *testing.T, content string) string {
	t.Helper()
	path := absent(t)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func expectPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the key's mode is %v", info.Mode())
	}
}

func expectUnchanged(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("the file was replaced: %v", err)
	}
}

func TestValuesSealedAtOnceOpenAfterARestart(t *testing.T) {
	path := absent(t)
	vault, values := NewVault(path), []string{"hunter2", "hunter2", "", "\x00\xff", strings.Repeat("é", 8192)}
	sealed := make([]string, len(values))
	var sealing errgroup.Group
	for i, value := range values {
		sealing.Go(func() (err error) {
			sealed[i], err = vault.Seal("name", value)
			return err
		})
	}
	check(t, sealing.Wait())
	for i, want := range values {
		if got, err := NewVault(path).Open("name", sealed[i]); err != nil || got != want {
			t.Errorf("got %.20q, %v; want %.20q", got, err, want)
		}
	}
	if sealed[0] == sealed[1] {
		t.Error("equal values can be told by their sealed forms")
	}
	expectPrivate(t, path)
}

func TestTheSignerKeepsItsKeyButNotAFailure(t *testing.T) {
	path := file(t, "damaged")
	vault := NewVault(path)
	if _, err := vault.Signer(); !errors.Is(err, errs.Precondition) {
		t.Errorf("a damaged key gave %v", err)
	}
	check(t, os.WriteFile(path, []byte(sampleKey), 0o600))
	first, err := vault.Signer()
	check(t, errors.Join(err, os.Remove(path)))
	second, err := vault.Signer()
	if check(t, err); first("a") != second("a") || fsutil.Exists(path) {
		t.Error("the file was looked for again")
	}
}

func TestAStoredSampleOpens(t *testing.T) {
	for _, key := range []string{sampleKey, strings.ToUpper(sampleKey) + "\r\n"} {
		if got, err := NewVault(file(t, key)).Open("name", sample); err != nil || got != "välue" {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestAValueOpensOnlyWholeAndUnderItsName(t *testing.T) {
	vault := NewVault(file(t, sampleKey))
	cases := [][2]string{{"other", sample}, {"", sample}, {"name", sample + "!"}, {"name", sample[len(sealedPrefix):]}}
	for i := range sample {
		cases = append(cases, [2]string{"name", sample[:i]}, [2]string{"name", sample[:i] + "AAAA" + sample[i:]})
	}
	for _, c := range cases {
		if got, err := vault.Open(c[0], c[1]); got != "" || !errors.Is(err, errs.Precondition) {
			t.Errorf("%q: got %q, %v", c, got, err)
		}
	}
}

func TestALostKeyIsSaidToBeAndOpeningMakesNoOther(t *testing.T) {
	missing := absent(t)
	for _, path := range []string{missing, file(t, strings.Repeat("0", 2*keyBytes))} {
		if _, err := NewVault(path).Open("name", sample); !errors.Is(err, errs.Precondition) || !strings.Contains(err.Error(), "no longer has") {
			t.Errorf("got %v", err)
		}
	}
	if fsutil.Exists(missing) {
		t.Error("a key was made")
	}
}

func TestADamagedKeyIsNeitherUsedNorReplaced(t *testing.T) {
	for _, key := range []string{"", sampleKey[:32], sampleKey + "00", "z" + sampleKey[1:]} {
		path := file(t, key)
		_, sealErr := NewVault(path).Seal("name", "value")
		_, openErr := NewVault(path).Open("name", sample)
		for _, err := range []error{sealErr, openErr} {
			if !errors.Is(err, errs.Precondition) || !strings.Contains(err.Error(), "key of the secrets is damaged") {
				t.Errorf("%q: got %v", key, err)
			}
		}
		expectUnchanged(t, path, key)
	}
}

func TestALeafProvesOneNameToThoseWhoTrustedTheRootBeforeARestart(t *testing.T) {
	path, roots := absent(t), x509.NewCertPool()
	root, err := NewAuthority(path).PEM()
	check(t, err)
	restarted := NewAuthority(path)
	if again, err := restarted.PEM(); err != nil || again != root || strings.Contains(root, "PRIVATE") || !roots.AppendCertsFromPEM([]byte(root)) {
		t.Fatalf("got %s, then %s, %v", root, again, err)
	}
	expectPrivate(t, path)
	for _, name := range []string{"a.example", "a_b.example", strings.Repeat(strings.Repeat("a", 60)+".", 4) + "example"} {
		issued, err := restarted.Issue(name)
		check(t, err)
		leaf, err := x509.ParseCertificate(issued.Certificate[0])
		check(t, err)
		for _, skew := range []time.Duration{-time.Hour, time.Hour} {
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: time.Now().Add(skew)})
			check(t, err)
		}
		// Python verifies strictly, and so wants the key's identifier.
		if leaf.IsCA || leaf.VerifyHostname("x."+name) == nil || len(leaf.AuthorityKeyId) == 0 ||
			!issued.PrivateKey.(*ecdsa.PrivateKey).PublicKey.Equal(leaf.PublicKey) {
			t.Errorf("got %+v", leaf)
		}
	}
}

func TestADamagedAuthorityIsNamedAndNotReplaced(t *testing.T) {
	keyless, err := NewAuthority(absent(t)).PEM()
	check(t, err)
	for _, content := range []string{"", "junk", keyless} {
		path := file(t, content)
		if _, err := NewAuthority(path).Issue("a.example"); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v", err)
		}
		expectUnchanged(t, path, content)
	}
}
