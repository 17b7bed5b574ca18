package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	maxReadBytes = 32 << 10
	// maxSkipBytes bounds the search for a line.
	maxSkipBytes = 64 << 20
	maxEditBytes = 4 << 20
	// maxImageBytes is within what models' APIs take, also as base64.
	maxImageBytes = 3 << 20
	// sniffBytes are all that http.DetectContentType looks at.
	sniffBytes = 512
)

var imageTypes = []string{apiv1.MediaPNG, apiv1.MediaJPEG, "image/gif", "image/webp"}

// imageType goes by the bytes, since a model's API refuses a whole conversation for one image that is not what it is said to be.
func imageType(start []byte) (mediaType string, isImage bool) {
	mediaType = http.DetectContentType(start)
	return mediaType, slices.Contains(imageTypes, mediaType)
}

// isWhole tells an image from one that is still being written, or from text that starts like one, which those APIs refuse too.
func isWhole(data []byte, mediaType string) bool {
	switch mediaType {
	case apiv1.MediaPNG:
		return bytes.Contains(data, []byte("IEND\xaeB`\x82"))
	case apiv1.MediaJPEG:
		return bytes.Contains(data, []byte("\xff\xd9"))
	case "image/gif":
		return bytes.HasSuffix(bytes.TrimRight(data, "\x00\r\n"), []byte("\x00;"))
	default: // a RIFF file starts with its name, and the size of the rest
		return int64(binary.LittleEndian.Uint32(data[4:])) <= int64(len(data[8:]))
	}
}

type readArguments struct {
	Path      string `json:"path" jsonschema:"Absolute, or relative to where commands start."`
	StartLine int    `json:"start_line,omitempty" jsonschema:"The first line to return, counted from 1."`
	MaxLines  int    `json:"max_lines,omitempty"`
	Offset    int64  `json:"offset,omitempty" jsonschema:"The byte to start at, in place of start_line."`
}

func readFile(ctx context.Context, s sandbox, a readArguments) (_ reply, err error) {
	var file *client.Download
	switch {
	case a.StartLine < 0, a.MaxLines < 0, a.Offset < 0:
		err = errors.New("start_line, max_lines and offset cannot be negative")
	case a.Offset > 0 && a.StartLine > 1:
		err = errors.New("give start_line or offset, not both")
	case a.Offset > 0:
		file, err = s.files().DownloadRange(ctx, a.Path, a.Offset, math.MaxInt64)
	default:
		file, err = s.files().Download(ctx, a.Path)
	}
	if err != nil {
		return reply{}, err
	}
	defer file.Close()
	content := bufio.NewReader(file)
	start, err := content.Peek(sniffBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return reply{}, err
	}
	switch mediaType, isImage := imageType(start); {
	case a.Offset > 0:
	case isImage:
		return readImage(content, mediaType)
	case bytes.IndexByte(start, 0) >= 0:
		return reply{}, fmt.Errorf("the file is neither text nor an image, but %d bytes of %s: look at it with a command", file.SizeBytes, mediaType)
	}
	return readText(content, a, a.Offset+file.SizeBytes)
}

func readImage(content io.Reader, mediaType string) (reply, error) {
	data, err := io.ReadAll(io.LimitReader(content, maxImageBytes+1))
	switch {
	case err != nil:
		return reply{}, err
	case len(data) > maxImageBytes:
		return reply{}, fmt.Errorf("the image has over %d MiB: make a smaller copy", maxImageBytes>>20)
	case !isWhole(data, mediaType):
		return reply{}, fmt.Errorf("the file starts as %s does, but is not a whole image: look at it with a command", mediaType)
	}
	answer := reply{images: []*sdk.ImageContent{{MIMEType: mediaType, Data: data}}}
	answer.note("%s, %d bytes", mediaType, len(data))
	return answer, nil
}

// readText takes content that begins at the offset.
func readText(content *bufio.Reader, a readArguments, fileBytes int64) (reply, error) {
	at := a.Offset
	for line := 1; line < a.StartLine; {
		skipped, err := content.ReadSlice('\n')
		switch at += int64(len(skipped)); {
		case at > maxSkipBytes:
			return reply{}, fmt.Errorf("line %d is not within the first %d MiB: give an offset", a.StartLine, maxSkipBytes>>20)
		case err == nil:
			line++
		case errors.Is(err, io.EOF):
			return reply{}, fmt.Errorf("the file ends at line %d", line)
		case !errors.Is(err, bufio.ErrBufferFull):
			return reply{}, err
		}
	}
	text, err := io.ReadAll(io.LimitReader(content, maxReadBytes+1))
	if err != nil {
		return reply{}, err
	}
	read := len(text)
	if read > maxReadBytes {
		text = wholeStart(text[:maxReadBytes])
	}
	if lines := bytes.SplitAfter(text, []byte("\n")); a.MaxLines > 0 && len(lines) > a.MaxLines {
		text = bytes.Join(lines[:a.MaxLines], nil)
	}
	answer := reply{text: string(text)}
	if read == 0 {
		answer.note("there is nothing here: the file has %d bytes", at)
	} else if len(text) < read {
		answer.note("the file has %d bytes: read on with offset %d", fileBytes, at+int64(len(text)))
	}
	return answer, nil
}

