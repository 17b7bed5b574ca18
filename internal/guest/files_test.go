package guest

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const entryLine = `{"path":"/f","type":"file","size_bytes":3}`

var threeBytes = reply(`{"files":{"entry":` + entryLine + `}}`)

func dataFrame(text string) []byte { return frame(wire.KindData, 0, text) }

// tarOf reads "NAME/" as a directory, "NAME>TARGET" as a symbolic link, "NAME=TARGET" as a hard one and "NAME!" as a device.
func tarOf(names ...string) string {
	var out strings.Builder
	archive := tar.NewWriter(&out)
	for _, name := range names {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o7777, Uid: 7}
		if at := strings.IndexAny(name, ">=!"); at >= 0 {
			header.Typeflag = map[byte]byte{'>': tar.TypeSymlink, '=': tar.TypeLink, '!': tar.TypeChar}[name[at]]
			header.Name, header.Linkname = name[:at], name[at+1:]
		} else if strings.HasSuffix(name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			panic(err)
		}
	}
	_ = archive.Close() // a builder takes everything
	return out.String()
}

func sendsTree(names ...string) agent { return says(accepted, dataFrame(tarOf(names...)), dataEnd) }

func TestHostileAgentOnFiles(t *testing.T) {
	const broken, silent = "", "guest_unresponsive"
	stat := func(t *testing.T, c *Client) error {
		_, err := c.Stat(t.Context(), wire.File{})
		return err
	}
	list := func(t *testing.T, c *Client) error {
		_, _, err := c.List(t.Context(), wire.File{}, 1)
		return err
	}
	get := func(t *testing.T, c *Client) error {
		return c.Get(t.Context(), wire.File{}, wire.Span{}, func(info wire.FileInfo, content io.Reader) error {
			all, err := io.ReadAll(content)
			if int64(len(all)) >= info.SizeBytes {
				t.Errorf("a reader who counts would take %q for the file", all)
			}
			return err
		})
	}
	getTree := func(t *testing.T, c *Client) error {
		var out bytes.Buffer
		err := c.GetTree(t.Context(), wire.File{}, func(int64) io.Writer { return &out })
		if bytes.HasSuffix(out.Bytes(), make([]byte, 1024)) {
			t.Error("the archive has an end")
		}
		return err
	}
	put := func(t *testing.T, c *Client) error {
		return c.Put(t.Context(), wire.File{}, wire.FilesRequest{}, endless{})
	}
	watch := func(t *testing.T, c *Client) error {
		return c.Watch(t.Context(), wire.File{}, wire.FilesRequest{Recursive: false}, func() {}, func(wire.FileEvent) error { return nil })
	}
	for name, test := range map[string]struct {
		call   func(*testing.T, *Client) error
		agent  agent
		reason string
	}{
		"no entry":           {stat, says(accepted), broken},
		"negative size":      {stat, says(reply(`{"files":{"entry":{"path":"/f","type":"file","size_bytes":-1}}}`)), broken},
		"heartbeat flood":    {stat, says(bytes.Repeat(heartbeat, 1000)), broken},
		"relative path":      {list, says(accepted, dataFrame(`{"path":"f","type":"file"}`+"\n"), dataEnd), broken},
		"half a line":        {list, says(accepted, dataFrame(entryLine), dataEnd), broken},
		"endless line":       {list, says(accepted, bytes.Repeat(dataFrame(strings.Repeat(" ", 60_000)), 2)), broken},
		"list with no end":   {list, saysLast(accepted, dataFrame(entryLine+"\n")), broken},
		"short file":         {get, says(threeBytes, dataFrame("ab"), dataEnd), broken},
		"long file":          {get, says(threeBytes, dataFrame("abcd"), dataEnd), broken},
		"file with no end":   {get, says(threeBytes, dataFrame("abc")), silent},
		"empty frame":        {get, says(threeBytes, dataFrame("")), broken},
		"early confirmation": {put, says(accepted, accepted), broken},
		"takes no data":      {put, says(accepted), silent},
		"unknown event":      {watch, says(accepted, dataFrame(`{"path":"/f","kind":"\n"}`+"\n")), broken},

		"tree cut between entries": {getTree, says(accepted, dataFrame(tarOf("./", "./a")[:1024]), dataEnd), broken},
		"tree with no end":         {getTree, says(accepted, dataFrame(tarOf("./"))), silent},
		"tree that goes on":        {getTree, says(accepted, dataFrame(tarOf("./")+"more"), dataEnd), broken},
		"link for the root":        {getTree, sendsTree(".>/etc"), broken},
		"dots":                     {getTree, sendsTree("./", "./../a"), broken},
		"absolute name":            {getTree, sendsTree("./", "/a"), broken},
		"through a link":           {getTree, sendsTree("./", "./a>/etc", "./a/b"), broken},
		"through an earlier link":  {getTree, sendsTree("./", "./a>/etc", "./b/", "./a/b"), broken},
		"a name twice":             {getTree, sendsTree("./", "./a>/etc", "./a/"), broken},
		"hard link":                {getTree, sendsTree("./", "./a=/etc/passwd"), broken},
		"device":                   {getTree, sendsTree("./", "./a!"), broken},
	} {
		t.Run(name, func(t *testing.T) {
			test.agent.run(t, func(t *testing.T, c *Client) { expectClass(t, test.call(t, c), errs.Guest, test.reason) })
		})
	}
}

