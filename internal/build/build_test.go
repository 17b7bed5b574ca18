package build

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

var baseLayers = [][]string{
	{
		"usr/", "usr/bin/", "bin->usr/bin", "up->../../usr", "loop->loop", "dangling->/new/place", "etc/", "etc/passwd->/usr/passwd",
		"usr/passwd=app:x:10:11::/:/bin/sh", "etc/group=staff:x:12:", "old/", "old/a=a", "old/b=b", "opaque/", "opaque/lower=x",
	},
	{"old/.wh.a=", "old/c=>old/b", "opaque/upper=y", "opaque/.wh..wh..opq="},
}

func gzipped(t *testing.T, data []byte) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return packed.String()
}

func sampleContext(t *testing.T) []string {
	archive := tarOf(t, "usr/new=n", "bin/tool=t")
	return []string{
		"f=1", "g.txt=2", "dir/", "dir/h.txt=3", "dir/sub/", "dir/sub/link->../h.txt", "outside->/etc/passwd", "climb->../../../f",
		"[id].js=4", "ignored=5", ".dockerignore=ignored\n.*\nDockerfile", "alias->ignored", "odd/.wh.x=",
		"a.tgz=" + gzipped(t, archive), "cut.tar=" + string(archive[:1024]), "evil.tar=" + string(tarOf(t, "../x=1")),
	}
}

func TestCopy(t *testing.T) {
	host, context := newHost(t, baseLayers...), sampleContext(t)
	const usr = "usr/(7:8) usr/bin/(7:8) "
	for step, want := range map[string]string{
		"COPY f /new/name":                                    "new/(755) new/name=1",
		"COPY f g.txt new/":                                   "new/(755) new/f=1 new/g.txt=2",
		"COPY dir /new":                                       "new/ new/h.txt=3 new/sub/ new/sub/link->../h.txt",
		"COPY *.txt d*/*.txt none* /":                         "g.txt=2 h.txt=3",
		"COPY [id].js /":                                      "[id].js=4",
		"COPY ../../f climb /":                                "climb=1 f=1",
		"COPY f /bin":                                         usr + "usr/bin/f=1",
		"COPY f /up/bin/":                                     usr + "usr/bin/f=1",
		"COPY f /dangling":                                    "new/(755) new/place=1",
		"COPY --link f /bin/":                                 "bin/(755) bin/f=1",
		"COPY --link --chmod=755 f /bin/":                     usr + "usr/bin/f=1(755)",
		"COPY --exclude=sub dir /":                            "h.txt=3",
		"COPY --chown=app f /new/":                            "new/(755)(10:11) new/f=1(10:11)",
		"COPY --chown=app:staff f /":                          "f=1(10:12)",
		"COPY --chown=5 --chmod=4755 f /":                     "f=1(4755)(5:5)",
		"COPY <<END /doc\n$PATH\nEND":                         "doc=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n(644)",
		"COPY --from=local /old /opaque /":                    "b=b(7:8) c=>b(7:8) upper=y(7:8)",
		"COPY --from=local /etc/passwd /":                     "passwd=app:x:10:11::/:/bin/sh(7:8)",
		"ADD a.tgz /":                                         usr + "usr/bin/tool=t(7:8) usr/new=n(7:8)",
		"ADD f /":                                             "f=1",
		"USER app\nWORKDIR /bin/a":                            usr + "usr/bin/a/(755)(10:11)",
		"FROM scratch\nCOPY --chown=root f .":                 "f=1",
		"COPY f /bin/\nFROM scratch\nCOPY --from=0 /bin/f /g": "g=1",
	} {
		t.Run(step, func(t *testing.T) {
			equal(t, "the layer", lastLayer(t, host, buildWith(t, host, "FROM local\n"+step, context...)), want)
		})
	}
}

