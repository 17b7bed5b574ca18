package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"
)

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

	t.Run("permissions", func(t *testing.T) {
		s.files(t, "write", `{"path": "/root/secret", "data_base64": "", "user": "root"}`).expect(t, 200)
		s.files(t, "stat", `{"path": "/root/secret", "user": "root"}`).expect(t, 200, "entry.owner_uid", "0")
		for _, verb := range []string{"stat", "list", "read", "write", "mkdir", "remove", "rename"} {
			s.files(t, verb, `{"path": "/root/secret", "old_path": "/root/secret", "new_path": "mine", "length": 1}`).expect(t, 403, "code", "forbidden")
		}
		s.sh(t, "touch locked; chmod 444 locked")
		s.files(t, "write", `{"path": "locked", "data_base64": "eA=="}`).expect(t, 403)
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
			{"write", `{"path": "loop"}`, 400},
			{"write", `{"path": "fifo", "append": true}`, 400},
			{"write", `{"path": "/tmp"}`, 400},
			{"write", `{"path": "x", "data_base64": "?"}`, 400},
			{"write", `{"path": "x", "mode": 2541}`, 400},
			{"write", `{"path": "no/such/file"}`, 404},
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
