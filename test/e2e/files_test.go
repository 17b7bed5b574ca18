package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/tree"
)

// envLarge makes the tests of large transfers take their full size, and minutes.
const envLarge = "HUTCH_TEST_LARGE"

func (s sandbox) home() client.Files { return s.api.Files(s.id, apiv1.FileAccess{}) }

// noise is the same bytes each time.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(t testing.TB, content io.Reader) string {
	t.Helper()
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	check(t, err)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (s sandbox) files(t testing.TB, verb, body string, headers ...string) reply {
	t.Helper()
	return s.call(t, http.MethodPost, s.path()+"/files:"+verb, body, headers...)
}

// raw is a call whose answer need not be JSON.
func (s sandbox) raw(t testing.TB, method, verb, body string, headers ...string) reply {
	t.Helper()
	response := s.send(t, method, s.path()+"/files:"+verb, body, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return reply{status: response.StatusCode, header: response.Header, text: string(text)}
}

func TestFileVerbs(t *testing.T) {
	s := sharedHost(t).plain(t)
	read := func(body string) string {
		t.Helper()
		return s.raw(t, http.MethodPost, "read", body).expect(t, http.StatusOK).text
	}

	t.Run("the usual", func(t *testing.T) {
		s.files(t, "stat", `{"path": "/home/user/"}`).expect(t, 200, "entry.file_type", "directory", "entry.name", "user")
		s.files(t, "mkdir", `{"path": "/home/user/a/b"}`).expect(t, 200, "ok", "true")
		s.files(t, "write", `{"path": "a/f", "data_base64": "aGVsbG8="}`).expect(t, 200, "bytes_written", "5")
		s.files(t, "write", `{"path": "a/f", "data_base64": "IQ==", "append": true}`).expect(t, 200, "bytes_written", "1")
		s.files(t, "write_batch", `{"entries": [{"path": "a/b/c/é", "data_base64": ""}, {"path": "a/x", "data_base64": "eA==", "mode": 448}],
			"parents": true}`).expect(t, 200, "files_written", "2")
		equal(t, "all", read(`{"path": "a/f", "length": 16777216}`), "hello!")
		equal(t, "a part", read(`{"path": "f", "cwd": "a", "offset": 1, "length": 3}`), "ell")
		equal(t, "past the end", read(`{"path": "a/f", "offset": 99, "length": 3}`), "")
		equal(t, "a file with no size", read(`{"path": "/proc/version", "length": 5}`), "Linux")
		s.files(t, "stat", `{"path": "a/f"}`).expect(t, 200, "entry.path", "/home/user/a/f", "entry.size_bytes", "6",
			"entry.mode", "420", "entry.owner_uid", s.sh(t, "id -u"), "entry.link_count", "1", "entry.symlink_target", "<nil>")
		s.files(t, "list", `{"path": "a"}`).expect(t, 200, "entries.0.name", "b", "entries.1.name", "f", "entries.2.mode", "448", "entries.3", "<nil>")
		s.files(t, "list", `{"path": "a", "depth": 3}`).expect(t, 200, "entries.2.path", "/home/user/a/b/c/é", "truncated", "false")
		s.files(t, "rename", `{"old_path": "a/f", "new_path": "a/x"}`).expect(t, 200, "ok", "true")
		s.files(t, "remove", `{"path": "a/x"}`).expect(t, 200, "ok", "true")
		s.files(t, "remove", `{"path": "a"}`).expect(t, 409, "details.0.value", "directory_not_empty")
		s.files(t, "remove", `{"path": "a", "recursive": true}`).expect(t, 200, "ok", "true")
		s.files(t, "stat", `{"path": "a"}`).expect(t, 404, "details.1.key", "resource", "details.1.value", "path")
	})

	t.Run("a write keeps the file's mode, owner and links", func(t *testing.T) {
		s.sh(t, "echo old > script; chmod 750 script; ln -s script link")
		s.files(t, "write", `{"path": "/home/user/link", "data_base64": "bmV3", "user": "root"}`).expect(t, 200)
		equal(t, "the file", s.sh(t, "stat -c '%a %U' script; cat script"), "750 user\nnew")
		s.files(t, "stat", `{"path": "link"}`).expect(t, 200, "entry.file_type", "symlink", "entry.symlink_target", "script")
	})

	t.Run("a file that is a mount point", func(t *testing.T) {
		s.files(t, "write", `{"path": "/etc/hostname", "data_base64": "bmV3", "user": "root"}`).expect(t, 200)
		equal(t, "the file, and what is beside it", s.sh(t, "cat /etc/hostname; find /etc -maxdepth 1 -name '.hutch*'"), "new")
	})

	t.Run("permissions", func(t *testing.T) {
		s.files(t, "write", `{"path": "/root/secret", "data_base64": "", "user": "root"}`).expect(t, 200)
		s.files(t, "stat", `{"path": "/root/secret", "user": "root"}`).expect(t, 200, "entry.owner_uid", "0")
		for _, verb := range []string{"stat", "list", "read", "write", "mkdir", "remove", "rename"} {
			const body = `{"path": "/root/secret", "old_path": "/root/secret", "new_path": "mine", "length": 1, "data_base64": ""}`
			s.files(t, verb, body).expect(t, 403, "code", "forbidden")
		}
		s.sh(t, "touch locked; chmod 444 locked")
		s.files(t, "write", `{"path": "locked", "data_base64": "eA=="}`).expect(t, 403)
	})

	t.Run("a removal follows no link", func(t *testing.T) {
		s.sh(t, "mkdir -p precious gone/a/b stuck; touch precious/kept gone/a/f; ln -s ../precious gone/l; ln -s ../precious stuck/l; chmod 555 stuck")
		s.files(t, "remove", `{"path": "gone/", "recursive": true}`).expect(t, 200)
		for _, path := range []string{"stuck", "stuck/l", "stuck/l/"} {
			s.files(t, "remove", `{"path": "`+path+`", "recursive": true}`).expect(t, 403)
		}
		equal(t, "what remains", s.sh(t, "test ! -e gone && ls precious"), "kept")
	})

	t.Run("keys", func(t *testing.T) {
		const add = `{"path": "log", "data_base64": "eA==", "append": true}`
		for range 2 {
			s.files(t, "write", add, "Idempotency-Key", s.id).expect(t, 200, "bytes_written", "1")
		}
		s.files(t, "write", `{"path": "log", "data_base64": "eQ=="}`, "Idempotency-Key", s.id).expect(t, 409, "code", "idempotency_conflict")
		batch := fmt.Sprintf(`{"entries": [%s, {"path": "later/f", "data_base64": ""}]}`, add)
		s.files(t, "write_batch", batch, "Idempotency-Key", s.id).expect(t, 404)
		s.files(t, "mkdir", `{"path": "later"}`).expect(t, 200)
		s.files(t, "write_batch", batch, "Idempotency-Key", s.id).expect(t, 200)
		for range 2 {
			s.files(t, "rename", `{"old_path": "log", "new_path": "log.1"}`, "Idempotency-Key", s.id).expect(t, 200)
		}
		equal(t, "one write and one batch", s.sh(t, "cat log.1 later/f"), "xx")
	})

	t.Run("bad input", func(t *testing.T) {
		s.sh(t, "mkfifo fifo; ln -s loop loop; touch plain")
		for _, bad := range []struct {
			verb, body string
			status     int
		}{
			{"stat", `{}`, 400},
			{"stat", `{"path": "a\u0000b"}`, 400},
			{"stat", `{"path": ".", "user": "nobody-at-all"}`, 400},
			{"list", `{"path": "fifo"}`, 400},
			{"list", `{"path": ".", "depth": -1}`, 400},
			{"read", `{"path": "plain"}`, 400},
			{"read", `{"path": "plain", "length": 16777217}`, 400},
			{"read", `{"path": "plain", "length": 1, "offset": -1}`, 400},
			{"read", `{"path": "fifo", "length": 1}`, 400},
			{"read", `{"path": "/dev/zero", "length": 1}`, 400},
			{"write", `{"path": "loop", "data_base64": ""}`, 400},
			{"write", `{"path": "fifo", "append": true, "data_base64": ""}`, 400},
			{"write", `{"path": "/tmp", "data_base64": ""}`, 400},
			{"write", `{"path": "x", "data_base64": "?"}`, 400},
			{"write", `{"path": "x", "mode": 2541, "data_base64": ""}`, 400},
			{"write", `{"path": "no/such/file", "data_base64": ""}`, 404},
			{"write", `{"path": "plain", "content": "text"}`, 400},
			{"write_batch", `{"entries": [{"path": "plain", "data": "eA=="}]}`, 400},
			{"mkdir", `{"path": "plain"}`, 409},
			{"mkdir", `{"path": "/tmp", "parents": false}`, 409},
			{"remove", `{"path": "/", "recursive": true}`, 400},
			{"remove", `{"path": "missing", "recursive": true}`, 404},
			{"rename", `{"old_path": "plain", "new_path": "/dev/shm/plain"}`, 400},
		} {
			got := s.files(t, bad.verb, bad.body)
			equal(t, bad.verb+" "+bad.body+": "+got.text, got.status, bad.status)
		}
	})
}

// stalledUpload returns once the guest has begun to write the file.
func (s sandbox) stalledUpload(ctx context.Context, t *testing.T, dir string) (rest *io.PipeWriter, ended <-chan error) {
	t.Helper()
	content, rest := io.Pipe()
	t.Cleanup(func() { _ = rest.Close() })
	result := make(chan error, 1)
	go func() { result <- s.home().Upload(ctx, dir+"/file", 0, io.MultiReader(noise(100_000), content)) }()
	eventually(t, "a partial file", func() bool { return strings.Contains(s.names(t, dir), tree.PartialPrefix) })
	return rest, result
}

func (s sandbox) names(t testing.TB, dir string) string {
	listed, _ := s.home().List(bounded(t), dir, 9) // it may not be there yet
	var names []string
	for _, entry := range listed.Entries {
		names = append(names, entry.Name)
	}
	return strings.Join(names, " ")
}

func TestTransfers(t *testing.T) {
	s := sharedHost(t).plain(t)

	t.Run("sizes", func(t *testing.T) {
		for _, size := range []int64{0, 20_000, 1<<20 + 1} {
			check(t, s.home().Upload(bounded(t), "up/a b&c", 0o751, noise(size)))
			download, err := s.home().Download(bounded(t), "up/a b&c")
			check(t, err)
			want := digest(t, noise(size))
			equal(t, "what came back", fmt.Sprint(digest(t, download), download.SizeBytes, download.Mode), fmt.Sprintf("%s%d -rwxr-x--x", want, size))
			equal(t, "what the guest has", s.sh(t, "sha256sum < 'up/a b&c'"), want+"  -")
			check(t, download.Close())
		}
	})

	t.Run("ranges", func(t *testing.T) {
		s.call(t, http.MethodPut, s.path()+"/files:upload?path=digits", "0123456789").expect(t, 200, "bytes_written", "10")
		get := func(headers ...string) string {
			got := s.raw(t, http.MethodGet, "download?path=digits", "", headers...)
			return fmt.Sprintf("%d %s %.10s", got.status, got.header.Get("Content-Range"), got.text)
		}
		version := s.raw(t, http.MethodGet, "download?path=digits", "").header.Get("ETag")
		equal(t, "a middle", get("Range", "bytes=2-4"), "206 bytes 2-4/10 234")
		equal(t, "an end", get("Range", "bytes=-2"), "206 bytes 8-9/10 89")
		equal(t, "the same version", get("Range", "bytes=7-", "If-Range", version), "206 bytes 7-9/10 789")
		equal(t, "another version", get("Range", "bytes=7-", "If-Range", `"other"`), "200  0123456789")
		contains(t, "beyond the end", get("Range", "bytes=10-"), "416 bytes */10")
		part, err := s.home().DownloadRange(bounded(t), "digits", 8, 100)
		check(t, err)
		defer part.Close()
		equal(t, "the client's", digest(t, part), digest(t, strings.NewReader("89")))
	})

	t.Run("refusals", func(t *testing.T) {
		s.sh(t, "mkdir closed; touch closed/open; install -m 0 /dev/null closed/secret")
		for _, bad := range []struct {
			method, query string
			status        int
			words         string
		}{
			{"GET", "download", 400, "path: is required"},
			{"GET", "download?path=%ff", 400, "UTF-8"},
			{"GET", "download?path=digits&user=%zz", 400, "percent-encode"},
			{"GET", "download?path=/tmp", 400, "not a regular file"},
			{"GET", "download?path=/etc/shadow", 403, "permission denied"},
			{"GET", "download_tree?path=closed", 403, "closed/secret"},
			{"GET", "download_tree?path=closed/open", 400, "not a directory"},
			{"GET", "download_tree?path=missing", 404, "missing"},
			{"PUT", "upload?path=x&mode=4755", 400, "mode"},
			{"PUT", "upload?path=/etc/x", 403, "/etc/x"},
			{"PUT", "upload_tree?path=/root", 403, "/root"},
			{"PUT", "upload_tree?path=x", 400, "not a plain tar archive"},
		} {
			got := s.call(t, bad.method, s.path()+"/files:"+bad.query, "text").expect(t, bad.status)
			contains(t, bad.query, got.get("message"), bad.words)
		}
		err := s.home().Upload(bounded(t), "/etc/x", 0, noise(1<<40))
		equal(t, "the refusal of a client that goes on sending", refusal(err).Code, apiv1.CodeForbidden)
	})

	t.Run("a broken upload changes nothing", func(t *testing.T) {
		check(t, s.home().Write(bounded(t), apiv1.FileWrite{Path: "broken/file", Data: []byte("old")}))
		rest, ended := s.stalledUpload(bounded(t), t, "broken")
		broken := errors.New("broken")
		check(t, rest.CloseWithError(broken))
		if err := <-ended; !errors.Is(err, broken) {
			t.Errorf("got %v", err)
		}
		eventually(t, "the partial file's removal", func() bool { return s.names(t, "broken") == "file" })
		equal(t, "the file", s.sh(t, "cat broken/file"), "old")
	})

	// Far more than the buffers on the way hold.
	s.sh(t, "mkdir holes; truncate -s 4G holes/file")
	begin := func(open func(context.Context, string) (*client.Download, error), path string) *client.Download {
		download, err := open(bounded(t), path)
		check(t, err)
		t.Cleanup(func() { _ = download.Close() })
		_, err = io.CopyN(io.Discard, download, 10_000)
		check(t, err)
		return download
	}
	expectCut := func(t *testing.T, download *client.Download) {
		_, err := io.Copy(io.Discard, download)
		contains(t, "the error", fmt.Sprint(err), "cut short")
	}

	t.Run("a download ends with its client", func(t *testing.T) {
		isOpen := func() bool {
			open, err := s.api.Files(s.id, apiv1.FileAccess{User: "root"}).List(bounded(t), "/proc/1/fd", 1)
			check(t, err)
			return slices.ContainsFunc(open.Entries, func(fd apiv1.FileInfo) bool {
				return fd.SymlinkTarget != nil && strings.HasSuffix(*fd.SymlinkTarget, "holes/file")
			})
		}
		download := begin(s.home().Download, "holes/file")
		equal(t, "whether the agent has the file open", isOpen(), true)
		check(t, download.Close())
		eventually(t, "the file to be closed", func() bool { return !isOpen() })
	})

	t.Run("a file that shrinks is an error", func(t *testing.T) {
		file, archive := begin(s.home().Download, "holes/file"), begin(s.home().DownloadTree, "holes")
		s.sh(t, "truncate -s 0 holes/file")
		expectCut(t, file)
		expectCut(t, archive)
		s.sh(t, "truncate -s 4G holes/file")
	})

	t.Run("a pause or a delete ends transfers", func(t *testing.T) {
		_, ended := s.stalledUpload(bounded(t), t, "paused")
		s.wait(t, http.MethodPost, s.path()+":pause", "")
		equal(t, "the upload's end", refusal(<-ended).Detail("reason"), "transfer_interrupted")
		s.wait(t, http.MethodPost, s.path()+":wake", "")
		eventually(t, "the partial file's removal", func() bool { return s.names(t, "paused") == "" })

		_, ended = s.stalledUpload(bounded(t), t, "deleted")
		archive := begin(s.home().DownloadTree, "holes")
		check(t, s.api.Delete(bounded(t), s.id))
		contains(t, "the upload's end", refusal(<-ended).Message, "was deleted")
		expectCut(t, archive)
	})
}

func TestAFullDiskLeavesNoHalfMadeFile(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{Resources: &apiv1.Resources{MemoryMiB: new(128), DiskMiB: new(1)}})
	check(t, s.home().Write(bounded(t), apiv1.FileWrite{Path: "d/file", Data: []byte("old")}))
	source := t.TempDir()
	check(t, os.WriteFile(source+"/large", make([]byte, 2<<20), 0o600))
	var archive bytes.Buffer
	check(t, tree.Pack(t.Context(), &archive, source))
	_, treeErr := s.home().UploadTree(bounded(t), "d", &archive)
	for what, err := range map[string]error{
		"a tree":    treeErr,
		"an upload": s.home().Upload(bounded(t), "d/file", 0, noise(1<<40)),
		"an append": s.home().Write(bounded(t), apiv1.FileWrite{Path: "d/file", Data: make([]byte, 2<<20), Append: true}),
	} {
		equal(t, fmt.Sprint(what, ": ", err), refusal(err).Detail("reason"), "disk_full")
	}
	equal(t, "what is left", s.sh(t, "ls -A d; cat d/file"), "file\nold")
	check(t, s.home().Upload(bounded(t), "d/file", 0, noise(100_000)))
}

