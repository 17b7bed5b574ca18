package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// Perl is the smallest thing in base that can serve a page.
var perlNames = regexp.MustCompile(`^/usr/bin/perl(5[\d.]+)?$|^/(usr/)?lib/[^/]+/(libm\.|libcrypt\.)[^/]*$`)

const projectServer = `socket(my $server, 2, 1, 0); bind($server, pack("S n N x8", 2, 8000, 0)) or die $!; listen($server, 8);
$| = 1; print "ready\n";
while (accept(my $client, $server)) {
	1 while <$client> =~ /\S/;
	open(my $report, "<", "out/report");
	print $client "HTTP/1.0 200 OK\r\n\r\n", <$report>;
}`

// TestAProjectFromImageToResults also runs on Firecracker.
func TestAProjectFromImageToResults(t *testing.T) {
	testhost.Require(t)
	perl, err := fromBase(perlNames)
	check(t, err)
	registry, push := loopbackRegistry(t, "")
	push("toolbox:1", imageFrom(t, v1.Config{Env: []string{"PATH=/usr/bin:/bin", "EDITION=first"}},
		imageLayer(t, smallRootTar(t, layerFile("etc/stale", ""))),
		imageLayer(t, layerTar(t, perl...)),
		imageLayer(t, layerTar(t, layerFile("etc/.wh.stale", "")))))
	folder := t.TempDir()
	for name, text := range map[string]string{
		"image/Dockerfile": "FROM " + registry + "/toolbox:1\nCOPY factor /etc/\nWORKDIR /app\n" +
			"RUN [ ! -e /etc/stale ] && echo $(($(cat /etc/factor) * 7)) > /etc/answer\n",
		"image/factor":      "6",
		"project/test.pl":   `open(my $in, "<", "/etc/answer"); <$in> == 42 or die; mkdir "out"; open(my $out, ">", "out/report"); print $out "$ENV{EDITION} passed"`,
		"project/server.pl": projectServer,
	} {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}

	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h, results := ownHost(t, testhost.Data(t), "--runtime", runtimeName), t.TempDir()
		h.cli(t, "template", "build", "app", folder+"/image")
		s := sandbox{h, h.cli(t, "create", "--template", "app")}
		equal(t, "the runtime", s.describe(t).Runtime, runtimeName)
		h.cli(t, "cp", folder+"/project/.", s.id+":")
		h.cli(t, "exec", s.id, "--", "perl", "test.pl")
		s.begin(t, "perl server.pl")
		equal(t, "the preview", visit(t, http.MethodGet, h.cli(t, "preview", s.id, "8000"), "").text, "first passed")
		h.cli(t, "cp", s.id+":out", results)
		report, err := os.ReadFile(results + "/out/report")
		check(t, err)
		equal(t, "the report", string(report), "first passed")

		terminal := h.open(t, s.session(t, "terminal", `{"command":["perl","-e","print -t STDIN, uc <STDIN>"]}`))
		terminal.input(t, 1, "typed\n")
		screen, _ := output(terminal.until(t, "process_exited"))
		equal(t, "a terminal", screen, "typed\r\n1TYPED\r\n")
		h.cli(t, "rm", s.id)
		h.expectEmpty(t)
	})
}