type writeArguments struct {
	Path    string `json:"path" jsonschema:"Absolute, or relative to where commands start."`
	Content string `json:"content"`
}

func writeFile(ctx context.Context, s sandbox, a writeArguments) (reply, error) {
	// It would make a directory of that name, and `rm -r ~` is the obvious way to be rid of one.
	if first, _, _ := strings.Cut(a.Path, "/"); first == "~" {
		return reply{}, errors.New("only a shell knows ~: give an absolute path, or one relative to where commands start")
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.files().Write(ctx, apiv1.FileWrite{Path: a.Path, Data: []byte(a.Content)}); err != nil {
		return reply{}, err
	}
	return say("Wrote %d bytes to %s.", len(a.Content), a.Path), nil
}

type editArguments struct {
	Path       string `json:"path" jsonschema:"Absolute, or relative to where commands start."`
	OldText    string `json:"old_text" jsonschema:"Exactly as in the file, with its spaces and line ends."`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all,omitempty"`
}

func editFile(ctx context.Context, s sandbox, a editArguments) (reply, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	file, err := s.files().Download(ctx, a.Path)
	if err != nil {
		return reply{}, err
	}
	defer file.Close()
	before, err := io.ReadAll(io.LimitReader(file, maxEditBytes+1))
	if err != nil {
		return reply{}, err
	}
	after, places, err := a.apply(string(before))
	if err == nil {
		err = s.files().Write(ctx, apiv1.FileWrite{Path: a.Path, Data: []byte(after)})
	}
	if err != nil {
		return reply{}, err
	}
	return say("Edited %s. Replacements: %d.", a.Path, places), nil
}

func (a editArguments) apply(text string) (edited string, places int, err error) {
	places = strings.Count(text, a.OldText)
	switch {
	case a.OldText == "":
		err = errors.New("old_text is empty: to make or replace a whole file, use write_file")
	case max(len(text), len(text)+places*(len(a.NewText)-len(a.OldText))) > maxEditBytes:
		err = fmt.Errorf("the file has, or would have, over %d MiB: change it with a command", maxEditBytes>>20)
	case places == 0 && strings.Contains(strings.ReplaceAll(text, "\r\n", "\n"), a.OldText):
		err = errors.New(`old_text is not in the file, whose lines end in \r\n`)
	case places == 0:
		err = errors.New("old_text is not in the file: read that again, and copy the text with its spaces")
	case !a.ReplaceAll && strings.Index(text, a.OldText) != strings.LastIndex(text, a.OldText):
		err = errors.New("old_text is in the file more than once: add some of the text around it, or set replace_all")
	default:
		edited = strings.ReplaceAll(text, a.OldText, a.NewText)
	}
	return edited, places, err
}

type listArguments struct {
	Path  string `json:"path,omitempty" jsonschema:"The default is where commands start."`
	Depth int    `json:"depth,omitempty" jsonschema:"How many levels to list. The default is 1."`
}

func listFiles(ctx context.Context, s sandbox, a listArguments) (reply, error) {
	listing, err := s.files().List(ctx, cmp.Or(a.Path, "."), a.Depth)
	if err != nil {
		return reply{}, err
	}
	lines := s.newOutput(ctx)
	for _, entry := range listing.Entries {
		switch {
		case entry.FileType == apiv1.FileDirectory:
			fmt.Fprintf(lines, "%s/\n", entry.Path)
		case entry.SymlinkTarget != nil:
			fmt.Fprintf(lines, "%s -> %s\n", entry.Path, *entry.SymlinkTarget)
		default:
			fmt.Fprintf(lines, "%s (%d bytes)\n", entry.Path, entry.SizeBytes)
		}
	}
	answer := lines.finish()
	if listing.Truncated {
		answer.note("there are more than these %d: list less at once", len(listing.Entries))
	} else if len(listing.Entries) == 0 {
		answer.note("the directory is empty")
	}
	return answer, nil
}