func (h *host) memoryMiB(t testing.TB, field string) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.process.Process.Pid))
	check(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]))
	check(t, err)
	return kib >> 10
}

func TestALargeFileIsNeverHeldInMemory(t *testing.T) {
	size, limitMiB, request := int64(48<<20), 40, apiv1.CreateSandboxRequest{}
	if os.Getenv(envLarge) != "" {
		size, limitMiB, request.Resources = 2<<30, 64, &apiv1.Resources{MemoryMiB: new(512)}
	}
	s := sharedHost(t).create(t, request)
	// This starts the peak afresh.
	check(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", s.process.Process.Pid), []byte("5"), 0))
	before, begun := s.memoryMiB(t, "VmRSS"), time.Now()
	check(t, s.home().Upload(t.Context(), "large", 0, noise(size)))
	in := time.Since(begun)
	download, err := s.home().Download(t.Context(), "large")
	check(t, err)
	defer download.Close()
	got, out := digest(t, download), time.Since(begun)-in
	equal(t, "the file", got, digest(t, noise(size)))
	growth := s.memoryMiB(t, "VmHWM") - before
	t.Logf("%d MiB on %s: in %s, out %s; the server grew by %d MiB", size>>20, s.describe(t).Runtime, in, out, growth)
	if growth >= limitMiB {
		t.Errorf("the server grew by %d MiB", growth)
	}
}

type countedRequests struct{ count int }

func (c *countedRequests) RoundTrip(r *http.Request) (*http.Response, error) {
	c.count++
	return http.DefaultTransport.RoundTrip(r)
}

func sameTrees(t testing.TB, a, b string) {
	t.Helper()
	if differences, err := exec.Command("diff", "-r", "--no-dereference", a, b).CombinedOutput(); err != nil {
		t.Errorf("%v: %.1000s", err, differences)
	}
}

func TestATreeIsOneRequestEachWay(t *testing.T) {
	count := 200
	if os.Getenv(envLarge) != "" {
		count = 50_000
	}
	s, from, to := sharedHost(t).plain(t), t.TempDir(), t.TempDir()
	for i := range count {
		dir := filepath.Join(from, strconv.Itoa(i/100))
		check(t, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte(strconv.Itoa(i)), 0o644)))
	}
	var archive bytes.Buffer
	check(t, tree.Pack(t.Context(), &archive, from))
	var requests countedRequests
	api, err := client.New(s.url, s.token, client.WithHTTPClient(&http.Client{Transport: &requests}))
	check(t, err)
	files, begun := api.Files(s.id, apiv1.FileAccess{}), time.Now()
	made, err := files.UploadTree(t.Context(), "tree", &archive)
	check(t, err)
	in := time.Since(begun)
	download, err := files.DownloadTree(t.Context(), "tree")
	check(t, err)
	defer download.Close()
	unpack := exec.Command("tar", "-x", "-C", to)
	unpack.Stdin = download
	check(t, unpack.Run())
	t.Logf("%d files on %s: in %s, out %s", count, s.describe(t).Runtime, in, time.Since(begun)-in)
	equal(t, "entries", made.EntriesWritten, count+count/100+1)
	equal(t, "requests", requests.count, 2)
	sameTrees(t, from, to)
	listed, err := files.List(t.Context(), "tree", 2)
	check(t, err)
	equal(t, "a listing", fmt.Sprint(len(listed.Entries), listed.Truncated), fmt.Sprint(min(made.EntriesWritten-1, 10_000), count > 10_000))
}

