package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// TestSmoke makes the calls of SPACE's REST smoke script, in its order.
func TestSmoke(t *testing.T) {
	h := sharedHost(t)
	created := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"seed:latest","resources":null,"metadata":{"b":true,"s":"x","n":7}}`).
		expect(t, http.StatusAccepted)
	s := sandbox{h, created.get("sandbox_id")}
	h.wait(t, http.MethodPost, s.path()+":start", "{}").expect(t, http.StatusAccepted, "operation.kind", "start_sandbox")
	h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK, "state", "running", "metadata", "map[b:true n:7 s:x]")

	smokeFiles(t, s)
	smokeEvents(t, s)
	smokeSockets(t, s)

	for _, actions := range [][2]string{{"pause", "resume"}, {"suspend", "restore"}} {
		for _, action := range actions {
			h.wait(t, http.MethodPost, s.path()+":"+action, "{}").expect(t, http.StatusAccepted, "operation.result.action", action)
		}
		equal(t, "the file after "+actions[1], smokeRead(t, s, "/home/user/smoke/kept"), "hello")
	}
	h.wait(t, http.MethodDelete, s.path(), "")
	h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusNotFound)
}

func smokeRead(t *testing.T, s sandbox, path string) string {
	response := s.send(t, http.MethodPost, s.path()+"/files:read", `{"path":"`+path+`","offset":0,"length":4096}`)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return string(text)
}

func smokeFiles(t *testing.T, s sandbox) {
	verb := func(name, body string) reply { return s.call(t, http.MethodPost, s.path()+"/files:"+name, body) }
	verb("stat", `{"path":"/home/user"}`).expect(t, http.StatusOK, "entry.file_type", "directory")
	verb("mkdir", `{"path":"/home/user/smoke"}`).expect(t, http.StatusOK, "ok", "true")
	for _, name := range []string{"a", "b"} {
		verb("write", `{"path":"/home/user/smoke/`+name+`","data_base64":"aGVsbG8="}`).expect(t, http.StatusOK, "bytes_written", "5")
	}
	equal(t, "the file", smokeRead(t, s, "/home/user/smoke/a"), "hello")
	verb("rename", `{"old_path":"/home/user/smoke/a","new_path":"/home/user/smoke/kept"}`).expect(t, http.StatusOK)
	verb("remove", `{"path":"/home/user/smoke/b"}`).expect(t, http.StatusOK)
	verb("list", `{"path":"/home/user/smoke"}`).expect(t, http.StatusOK, "entries.0.path", "/home/user/smoke/kept", "entries.1", "<nil>")

	verb("write", `{"path":"/root/note","data_base64":"","user":"root"}`).expect(t, http.StatusOK)
	verb("stat", `{"path":"/root/note","user":"root"}`).expect(t, http.StatusOK, "entry.owner_uid", "0")
	for _, name := range []string{"stat", "mkdir", "write"} {
		verb(name, `{"path":"/root/note","data_base64":""}`).expect(t, http.StatusForbidden)
	}
}

func smokeEvents(t *testing.T, s sandbox) {
	command := s.call(t, http.MethodPost, s.path()+"/commands", `{"command":["sh","-lc","printf out; printf err >&2; exit 6"]}`)
	events := s.attach(t, command, "").until(t, "")
	streams := map[string]string{}
	for _, e := range events {
		streams[e.name] += e.bytes()
	}
	equal(t, "the result", streams["stdout"]+" "+streams["stderr"]+" "+last(events, "process_exited", "exit_code"), "out err 6")
	_, lastID := output(events)
	events = s.attach(t, command, lastID).until(t, "")
	equal(t, "after the exit", names(events)+" "+last(events, "process_exited", "exit_code"), "attached process_started process_exited closed 6")
}

func smokeSockets(t *testing.T, s sandbox) {
	plain := s.session(t, "process", `{"command":["echo","plain"]}`)
	text, _ := output(s.open(t, plain).until(t, "process_exited"))
	equal(t, "a plain session's output", text, "plain\n")

	// The input itself ends the command.
	reading := s.open(t, s.session(t, "process", `{"command":["head","-n1"],"stdin":true}`))
	reading.input(t, 0, "line\n")
	reading.send(t, `{"type":"close_stdin","seq":1}`)
	reading.send(t, `{"type":"heartbeat","seq":2}`)
	events := reading.until(t, "process_exited")
	text, _ = output(events)
	equal(t, "before the exit", text+acknowledged(events), "line\ninput_accepted 0;control_accepted 1;control_accepted 2;")

	terminal := s.session(t, "terminal", `{"command":[],"size":{"cols":100,"rows":30}}`)
	shell := s.open(t, terminal)
	shell.input(t, 1, "stty size; exit 4\n")
	shell.send(t, `{"type":"heartbeat","seq":2}`)
	events = shell.until(t, "process_exited")
	text, _ = output(events)
	contains(t, "the terminal", text, "30 100\r\n")
	equal(t, "before the exit", acknowledged(events)+last(events, "process_exited", "exit_code"), "input_accepted 1;control_accepted 2;4")

	for kind, session := range map[string]reply{"process": plain, "terminal": terminal} {
		page := s.call(t, http.MethodGet, s.path()+"/sessions?kind="+kind, "").expect(t, http.StatusOK, "data.0.attach", "<nil>")
		contains(t, "the list", page.text, session.get("id"))
		equal(t, "those of its kind", strings.Count(page.text, `"kind":"`+kind), strings.Count(page.text, `"kind":`))
	}
}
