package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// buildHost keeps a FROM that names no template from leaving loopback.
func buildHost(t *testing.T) *host {
	return ownHost(t, testhost.Data(t), "--default-registry", "127.0.0.1:1")
}

func buildContext(t *testing.T, dockerfile string) io.Reader {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	check(t, errors.Join(archive.AddFS(fstest.MapFS{"Dockerfile": {Data: []byte(dockerfile)}}), archive.Close()))
	return &packed
}

// buildFrom returns the build's events as lines, and its output as it is.
func (h *host) buildFrom(t *testing.T, request apiv1.BuildRequest, dockerfile string) (log string, err error) {
	_, err = h.api.Build(bounded(t), request, buildContext(t, dockerfile), func(event apiv1.BuildEvent) error {
		if log += string(event.Data); event.Data == nil {
			log += fmt.Sprintln(event.Type, event.Text)
		}
		return nil
	})
	return log, err
}

const builtProject = `ARG FLAVOUR=plain
FROM base AS maker
USER root
RUN mkdir -p /out/a /out/b && cd /out && echo a >a/f && echo b >b/f && echo one >same && ln same twin && \
    echo made && (sleep 600 &)
RUN cd /out && mv a c && mv b a && touch -r same /tmp/time && echo two >same && touch -r /tmp/time same && chmod 4755 same && \
    ! grep -qs '^slee[p]' /proc/*/cmdline

FROM base
ARG FLAVOUR
USER root
RUN rm /etc/debian_version && rm -r /usr/share/base-files && mkdir /usr/share/base-files && touch /usr/share/base-files/new && \
    useradd -u 1234 app && echo $FLAVOUR >/flavour
USER app
WORKDIR /app
COPY --chown=app . .
COPY tool /bin/
COPY --from=maker /out /made
RUN <<EOF
#!/usr/bin/env python3
open("result", "w").write(open("input").read().upper())
EOF
ENV GREETING="hello $FLAVOUR"
`

func TestBuildFromAFolder(t *testing.T) {
	h, dir := buildHost(t), t.TempDir()
	for name, text := range map[string]string{
		"Dockerfile": "\ufeff" + strings.ReplaceAll(builtProject, "\n", "\r\n"), ".dockerignore": "secret\r\nDockerfile\r\n.*",
		"input": "text", "secret": "key", "tool": "#!/bin/sh\necho tool",
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	build := func() result {
		built := hutch(t, h.data, "template", "build", "project:v1", dir, "--build-arg", "FLAVOUR=mint")
		if built.code != 0 {
			t.Fatalf("the build ended with %+v", built)
		}
		return built
	}
	first := build()
	contains(t, "the log", first.stderr, "\nmade\n[4/15] RUN cd /out")
	equal(t, "the template", hutch(t, h.data, "run", "--template", "project@"+strings.TrimSpace(first.stdout), "--", "sh", "-c", `
		echo $(id -u) $PWD $GREETING $(cat /flavour result) $(tool) $(ls -A) $(stat -c %u . input result)
		echo $(ls /usr/share/base-files /etc/debian_version 2>/dev/null) $(readlink /bin) $(stat -c %a /tmp)
		cd /made; echo * $(cat a/f c/f twin) $(stat -c %a same); [ same -ef twin ]`),
		result{stdout: "1234 /app hello mint mint TEXT tool input result tool 1234 1234 1234\n" +
			"/usr/share/base-files: new usr/bin 1777\na c same twin b a two 4755\n"})

	check(t, os.WriteFile(filepath.Join(dir, "secret"), []byte("another"), 0o600))
	again := build()
	equal(t, "the digest", again.stdout, first.stdout)
	equal(t, "cached steps", strings.Count(again.stderr, "  cached\n"), 8)

	// The last step now runs in a new sandbox, which is sent the earlier ones' layers.
	check(t, os.WriteFile(filepath.Join(dir, "input"), []byte("more"), 0o600))
	changed := build()
	equal(t, "cached steps after a change", strings.Count(changed.stderr, "  cached\n"), 4)
	if changed.stdout == first.stdout {
		t.Error("a changed file gave the same template")
	}
	h.expectEmpty(t)
}

func TestBuildWithAWarmProgram(t *testing.T) {
	h := buildHost(t)
	start := script("echo $WORD >/tmp/warm; exec sleep 600").Command
	_, err := h.buildFrom(t, apiv1.BuildRequest{Name: "warm", Start: start}, "FROM base\nENV WORD=up\nHEALTHCHECK CMD test -s /tmp/warm")
	check(t, err)
	equal(t, "a sandbox", hutch(t, h.data, "run", "--template", "warm", "--", "cat", "/tmp/warm"), result{stdout: "up\n"})

	// The step must not see the base's program at work, and the new one's failure must fail the build.
	log, err := h.buildFrom(t, apiv1.BuildRequest{Name: "cold", Start: script("echo broken; exit 4").Command},
		"FROM warm\nRUN test -e /tmp/warm || echo undisturbed")
	contains(t, "the log", log, "\nundisturbed\n")
	contains(t, "the failure", refusal(err).Message, "broken")
	_, err = h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: "cold"})
	equal(t, "its template", refusal(err).Code, apiv1.CodeNotFound)
}

func TestBuildsThatFailLeaveNoTemplate(t *testing.T) {
	h := buildHost(t)
	request := apiv1.BuildRequest{Name: "broken"}
	log, err := h.buildFrom(t, request, "FROM base\nRUN echo kept >/tmp/f\n\nRUN cat /tmp/f; echo why >&2; exit 3\nRUN echo never")
	contains(t, "the log", log, "why\n")
	contains(t, "the failure", refusal(err).Message, "line 4, RUN cat /tmp/f; echo why >&2; exit 3: it exited with code 3")
	contains(t, "the failure", refusal(err).Message, "\nkept")
	equal(t, "its exit code", refusal(err).Detail("exit_code"), "3")

	for dockerfile, want := range map[string]string{
		"FROM base\nADD http://127.0.0.1:1/file /": "line 2, ADD http://127.0.0.1:1/file /: ADD of a URL",
		"FROM base\nRUN --mount=type=ssh true":     "RUN --mount is not supported",
		"FROM base\nCOPY ../../etc/passwd /":       `there is no "etc/passwd" in the context`,
		"FROM base\nUSER nobody-here\nRUN true":    `no user "nobody-here"`,
		"FROM base\nRUN touch /tmp/.wh.file":       "marks a deletion",
	} {
		_, err := h.buildFrom(t, request, dockerfile)
		contains(t, dockerfile, refusal(err).Message, want)
	}
	_, err = h.api.Build(bounded(t), request, io.LimitReader(buildContext(t, "FROM base"), 515), nil)
	contains(t, "a truncated context", refusal(err).Message, "truncated")
	_, err = h.buildFrom(t, apiv1.BuildRequest{Name: "no name"}, "FROM base")
	equal(t, "a bad name", refusal(err).Code, apiv1.CodeInvalidRequest)

	_, err = h.api.Build(bounded(t), request, buildContext(t, "FROM base\nRUN echo begun; sleep 600"), func(event apiv1.BuildEvent) error {
		if event.Type == apiv1.BuildStdout {
			return context.Canceled
		}
		return nil
	})
	equal(t, "a client that hangs up", err, context.Canceled)
	eventually(t, "the end of its sandbox", func() bool {
		for _, err := range h.api.Sandboxes(bounded(t)) {
			check(t, err)
			return false
		}
		return true
	})
	_, err = h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: request.Name})
	equal(t, "the template", refusal(err).Code, apiv1.CodeNotFound)
	h.expectEmpty(t)
}