func TestAnEndlessListIsCut(t *testing.T) {
	agent(func(stream *wire.Stream, _ wire.Request) {
		for _, err := stream.Write(accepted); err == nil; {
			_, err = stream.Write(dataFrame(strings.Repeat(entryLine+"\n", 1000)))
		}
	}).run(t, func(t *testing.T, c *Client) {
		if entries, truncated, err := c.List(t.Context(), wire.File{}, 1); len(entries) != wire.MaxListed || !truncated || err != nil {
			t.Errorf("got %d entries, %t, %v", len(entries), truncated, err)
		}
	})
}

func TestHeartbeatsKeepASlowCallOpen(t *testing.T) {
	agent(func(stream *wire.Stream, _ wire.Request) {
		for range 3 * silenceLimit / wire.HeartbeatInterval {
			time.Sleep(wire.HeartbeatInterval)
			_, _ = stream.Write(heartbeat)
		}
		_, _ = stream.Write(accepted)
	}).run(t, func(t *testing.T, c *Client) {
		must(t, c.ChangeFile(t.Context(), wire.OpRemove, wire.File{}, wire.FilesRequest{}))
	})
}

type stalled struct{ *io.PipeReader }

func (s stalled) Interrupt() { _ = s.Close() }

func TestARefusalEndsAnUploadThatHasStalled(t *testing.T) {
	says(accepted, diskFull).run(t, func(t *testing.T, c *Client) {
		content, _ := io.Pipe()
		expectClass(t, c.Put(t.Context(), wire.File{}, wire.FilesRequest{}, stalled{content}), errs.Precondition, "disk_full")
	})
}

type broken struct{ interrupted bool }

func (*broken) Read([]byte) (int, error) { return 0, io.ErrClosedPipe }
func (b *broken) Interrupt()             { b.interrupted = true }

// Or the reply to its request would wait for the rest of the body.
func TestAnUploadWhoseSendingEndsFirstIsInterruptedToo(t *testing.T) {
	says(accepted).run(t, func(t *testing.T, c *Client) {
		content := &broken{}
		if err := c.Put(t.Context(), wire.File{}, wire.FilesRequest{}, content); err == nil || !content.interrupted {
			t.Errorf("got %v, and interrupted is %t", err, content.interrupted)
		}
	})
}

type exhaustible struct {
	io.Reader
	err error
}

func (e *exhaustible) Read(p []byte) (n int, err error) {
	n, e.err = e.Reader.Read(p)
	return n, e.err
}

// FuzzRelayTree checks what GetTree promises of all that it writes, also before a failure.
func FuzzRelayTree(f *testing.F) {
	f.Add(tarOf("./", "./a/", "./a/b", "./a.b>/etc", "./c/", "./c/"+strings.Repeat("é", 100)))
	f.Add(tarOf("./", "./a>..", "./a/b"))
	f.Fuzz(func(t *testing.T, sent string) {
		var relayed bytes.Buffer
		in := &exhaustible{Reader: strings.NewReader(sent)}
		_ = relayTree(&relayed, in, func() bool { return in.err != nil }) // most are refused
		kinds := map[string]byte{}
		for archive := tar.NewReader(&relayed); ; {
			h, err := archive.Next()
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			must(t, err)
			name := path.Clean(h.Name)
			inPlace := kinds[name] == 0 && path.Base(name) != ".." && (name == "." || kinds[path.Dir(name)] == tar.TypeDir)
			if !inPlace || h.Mode > 0o777 || h.Uid != 0 || !slices.Contains([]byte{tar.TypeReg, tar.TypeSymlink, tar.TypeDir}, h.Typeflag) {
				t.Fatalf("it passed on %+v", h)
			}
			kinds[name] = h.Typeflag
		}
	})
}
