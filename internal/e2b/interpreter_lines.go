package e2b

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
)

// line is one of an execution's reply. The SDKs skip one whose type they do not know.
type line = map[string]any

// resultFields are the SDKs' names for media types. Any other goes into "extra".
var resultFields = map[string]string{
	apiv1.MediaText: "text", apiv1.MediaHTML: "html", apiv1.MediaMarkdown: "markdown", apiv1.MediaSVG: "svg", apiv1.MediaPNG: "png",
	apiv1.MediaJPEG: "jpeg", apiv1.MediaJSON: "json", apiv1.MediaTable: "data", apiv1.MediaChart: "chart",
	"application/pdf": "pdf", "text/latex": "latex", "application/javascript": "javascript",
}

func presentCodeEvent(event apiv1.CodeEvent) line {
	switch {
	case event.Error != nil:
		return errorLine(*event.Error)
	case event.Result != nil:
		return resultLine(*event.Result)
	default:
		return textLine(event.Type, event.Text)
	}
}

func textLine(stream apiv1.CodeEventType, text string) line {
	return line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

func errorLine(e apiv1.CodeError) line {
	return line{"type": "error", "name": e.Name, "value": e.Value, "traceback": e.Traceback}
}

func resultLine(result apiv1.CodeResult) line {
	shown, extra := line{"type": "result", "is_main_result": result.Main}, line{}
	for mediaType, form := range result.Data {
		if field, known := resultFields[mediaType]; known {
			shown[field] = form
		} else {
			extra[mediaType], shown["extra"] = form, extra
		}
	}
	// The SDKs' users expect a string's text without its quotes.
	if text := result.Text(apiv1.MediaText); len(text) >= 2 && text[0] == text[len(text)-1] && (text[0] == '\'' || text[0] == '"') {
		shown["text"] = text[1 : len(text)-1]
	}
	return shown
}

// presentCodeEnd says on stderr what the SDKs have no field for.
func presentCodeEnd(end apiv1.ExecutionEnd) (lines []line) {
	if end.OutputTruncated {
		notice := fmt.Sprintf("hutch: some output was dropped; the limit is %d MiB\n", interpreter.MaxOutputBytes>>20)
		lines = append(lines, textLine(apiv1.CodeEventStderr, notice))
	}
	return append(lines, line{"type": "number_of_executions", "execution_count": end.ExecutionCount}, line{"type": "end_of_execution"})
}

// lineWriter sends lines, and keeps a quiet reply alive.
type lineWriter struct {
	call *call

	mu        sync.Mutex
	keepAlive *time.Timer // nil unless it is open
}

func (out *lineWriter) open() error {
	out.call.begun = true
	out.call.w.Header().Set("Content-Type", "application/x-ndjson")
	out.call.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	out.mu.Lock()
	out.keepAlive = time.AfterFunc(maxKeepAlive, func() { _ = out.send(line{"type": "keepalive"}) }) // the next send fails too
	out.mu.Unlock()
	return out.send()
}

func (out *lineWriter) send(lines ...line) error {
	var text []byte
	for _, l := range lines {
		encoded, err := json.Marshal(l)
		if err != nil {
			return err
		}
		text = append(appendASCII(text, encoded), '\n')
	}
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.keepAlive == nil {
		return front.ErrClientGone
	}
	out.keepAlive.Reset(maxKeepAlive)
	if _, err := (front.Download{To: out.call.w}).Write(text); err != nil {
		return err
	} else if http.NewResponseController(out.call.w).Flush() != nil {
		return front.ErrClientGone
	}
	return nil
}

func (out *lineWriter) close() {
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.keepAlive != nil {
		out.keepAlive.Stop()
	}
	out.keepAlive = nil
}

// appendASCII escapes the rest of JSON. One SDK decodes each piece of a reply apart, and the other ends a line at U+0085.
func appendASCII(to, encoded []byte) []byte {
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			to = append(to, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			to = fmt.Appendf(to, `\u%04x`, unit)
		}
	}
	return to
}
