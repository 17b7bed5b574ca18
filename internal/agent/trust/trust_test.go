package trust

import (
	"bytes"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
)

func certificate(content string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(content)}))
}

// system returns the store of a root with those files, and a way to read one.
func system(t *testing.T, files map[string]string) (*Store, func(path string) string) {
	root := t.TempDir()
	files["/run/kept"] = ""
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return NewStore(root, "/run"), func(path string) string {
		text, _ := os.ReadFile(root + path)
		return string(text)
	}
}

func TestTheAuthorityJoinsThoseThatAnImageHas(t *testing.T) {
	own, gateway := certificate("own"), certificate("gateway")
	for name, c := range map[string]struct {
		files   map[string]string
		trusted int
	}{
		"Debian":       {map[string]string{bundles[0]: own, anchors[0] + "/other.crt": ""}, 2},
		"Fedora":       {map[string]string{bundles[1]: own}, 2},
		"no line end":  {map[string]string{bundles[0]: strings.TrimSpace(own)}, 2},
		"after a boot": {map[string]string{bundles[0]: own + gateway}, 2},
		"no bundle":    {map[string]string{}, 1},
	} {
		store, read := system(t, c.files)
		if err := errors.Join(store.Add(gateway), store.Add(gateway)); err != nil {
			t.Fatal(err)
		}
		env := store.Under(nil)
		if bundle := read(env["SSL_CERT_FILE"]); strings.Count(bundle, gateway) != 1 || strings.Count(bundle, "\n-----END") != c.trusted {
			t.Errorf("%s: the bundle is %q", name, bundle)
		}
		if extra := read(env["NODE_EXTRA_CA_CERTS"]); extra != gateway {
			t.Errorf("%s: Node gets %q", name, extra)
		}
		if got := read(anchors[0] + "/hutch-gateway.crt"); (got == gateway) != (name == "Debian") {
			t.Errorf("%s: the anchor is %q", name, got)
		}
		_, path, _ := strings.Cut(env[javaVariable], "=")
		keys := keystore.New()
		if err := keys.Load(bytes.NewBufferString(read(path)), []byte("changeit")); err != nil || len(keys.Aliases()) != c.trusted {
			t.Errorf("%s: Java gets %v, %v", name, keys.Aliases(), err)
		}
	}
}

func TestACommandsOwnVariablesWin(t *testing.T) {
	store, _ := system(t, map[string]string{})
	own := map[string]string{"PIP_CERT": "/mine", javaVariable: "-Xmx1g"}
	if env := store.Under(own); len(env) != len(own) {
		t.Errorf("with no authority it gets %v", env)
	}
	if err := store.Add(certificate("gateway")); err != nil {
		t.Fatal(err)
	}
	if env := store.Under(own); env["PIP_CERT"] != "/mine" || env[javaVariable] != "-Djavax.net.ssl.trustStore=/run/ca-bundle.jks -Xmx1g" {
		t.Errorf("it gets %v", env)
	}
}
