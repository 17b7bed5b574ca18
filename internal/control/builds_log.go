package control

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// maxLogBytes is for what the guest can cause. A recipe's own lines are bounded by its steps.
	maxLogBytes     = 2 << 20
	maxLogLineBytes = 4096
	logLineOverhead = 96 // a line without its text, in its file
)

// LogLevel says how much a line matters.
type LogLevel string

// The levels.
const (
	LogInfo  LogLevel = "info"
	LogWarn  LogLevel = "warn"
	LogError LogLevel = "error"
)

// BuildLogLine is one of a job's.
type BuildLogLine struct {
	At    time.Time `json:"at"`
	Level LogLevel  `json:"level"`
	Text  string    `json:"text"`
}

// buildLog turns a build's events into lines. It only grows, so an offset keeps its meaning.
type buildLog struct {
	mu        sync.Mutex
	lines     []BuildLogLine
	usedBytes int
	// unfinished has the start of a line of stdout, and one of stderr.
	unfinished [2][]byte
}

func (l *buildLog) soFar() []BuildLogLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.lines)
}

func (l *buildLog) report(e build.Event) {
	switch e.Kind {
	case build.EventStep:
		l.add(LogInfo, fmt.Sprintf("[%d/%d] %s", e.Step, e.Steps, e.Text))
	case build.EventCached:
		l.add(LogInfo, "taken from the cache")
	case build.EventNote:
		l.add(LogInfo, e.Text)
	case build.EventOutput:
		l.addOutput(e.Stderr, e.Data)
	case build.EventEgress:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.endOutput()
		for _, denial := range e.Egress.Denied {
			l.appendBounded(LogWarn, denial.Message())
		}
	}
}

func (l *buildLog) add(level LogLevel, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endOutput()
	l.lines = append(l.lines, BuildLogLine{store.Now(), level, text})
}

func (l *buildLog) addOutput(stderr bool, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := &l.unfinished[0]
	if stderr {
		line = &l.unfinished[1]
	}
	for len(data) > 0 && l.usedBytes <= maxLogBytes {
		taken := min(len(data), maxLogLineBytes-len(*line))
		end := bytes.IndexAny(data[:taken], "\r\n")
		if end >= 0 {
			taken = end + 1
		}
		if *line, data = append(*line, data[:taken]...), data[taken:]; end >= 0 || len(*line) == maxLogLineBytes {
			l.endLine(line)
		}
	}
}

// endOutput needs mu, as do the rest.
func (l *buildLog) endOutput() {
	l.endLine(&l.unfinished[0])
	l.endLine(&l.unfinished[1])
}

func (l *buildLog) endLine(line *[]byte) {
	if text := strings.TrimRight(string(*line), "\r\n"); text != "" {
		l.appendBounded(LogInfo, strings.ToValidUTF8(text, "\ufffd"))
	}
	*line = (*line)[:0]
}

func (l *buildLog) appendBounded(level LogLevel, text string) {
	if l.usedBytes > maxLogBytes {
		return
	} else if l.usedBytes += logLineOverhead + len(text); l.usedBytes > maxLogBytes {
		level, text = LogWarn, fmt.Sprintf("the log has reached its limit of %d MiB, so the rest of the output is left out", maxLogBytes>>20)
	}
	l.lines = append(l.lines, BuildLogLine{store.Now(), level, text})
}