func TestCopyRefusals(t *testing.T) {
	host, context := newHost(t, baseLayers...), sampleContext(t)
	for step, want := range map[string]string{
		"COPY ignored /":             `line 2, COPY ignored /: there is no "ignored" in the context, or .dockerignore`,
		"COPY alias /":               `"alias" is a link to "ignored", which is not in the context`,
		"COPY ali* /":                `"alias" is a link to`,
		`COPY dir\\h.txt /`:          "separate folders with /",
		"COPY f /new/ # why":         "a comment needs a line of its own",
		"COPY ../other /":            "cannot be outside the context",
		"COPY outside /":             `"outside" is a link to "/etc/passwd"`,
		"COPY --from=local /old/a /": `there is no "old/a"`,
		"COPY f g.txt /one":          "end it with /",
		"COPY f /loop/":              "too many symbolic links",
		"COPY f /old/b/":             `"/old/b" is not a folder`,
		"COPY dir /old/b":            `"/old/b" is a file`,
		"WORKDIR /old/b":             `"/old/b" is a file`,
		"COPY <<usr /\nusr":          `"/usr" is a folder`,
		"COPY --chown=nobody f /":    `/etc/passwd has no "nobody"`,
		"COPY --chown=app:wheel f /": `/etc/group has no "wheel"`,
		"COPY odd /":                 "marks a deletion",
		"COPY [a /":                  "malformed",
		"ADD cut.tar /":              "cut.tar: it is truncated",
		"ADD evil.tar /":             `has ".." in its name`,
	} {
		if err := buildWith(t, host, "FROM local\n"+step, context...).err; !errors.Is(err, errs.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", step, err, want)
		}
	}
}

