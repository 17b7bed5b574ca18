package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// Suspended guests speak what this file spells out, and outlive upgrades of the host. If a test here fails, change the
// code, or add a version: never change the expected bytes.

func TestVersion1Constants(t *testing.T) {
	for _, test := range []struct {
		got  any
		want string
	}{
		{[]any{EnvChannel, EnvProbe, ChannelSerial, ChannelVsock, VsockPort}, "[HUTCH_CHANNEL HUTCH_PROBE serial vsock 52]"},
		{[]any{MaxDataBytes, MaxStreams, HeartbeatInterval, muxConfig(0).InitialStreamWindowSize}, "[65536 1024 5s 262144]"},
		{
			[]Kind{KindRequest, KindReply, KindStdout, KindStderr, KindGap, KindExit, KindHeartbeat, KindData, KindEnd},
			"[1 2 3 4 5 6 7 8 9]",
		},
		{
			[]Op{OpConfigure, OpFreeze, OpStart, OpAttach, OpStdin, OpProcess, OpProcesses, OpSignal, OpKill, OpWriteFile, OpReadFile},
			"[configure freeze start attach stdin process processes signal kill write_file read_file]",
		},
		{
			[]Reason{
				ReasonUnknownUser, ReasonBadDirectory, ReasonProgramNotFound, ReasonNotExecutable, ReasonUnknownProcess,
				ReasonProcessExited, ReasonTooManyProcesses, ReasonPathNotFound, ReasonPermissionDenied, ReasonNotAFile,
				ReasonDiskFull, ReasonUnsupported, ReasonFailed,
			},
			"[unknown_user bad_directory program_not_found program_not_executable unknown_process process_exited " +
				"too_many_processes path_not_found permission_denied not_a_file disk_full unsupported failed]",
		},
	} {
		if got := fmt.Sprint(test.got); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestVersion1Messages(t *testing.T) {
	pinMessage(t, Request{Op: OpFreeze}, `{"op":"freeze"}`)
	pinMessage(t, Request{Op: OpSignal, ProcessID: "p", Limit: 1, AfterSeq: 2, Signal: 3, ToGroup: true, Flush: true},
		`{"op":"signal","process_id":"p","limit":1,"after_seq":2,"signal":3,"to_group":true,"flush":true}`)
	pinMessage(t, Request{Op: OpConfigure, Settings: &Settings{Hostname: "h", UnixNano: 1, Entropy: []byte{0xfb}, Address: "a", Gateway: "g"}},
		`{"op":"configure","settings":{"hostname":"h","unix_nano":1,"entropy":"+w==","address":"a","gateway":"g"}}`)
	pinMessage(t, Request{Op: OpStart, Command: &Command{
		ID: "p", Argv: []string{"sh"}, Env: map[string]string{"A": "b"}, Dir: "d", User: "u",
		Timeout: time.Second, NoNewPrivileges: true, Stdin: true,
	}}, `{"op":"start","command":{"id":"p","argv":["sh"],"env":{"A":"b"},"dir":"d","user":"u",`+
		`"timeout_ns":1000000000,"no_new_privileges":true,"stdin":true}}`)
	pinMessage(t, Request{Op: OpWriteFile, File: &File{Path: "f", Dir: "d", User: "u", Mode: 0o644}},
		`{"op":"write_file","file":{"path":"f","dir":"d","user":"u","mode":420}}`)

	pinMessage(t, Reply{}, `{}`)
	pinMessage(t, Reply{Failure: &Failure{Reason: ReasonFailed, Message: "m"}}, `{"failure":{"reason":"failed","message":"m"}}`)
	pinMessage(t, Reply{More: true, Processes: []Process{{ID: "p", PID: 7, Argv: []string{"sh"}, Dir: "d", User: "u", Exit: &Exit{
		Code: 1, Signal: 2, TimedOut: true, EndedUnixNano: 3, WallTime: 4, CPUTime: 5, PeakMemoryBytes: 6,
	}}}}, `{"processes":[{"id":"p","pid":7,"argv":["sh"],"dir":"d","user":"u","exit":{"code":1,"signal":2,"timed_out":true,`+
		`"ended_unix_nano":3,"wall_time_ns":4,"cpu_time_ns":5,"peak_memory_bytes":6}}],"more":true}`)
}

func pinMessage[M any](t *testing.T, message M, golden string) {
	t.Helper()
	if got, err := json.Marshal(message); err != nil || string(got) != golden {
		t.Errorf("got %s, %v; want %s", got, err, golden)
	}
	// Either side may know optional fields that the other does not.
	for _, text := range []string{golden, strings.Replace(golden, `{"`, `{"later":1,"`, 1)} {
		var stream bytes.Buffer
		var got M
		must(t, WriteFrame(&stream, Frame{Kind: KindReply, Payload: []byte(text)}))
		if err := ReadMessage(&stream, KindReply, &got); err != nil || !reflect.DeepEqual(got, message) {
			t.Errorf("%s was read as %+v, %v", text, got, err)
		}
	}
}

// TestVersion1Conversation plays an agent of version 1 from raw bytes, through all three layers.
func TestVersion1Conversation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, agent := net.Pipe()
		defer agent.Close()
		receive := func(n int) string {
			got := make([]byte, n)
			_, err := io.ReadFull(agent, got)
			must(t, err)
			return string(got)
		}
		expect := func(want string) {
			t.Helper()
			if got := receive(len(want)); got != want {
				t.Fatalf("the host sent %q, want %q", got, want)
			}
		}
		send := func(data string) {
			_, err := io.WriteString(agent, data)
			must(t, err)
		}

		opened := make(chan *Session)
		go func() {
			session, err := Open(t.Context(), conn)
			if err != nil {
				t.Error(err)
			}
			opened <- session
		}()
		greeting := receive(22)
		if greeting[:2] != "\xfbH" || !regexp.MustCompile(`^[0-9a-f]{20}$`).MatchString(greeting[2:]) {
			t.Fatalf("the host greeted with %q", greeting)
		}
		send(greeting[:18] + "0001")
		session := <-opened

		// A yamux header is version, type, flags, stream and length.
		expect("\x00\x02\x00\x01" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00") // ping
		stream, err := session.OpenStream(t.Context())
		must(t, err)
		expect("\x00\x01\x00\x01" + "\x00\x00\x00\x01" + "\x00\x00\x00\x00") // open stream 1

		must(t, WriteMessage(stream, KindRequest, Request{Op: OpStdin}))
		expect("\x00\x00\x00\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x1b" +
			"\x01" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x0e" + `{"op":"stdin"}`)
		must(t, WriteFrame(stream, Frame{Kind: KindData, Seq: 0x0102, Payload: []byte("a\xfb")}))
		expect("\x00\x00\x00\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x0f" +
			"\x08" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x02" + "a\xfbL")

		send("\x00\x00\x00\x02" + "\x00\x00\x00\x01" + "\x00\x00\x00\x0f" +
			"\x04" + "\x00\x00\x00\x00\x00\x00\x01\xfbL" + "\x00\x00\x00\x02" + "\xfbLH")
		if got, err := ReadFrame(stream); err != nil || !reflect.DeepEqual(got, Frame{KindStderr, 0x01fb, []byte("\xfbH")}) {
			t.Errorf("got %v, %v", got, err)
		}

		send("\xfbB")
		synctest.Wait()
		if !session.IsClosed() {
			t.Error("the session outlived the farewell")
		}
	})
}
