package mcp

import (
	"bytes"
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	// shownBytes is of the head, and of the tail.
	shownBytes    = 8 << 10
	maxSavedBytes = 32 << 20
	saveBytes     = 1 << 20
	outputFolder  = "/tmp/hutch-output"
)

// output keeps the head and the tail of what is written to it. If there is more, all goes to a file in the sandbox, where the
// model can search it. It holds little more than saveBytes, however much comes.
type output struct {
	path string
	// save adds to that file.
	save func([]byte) error

	head, tail, unsaved []byte
	total, saved        int64
	saveErr             error
}

func (s sandbox) newOutput(ctx context.Context) *output {
	o := &output{path: fmt.Sprintf("%s/%d.txt", outputFolder, s.outputs.Add(1))}
	o.save = func(data []byte) error {
		return s.files().Write(ctx, apiv1.FileWrite{Path: o.path, Data: data, Append: o.saved > 0})
	}
	return o
}

// Write never fails: output that cannot be saved must not end its command.
func (o *output) Write(p []byte) (int, error) {
	inHead := min(len(p), shownBytes-len(o.head))
	o.head = append(o.head, p[:inHead]...)
	o.tail = append(o.tail, p[max(inHead, len(p)-shownBytes):]...)
	o.tail = o.tail[max(0, len(o.tail)-shownBytes):]
	if room := maxSavedBytes - o.total; room > 0 && o.saveErr == nil {
		o.unsaved = append(o.unsaved, p[:min(int64(len(p)), room)]...)
	}
	if o.total += int64(len(p)); len(o.unsaved) >= saveBytes {
		o.flush()
	}
	return len(p), nil
}

func (o *output) flush() {
	for len(o.unsaved) > 0 && o.saveErr == nil {
		n := min(len(o.unsaved), saveBytes)
		if o.saveErr = o.save(o.unsaved[:n]); o.saveErr == nil {
			o.saved, o.unsaved = o.saved+int64(n), o.unsaved[n:]
		}
	}
	o.unsaved = nil
}

// finish saves the rest, and returns what the model is shown.
func (o *output) finish() reply {
	if o.total <= 2*shownBytes {
		return reply{text: string(o.head) + string(o.tail)}
	}
	o.flush()
	head, tail := wholeStart(o.head), wholeEnd(o.tail)
	where := fmt.Sprintf("All of the output is in %s: search that, or use read_file with offset %d", o.path, len(head))
	if o.saveErr != nil {
		where = fmt.Sprintf("They could not be saved: %.300s", o.saveErr)
	} else if o.saved < o.total {
		where = fmt.Sprintf("The first %d MiB of the output are in %s", maxSavedBytes>>20, o.path)
	}
	shown := reply{text: string(head)}
	shown.note("%d of %d bytes are left out here. %s", o.total-int64(len(head)+len(tail)), o.total, where)
	shown.text += "\n" + string(tail)
	return shown
}

// wholeStart drops a broken last line, or if that is most of the text, a broken last character.
func wholeStart(text []byte) []byte {
	if end := bytes.LastIndexByte(text, '\n'); end >= len(text)/2 {
		return text[:end+1]
	}
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return text[:start]
		}
	}
	return text
}

// wholeEnd does the same for the first.
func wholeEnd(text []byte) []byte {
	if end := bytes.IndexByte(text, '\n'); end >= 0 && end < len(text)/2 {
		return text[end+1:]
	}
	for skipped := 1; skipped < utf8.UTFMax && len(text) > 0 && !utf8.RuneStart(text[0]); skipped++ {
		text = text[1:]
	}
	return text
}