func TestBadContexts(t *testing.T) {
	host, whole := newHost(t), tarOf(t, "Dockerfile=FROM scratch")
	packed := gzipped(t, whole)
	for archive, want := range map[string]string{
		"":                                 "not a tar",
		"FROM scratch":                     "not a tar",
		string(whole[:520]):                "truncated",
		string(whole[:1024]):               "no end marker",
		packed[:len(packed)-2]:             "truncated",
		string(tarOf(t, "other=")):         `no file "Dockerfile"`,
		string(tarOf(t, "a/../../b=")):     `".."`,
		string(tarOf(t, "a=>/etc/passwd")): "not an earlier file",
		string(tarOf(t, "Dockerfile->/etc/passwd")): `no file "Dockerfile"`,
	} {
		if err := buildTar(t, host, Request{}, []byte(archive)).err; !errors.Is(err, errs.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if left, _ := filepath.Glob(host.Dir + "/spool*"); left != nil {
		t.Errorf("%v are left", left)
	}
}

func TestCache(t *testing.T) {
	host := newHost(t, baseLayers...)
	const steps = "FROM local\nWORKDIR /app\nCOPY a .\nCOPY b .\n"
	first := buildWith(t, host, steps, "a=1", "b=2")
	again := buildWith(t, host, steps, "b=2", "a=1", "unused=3")
	must(t, errors.Join(first.err, again.err))
	equal(t, "a repeat", fmt.Sprint(first.cached, again.cached, again.Digest), fmt.Sprint(0, 3, first.Digest))
	equal(t, "after the last file changed", buildWith(t, host, steps, "a=1", "b=3").cached, 2)
	equal(t, "after the first changed", buildWith(t, host, steps, "a=2", "b=2").cached, 1)
	equal(t, "with NoCache", buildTar(t, host, Request{NoCache: true}, tarOf(t, "a=1", "b=2", "Dockerfile="+steps)).cached, 0)

	// Another store lacks the layers, as this one would after a collection.
	emptied := newHost(t, baseLayers...)
	emptied.Dir = host.Dir
	rebuilt := buildWith(t, emptied, steps, "a=1", "b=2")
	equal(t, "with the layers gone", rebuilt.cached, 0)
	equal(t, "the layer made again", lastLayer(t, emptied, rebuilt), "app/(755) app/b=2")

	inputs, err := host.Store.Inputs(first.Template)
	must(t, err)
	equal(t, "the inputs", inputs[0].Kind+inputs[1].Kind+inputs[2].Name, image.InputDockerfile+image.InputContext+"local")
}

func TestALayerIsStoredOnlyIfItIsSound(t *testing.T) {
	host, whole := newHost(t), tarOf(t, "a=1")
	lost := errs.New(errs.Unavailable, "lost")
	for want, fill := range map[string]func(io.Writer) error{
		"lost":      func(w io.Writer) error { _, _ = w.Write(whole); return lost },
		"truncated": func(w io.Writer) error { _, err := w.Write(whole[:1024]); return err },
		`".."`: func(w io.Writer) (err error) {
			for err == nil { // for as long as it is read
				_, err = w.Write(tarOf(t, "../a=1"))
			}
			return err
		},
	} {
		if made, err := storeLayer(t.Context(), host.Store, fill); made != (layer{}) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, %v; want %q", made, err, want)
		}
	}
}

func TestStartAndReady(t *testing.T) {
	host, archive := newHost(t), tarOf(t, "Dockerfile=FROM scratch\nHEALTHCHECK CMD [\"healthy\"]")
	for want, request := range map[string]Request{
		"[] [] 0s":             {},
		"[serve] [healthy] 0s": {Start: []string{"serve"}},
		"[serve] [probe] 1s":   {Start: []string{"serve"}, Ready: []string{"probe"}, ReadyTimeout: time.Second},
	} {
		config := buildTar(t, host, request, archive).Config
		equal(t, "the commands", fmt.Sprint(config.Start, config.Ready, config.ReadyTimeout), want)
	}
}

func TestPack(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "Other")
	for name, text := range map[string]string{
		"kept": "1", "secret": "never sent", "out/keep/a": "2", "out/keep/b": "never sent", "out/other/c": "never sent", ".dockerignore": "kept",
	} {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(dir+"/"+name), 0o750), os.WriteFile(dir+"/"+name, []byte(text), 0o640)))
	}
	socket, err := net.Listen("unix", dir+"/s")
	must(t, err)
	defer socket.Close()
	must(t, errors.Join(
		os.Symlink("secret", dir+"/link"), os.WriteFile(elsewhere, []byte("FROM scratch\nCOPY . /"), 0o600),
		os.WriteFile(elsewhere+".dockerignore", []byte("secret\nout\n!out/*/a\n.dockerignore"), 0o600),
	))
	_, err = OpenFolder(dir, "")
	equal(t, "with no Dockerfile", fmt.Sprint(err), "there is no "+dir+"/Dockerfile: name the Dockerfile with --file")
	folder, err := OpenFolder(dir, elsewhere)
	must(t, err)
	var archive bytes.Buffer
	must(t, folder.Pack(&archive))
	equal(t, "an ignored file was sent", strings.Contains(archive.String(), "never sent"), false)
	host := newHost(t)
	equal(t, "the layer", lastLayer(t, host, buildTar(t, host, Request{Dockerfile: PackedDockerfile}, archive.Bytes())),
		"kept=1 link->secret(777) out/ out/keep/ out/keep/a=2")
}

func TestADockerfileFromStdin(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	_, err = w.WriteString("FROM scratch")
	must(t, errors.Join(err, w.Close()))
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = r
	folder, err := OpenFolder(t.TempDir(), "-")
	must(t, err)
	equal(t, "the Dockerfile", string(folder.dockerfile), "FROM scratch")
}

func FuzzContext(f *testing.F) {
	f.Add(tarOf(f, "Dockerfile=FROM local\nADD . /bin\nCOPY * /x/", "a/", "a/b->..", "a/b/c=1", "d=>c"))
	host := newHost(f, baseLayers...)
	f.Fuzz(func(t *testing.T, archive []byte) {
		err := buildTar(t, host, Request{}, archive).err
		if err != nil && errs.From(err).Class == errs.Internal && !strings.Contains(err.Error(), "no sandbox") {
			t.Errorf("an unclassified error: %v", err)
		}
	})
}
