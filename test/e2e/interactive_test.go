package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestWaysToShowASocketItsToken(t *testing.T) {
	s := sharedHost(t).plain(t)
	session := s.session(t, "process", `{"command":["echo","hi"]}`)
	token := session.get("attach.token")
	for first, code := range map[string]string{
		`{"type":"attach","token":"` + s.token + `"}`: "invalid_token",
		`{"type":"attach","token":"dpt_0"}`:           "invalid_token",
		`{"type":"input","token":"` + token + `"}`:    "attach_required",
		`{`: "backend_stream_error",
	} {
		socket := s.dial(t, session, nil)
		socket.send(t, "%s", first)
		events := socket.until(t, "closed")
		equal(t, first, names(events)+" "+last(events, "error", "code"), "error closed "+code)
	}
	s.call(t, http.MethodGet, s.path()+"/sessions/"+session.get("id"), "").expect(t, http.StatusOK, "state", "pending")
	for _, options := range []*websocket.DialOptions{{HTTPHeader: http.Header{"Authorization": {"Bearer " + token}}}, {Subprotocols: []string{token}}} {
		text, _ := output(s.dial(t, session, options).until(t, "closed"))
		equal(t, "the output", text, "hi\n")
	}
}

func TestSignalsPassInputThatIsNotRead(t *testing.T) {
	s := sharedHost(t).plain(t)
	socket := s.open(t, s.session(t, "process", `{"command":["sleep","600"],"stdin":true}`))
	for seq := range 4 {
		socket.input(t, seq, strings.Repeat("x", 500<<10))
	}
	socket.send(t, `{"type":"resize","cols":1,"rows":1}`)
	equal(t, "a resize with no terminal", last(socket.until(t, "error"), "error", "code"), "invalid_resize")
	socket.send(t, `{"type":"signal","seq":9,"signal":15}`)
	events := socket.until(t, "process_exited")
	contains(t, "the acknowledgements", acknowledged(events), "control_accepted 9;")
	equal(t, "the exit code", last(events, "process_exited", "exit_code"), "143")
}

func TestASocketCarriesBinaryDataOnlyOnRequest(t *testing.T) {
	const input = "\x04\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x02\xfb\xff"
	s := sharedHost(t).plain(t)
	sendOn := func(binary bool, message string) socket {
		session := s.session(t, "process", `{"command":["sh","-c","head -c 2 | od -An -tx1 | grep -q 'fb ff'"],"stdin":true}`)
		socket := s.dial(t, session, nil)
		socket.send(t, `{"type":"attach","token":%q,"binary":%t}`, session.get("attach.token"), binary)
		equal(t, "its answer", last(socket.until(t, "process_started"), "attached", "binary") == "true", binary)
		check(t, socket.conn.Write(socket.ctx, websocket.MessageBinary, []byte(message)))
		return socket
	}
	events := sendOn(true, input).until(t, "closed")
	equal(t, "the result", acknowledged(events)+last(events, "process_exited", "exit_code"), "input_accepted 7;0")
	equal(t, "unasked", last(sendOn(false, input).until(t, "closed"), "error", "code"), "binary_client_frames_not_supported")
	for _, message := range []string{input[:len(input)-1], input + "!", "\x02" + input[1:]} {
		contains(t, "the refusal", last(sendOn(true, message).until(t, "closed"), "error", "message"), "a binary message")
	}
}

func TestEventsCarryNoInput(t *testing.T) {
	s := sharedHost(t).plain(t)
	equal(t, "cat", last(s.attach(t, s.session(t, "process", `{"command":["cat"],"stdin":true}`), "").until(t, ""), "process_exited", "exit_code"), "0")
	terminal := s.session(t, "terminal", `{}`)
	s.call(t, http.MethodGet, "/v1/sessions/"+terminal.get("id")+"/events", "", "Authorization", "Bearer "+terminal.get("attach.token")).
		expect(t, http.StatusBadRequest, "error.details.0.value", "pty")
}

func TestRevokingEndsTheSocketAndNotTheCommand(t *testing.T) {
	s := sharedHost(t).plain(t)
	session := s.session(t, "process", `{"command":["sleep","600"]}`)
	socket, path := s.open(t, session), s.path()+"/sessions/"+session.get("id")
	s.call(t, http.MethodDelete, s.plain(t).path()+"/sessions/"+session.get("id"), "").expect(t, http.StatusNotFound)
	s.call(t, http.MethodDelete, path, "").expect(t, http.StatusOK, "state", "revoked")
	equal(t, "why it ended", last(socket.until(t, "closed"), "error", "details.0.value"), "session_ended")
	s.call(t, http.MethodPost, path+":attach", "").expect(t, http.StatusConflict)
	s.sh(t, "pgrep -x sleep")
}