func TestChangesToFiles(t *testing.T) {
	s := sharedHost(t).plain(t)
	watch := func(path string, recursive bool) *client.Watch {
		w, err := s.home().Watch(bounded(t), path, recursive)
		check(t, err)
		t.Cleanup(func() { _ = w.Close() })
		return w
	}
	// expect passes over other events, since a change can be reported twice.
	expect := func(t *testing.T, w *client.Watch, wanted ...string) {
		t.Helper()
		for len(wanted) > 0 {
			event, err := w.Next()
			if err != nil || strings.Contains(event.Path, tree.PartialPrefix) || strings.Contains(event.Path, "unseen") {
				t.Fatalf("got %+v, %v before %q", event, err, wanted)
			} else if string(event.Kind)+event.Reason+" "+strings.TrimPrefix(event.Path, "/home/user/w") == wanted[0] {
				wanted = wanted[1:]
			}
		}
	}

	t.Run("tracking", func(t *testing.T) {
		modified := func(files client.Files, request apiv1.ModifiedFilesRequest) (text string, reply apiv1.ModifiedFiles) {
			reply, err := files.Modified(bounded(t), request)
			check(t, err)
			for _, file := range reply.Files {
				text += fmt.Sprint(strings.TrimPrefix(file.Path, file.Root), file.Kinds[:1], " ")
			}
			return text, reply
		}
		s.files(t, "modified", "").expect(t, 200, "monitoring_enabled", "false", "files", "[]", "cursor", "<nil>")
		s.files(t, "changes_enable", `{"roots": ["/root"]}`).expect(t, 403)
		s.files(t, "changes_enable", `{"include_globs": ["["]}`).expect(t, 400)
		s.files(t, "modified", `{"cursor": "x"}`).expect(t, 400)
		s.sh(t, "mkdir -p t/.git; touch t/old")
		const enable = `{"roots": ["t"], "exclude_globs": ["*.o"]}`
		since := s.files(t, "changes_enable", enable).expect(t, 200, "monitoring_enabled", "true").get("observed_since")
		s.sh(t, "cd t; rm old; touch a.o .git/x; mkdir -p b/c; echo > b/c/d")
		s.files(t, "changes_enable", enable).expect(t, 200, "observed_since", since)
		text, first := modified(s.home(), apiv1.ModifiedFilesRequest{WindowSeconds: new(3600)})
		equal(t, "the changes", text, "/old[removed] /b/c/d[created] ")
		s.wait(t, http.MethodPost, s.path()+":suspend", "")
		s.wait(t, http.MethodPost, s.path()+":wake", "")
		s.sh(t, "mkdir -m 700 t/private; touch t/private/e")
		text, _ = modified(s.home(), apiv1.ModifiedFilesRequest{Cursor: *first.Cursor})
		equal(t, "those after a cursor", text, "/private/e[created] ")
		text, _ = modified(s.api.Files(s.id, apiv1.FileAccess{User: "nobody"}), apiv1.ModifiedFilesRequest{Cursor: *first.Cursor})
		equal(t, "those that another user sees", text, "")
		s.files(t, "modified", `{"since": "9999-01-01T00:00:00Z"}`).expect(t, 200, "files", "[]", "overflowed", "false")
		s.sh(t, "rm -r t")
		s.files(t, "modified", "").expect(t, 200, "overflowed", "true")
		s.files(t, "changes_disable", "").expect(t, 200, "monitoring_enabled", "false")
		s.files(t, "modified", "").expect(t, 200, "monitoring_enabled", "false")
	})

	t.Run("watching", func(t *testing.T) {
		s.files(t, "watch", `{"path": "/root"}`).expect(t, 403)
		s.files(t, "watch", `{"path": "w"}`).expect(t, 404)
		s.sh(t, "mkdir -p w/old; touch w/one")
		all, one := watch("w", true), watch("w/one", false)
		s.sh(t, "cd w; echo > old/a; chmod 600 old/a; mv old/a b; rm b; mkdir -p c/d; touch c/d/e")
		expect(t, all, "created /old/a", "modified /old/a", "chmod /old/a", "renamed /old/a", "created /b", "removed /b", "created /c/d/e")
		s.sh(t, "mv w/c away; touch away/d/unseen")
		check(t, s.home().Write(bounded(t), apiv1.FileWrite{Path: "w/one"}))
		expect(t, all, "renamed /c", "modified /one")
		expect(t, one, "modified /one")

		s.wait(t, http.MethodPost, s.path()+":pause", "")
		s.wait(t, http.MethodPost, s.path()+":wake", "")
		expect(t, all, "file_watch_restarted ")
		s.sh(t, "rm -r w")
		expect(t, all, "removed /one", "removed ")
		_, err := all.Next()
		equal(t, "the end of a watch whose directory is gone", err, io.EOF)

		last := watch(".", false)
		check(t, s.api.Delete(bounded(t), s.id))
		_, err = last.Next()
		equal(t, "the end of one whose sandbox is", refusal(err).Detail("resource"), "sandbox")
	})
}

