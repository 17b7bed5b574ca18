// Package trust makes a guest's programs trust the gateway's certificate authority. Some read the system's bundle, and the
// rest are pointed to it by variables.
package trust

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
)

var (
	// bundles are those of Debian and Alpine, Fedora, SUSE, and OpenSSL's own.
	bundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
	// anchors are the folders from which a package's upgrade makes the bundle anew.
	anchors = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors"}

	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
	extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
)

const javaVariable = "JAVA_TOOL_OPTIONS"

// Store is safe for concurrent use.
type Store struct {
	root, memoryDir string

	mu        sync.Mutex
	authority string
	env       map[string]string
}

// NewStore returns the store of the system at root. memoryDir is a folder within it that can always be written.
func NewStore(root, memoryDir string) *Store { return &Store{root: root, memoryDir: memoryDir} }

// Add trusts an authority, in PEM. It may be repeated.
func (s *Store) Add(authority string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if authority == s.authority {
		return nil
	}
	alone, spare, forJava := s.memoryDir+"/gateway-ca.pem", s.memoryDir+"/ca-bundle.pem", s.memoryDir+"/ca-bundle.jks"
	system, all := s.extendSystem([]byte(authority))
	keys, err := javaKeyStore(all)
	if err = errors.Join(err, s.write(alone, []byte(authority)), s.write(forJava, keys)); system == "" {
		err = errors.Join(err, s.write(spare, all))
	}
	if err != nil {
		return err
	}
	s.authority, s.env = authority, map[string]string{javaVariable: "-Djavax.net.ssl.trustStore=" + forJava}
	for _, name := range bundleVariables {
		s.env[name] = cmp.Or(system, spare)
	}
	for _, name := range extraVariables {
		s.env[name] = alone
	}
	return nil
}

// extendSystem returns a bundle that now has the authority, or "", and all that is to be trusted. An image may have no bundle,
// and a disk may be full.
func (s *Store) extendSystem(authority []byte) (path string, all []byte) {
	for _, folder := range anchors {
		_ = s.write(folder+"/hutch-gateway.crt", authority) // a system has one of them at most
	}
	for _, bundle := range bundles {
		known, err := os.ReadFile(filepath.Join(s.root, bundle))
		if err != nil {
			continue
		} else if !bytes.Contains(known, authority) {
			addition := slices.Concat([]byte("\n"), authority)
			known, err = append(known, addition...), appendTo(filepath.Join(s.root, bundle), addition)
		}
		if path == "" {
			if all = known; err == nil {
				path = bundle
			}
		}
	}
	if all == nil {
		all = authority
	}
	return path, all
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func (s *Store) write(path string, data []byte) error {
	return os.WriteFile(filepath.Join(s.root, path), data, 0o644)
}

// javaKeyStore is in the format JKS, whose certificates Java reads with no password.
func javaKeyStore(bundle []byte) ([]byte, error) {
	keys := keystore.New()
	for n := 0; ; n++ {
		var block *pem.Block
		if block, bundle = pem.Decode(bundle); block == nil {
			break
		} else if block.Type == "CERTIFICATE" {
			entry := keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: block.Bytes}}
			_ = keys.SetTrustedCertificateEntry(strconv.Itoa(n), entry) // refuses only an empty one
		}
	}
	var stored bytes.Buffer
	err := keys.Store(&stored, []byte("changeit"))
	return stored.Bytes(), err
}

// Under returns a command's variables over the store's. Java's options are joined, since it has only the one variable.
func (s *Store) Under(own map[string]string) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.env == nil {
		return own
	}
	env := maps.Clone(s.env)
	if maps.Copy(env, own); own[javaVariable] != "" {
		env[javaVariable] = s.env[javaVariable] + " " + own[javaVariable]
	}
	return env
}