func TestInputArrivesOnceAcrossSuspensionsAndRestarts(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	s, input := h.plain(t), make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(input)
	request := script("echo ready; head -c 1000000; until [ -e go ]; do sleep .1; done; cat")
	request.Stdin = true
	command, err := h.api.CreateCommand(bounded(t), s.id, request)
	check(t, err)
	var interacting sync.WaitGroup
	echoed := &transcript{}
	interacting.Go(func() {
		if exit, err := command.Interact(bounded(t), client.Streams{Stdin: bytes.NewReader(input), Stdout: echoed}); err != nil || exit.ExitCode != 0 {
			t.Errorf("the command ended with %+v, %v", exit, err)
		}
	})
	// A piece is now stuck halfway into the command's pipe.
	eventually(t, "the first part", func() bool { return len(echoed.String()) > 1000000 })
	check(t, s.api.Suspend(bounded(t), s.id))
	h.kill()
	h.again(t)
	check(t, s.api.Wake(bounded(t), s.id, apiv1.WakeRequest{}))
	s.sh(t, "touch go")
	interacting.Wait()
	equal(t, "the digest", sha256.Sum256([]byte(echoed.String())), sha256.Sum256(append([]byte("ready\n"), input...)))
	check(t, s.api.Delete(bounded(t), s.id))
}

func TestExecInAPipelineAndInTheBackground(t *testing.T) {
	s := sharedHost(t).plain(t)
	piped := func(input io.Reader, args ...string) result {
		command := prepare(t, s.data, append([]string{testhost.Program("hutch")}, args...)...)
		command.Stdin = input
		return finish(t, command)
	}
	equal(t, "exec -i", piped(strings.NewReader("b\n\xff\na\n"), "exec", "-i", s.id, "--", "sort"), result{stdout: "a\nb\n\xff\n"})
	equal(t, "run -i", piped(strings.NewReader("print(6 * 7)"), "run", "-i", "--", "python"), result{stdout: "42\n"})
	endless, err := os.Open("/dev/zero")
	check(t, err)
	defer endless.Close()
	equal(t, "endless input", piped(endless, "exec", "-i", s.id, "--", "head", "-c2"), result{stdout: "\x00\x00"})

	id := strings.TrimSpace(hutch(t, s.data, "exec", "-d", "-i", s.id, "--", "sh", "-c", "echo waiting; read line; echo got $line; exit 3").stdout)
	contains(t, "ps", hutch(t, s.data, "ps", s.id).stdout, id)
	equal(t, "attach", piped(strings.NewReader("it\n"), "attach", "-i", s.id, id), result{stdout: "waiting\ngot it\n", code: 3})
	equal(t, "a detached program that is missing", hutch(t, s.data, "exec", "-d", s.id, "--", "no-such-program").code, 127)
}

func TestShellInARealTerminal(t *testing.T) {
	s := sharedHost(t).plain(t)
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(t, err)
	keyboard := os.NewFile(uintptr(fd), "terminal")
	defer keyboard.Close()
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	check(t, err)
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	defer terminal.Close()
	resize := func(rows uint16) {
		check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: 120}))
	}
	resize(31)
	before, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	check(t, err)

	shell := prepare(t, s.data, testhost.Program("hutch"), "shell", s.id)
	shell.Stdin, shell.Stdout, shell.Stderr = terminal, terminal, terminal
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, shell.Start())
	screen := &transcript{}
	go func() { _, _ = io.Copy(screen, keyboard) }()
	typeAndSee := func(keys, want string) {
		t.Helper()
		seen := len(screen.String())
		_, err := keyboard.WriteString(keys)
		check(t, err)
		eventually(t, want, func() bool { return strings.Contains(screen.String()[seen:], want) })
	}
	typeAndSee("", "$ ")
	typeAndSee("echo $TERM $(stty size) $(tty | cut -c-8)\r", "xterm-256color 31 120 /dev/pts")
	resize(42)
	typeAndSee("until [ \"$(stty size)\" = '42 120' ]; do sleep .1; done; echo re$((1))sized\r", "re1sized")
	typeAndSee("sh -c 'echo as$((1))leep; exec sleep 600'\r", "as1leep")
	typeAndSee("\x03", "$ ")
	typeAndSee("echo status $?\r", "status 130")
	typeAndSee("exit 7\r", "")
	_ = shell.Wait() // the code says it
	equal(t, "the exit code", shell.ProcessState.ExitCode(), 7)
	after, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	check(t, err)
	equal(t, "the terminal's modes", *after, *before)
}