// onTerminal runs a command with a terminal as its stderr, and returns what that shows.
func onTerminal(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	defer screen.Close()
	check(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	check(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	command.Stderr, command.Env = terminal, append(command.Env, "TERM=xterm")
	check(t, errors.Join(command.Start(), terminal.Close()))
	shown, _ := io.ReadAll(screen) // it ends with EIO
	check(t, command.Wait())
	return string(shown)
}

func TestCopyingByCLI(t *testing.T) {
	s, dir := sharedHost(t).plain(t), t.TempDir()
	command := func(args ...string) *exec.Cmd {
		command := prepare(t, s.data, append([]string{testhost.Program("hutch")}, args...)...)
		command.Dir, command.Stdin = dir, strings.NewReader("piped")
		return command
	}
	run := func(args ...string) result { return finish(t, command(args...)) }
	cp := func(from, to string) { equal(t, "cp "+from+" "+to, run("cp", from, to), result{}) }
	local := func(text string) string {
		out, err := exec.Command("sh", "-ec", "cd "+dir+"; "+text).CombinedOutput()
		check(t, err)
		return strings.TrimSpace(string(out))
	}
	local("mkdir -p project/src project/empty; echo 'echo ran' > project/src/run; chmod 755 project/src/run; ln -s src/run project/link")
	id := s.id + ":"

	s.wait(t, http.MethodPost, s.path()+":pause", "")
	cp("project", id)
	cp("project", id+"renamed")
	cp("project/.", id+"renamed/src")
	cp("project/link", id+"new/")
	cp("-", id+"note")
	equal(t, "what arrived", s.sh(t, "project/link; renamed/link; renamed/src/link; new/link; cat note"), "ran\nran\nran\nran\npiped")
	cp(id+"project", "back")
	sameTrees(t, dir+"/project", dir+"/back")
	cp(id+"project/link", "back/empty")
	equal(t, "a file in a directory", local("back/empty/link"), "ran")
	equal(t, "stdout", run("cp", id+"note", "-"), result{"piped", "", 0})
	equal(t, "stdout by name", run("cp", id+"note", "/dev/stdout"), result{"piped", "", 0})
	local("mkfifo pipe; timeout 60 cat pipe > drained 2>&1 &")
	cp(id+"note", "pipe")
	eventually(t, "the pipe has the file", func() bool { return local("test -p pipe; cat drained") == "piped" })
	equal(t, "several in", run("cp", "project/link", "project/src", id+"~/several/"), result{})
	equal(t, "several out", run("cp", id+"several/link", id+"~/several/src", "several/"), result{})
	equal(t, "what came back", local("several/link; several/src/run"), "ran\nran")
	contains(t, "a terminal", onTerminal(t, command("cp", id+"note", ".")), "MiB/s  note")

	s.sh(t, fmt.Sprintf(`mkdir -p bad next/trap; cd bad; ln -s %s/project trap; install -m 6777 /dev/null setuid; mkfifo fifo
		touch ../next/trap/planted; truncate -s 2M ../next/large`, dir))
	cp(id+"bad", "out")
	equal(t, "what a guest may leave", local("ls out; find out -perm /6000"), "setuid\ntrap")
	for _, test := range [][]string{
		{id + "next/.", "out", "leads out of the destination"},
		{id + "next/trap", "out", "is in the way"},
		{id + "next/large", "out", "--max-copy-mib=1", "more than 1 MiB"},
		{id + "next", "limited", "--max-copy-mib=1", "more than 1 MiB"},
		{id + "missing", "out", "no such file"},
		{id + "bad/fifo", "out", "not a regular file"},
		{id + "bad", "-", `"/home/user/bad" names a directory`},
		{id + "bad/*", "out", "wildcards are not expanded"},
		{"note", id + "/etc/./", `"/etc/note": permission denied: choose another path, or another --user`},
		{id + "note", "", "a path is empty"},
		{id + "note", id + "several/link", "one", "several sources need a directory"},
		{"note", "project", id + "one", "several sources need a directory"},
		{"note", id + "note", "out", "must all be local"},
		{"a", "b", "ID:PATH"},
	} {
		got := run(append([]string{"cp"}, test[:len(test)-1]...)...)
		contains(t, fmt.Sprint(test), fmt.Sprint(got.code, " ", got.stderr), test[len(test)-1])
		equal(t, "its exit code", got.code, 1)
	}
	equal(t, "where the trap led", local("ls -A project"), "empty\nlink\nsrc")

	equal(t, "a run", run("run", "--cwd", "job", "--copy-in", "project", "--copy-in", "note:src", "--copy-out", "dist", "--copy-out", "src/note:results",
		"--", "sh", "-c", "mkdir dist; ./link > dist/log; exit 3"), result{code: 3})
	equal(t, "its results", local("cat dist/log results/note"), "ran\npiped")
	equal(t, "the home and stdout", run("run", "--cwd", "/tmp", "--copy-in", "note:~/in", "--copy-out", "/home/user/in/note:-", "true"), result{"piped", "", 0})
	for _, flag := range []string{"--copy-out=", "--copy-out=x:note", "--copy-in=-"} {
		got := run("run", flag, "echo", "ran")
		equal(t, "the output and the code with "+flag, fmt.Sprint(got.stdout, got.code), "125")
	}
	missing := run("run", "--copy-out", "missing", "--", "true")
	contains(t, "a run with no result", fmt.Sprint(missing.code, " ", missing.stderr), "125 hutch: --copy-out missing")
}
