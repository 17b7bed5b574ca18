// Package mask hides secrets in text and in streams. It guards against an echo, not against a party that sets out to
// disguise them.
package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// minEncodedBytes keeps a short secret's encodings from matching by chance.
	minEncodedBytes = 8
	readBytes       = 32 << 10
)

var (
	percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)
	// inSingleQuotes is how Python and Node show a string.
	inSingleQuotes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\t", `\t`)
)

// Mask replaces each byte of a secret with *, so that lengths and offsets stay right. The zero value hides nothing.
type Mask struct{ patterns [][]byte }

// Add hides a secret as it is, and as JSON, HTML, a URL or base64 would spell it.
func (m *Mask) Add(secret string) {
	// A header's value arrives without the space around it.
	if trimmed := strings.TrimSpace(secret); trimmed != secret {
		m.Add(trimmed)
	}
	inJSON, plainJSON := escapeJSON(secret, true), escapeJSON(secret, false)
	inHTML, inQuery := html.EscapeString(secret), url.QueryEscape(secret)
	inURL := strings.ReplaceAll(inQuery, "+", "%20")
	spellings := []string{
		secret, inJSON, plainJSON, escapeSlashes(plainJSON), escapeUnicode(plainJSON), escapeSlashes(escapeUnicode(plainJSON)),
		inSingleQuotes.Replace(secret),
		inHTML, strings.ReplaceAll(inHTML, "&#34;", "&quot;"), strings.NewReplacer("&#34;", "&quot;", "&#39;", "&#x27;").Replace(inHTML),
		inQuery, percentEscape.ReplaceAllStringFunc(inQuery, strings.ToLower), inURL, strings.ReplaceAll(inURL, "%2F", "/"), url.PathEscape(secret),
	}
	for shift := 0; shift < 3 && len(secret) >= minEncodedBytes; shift++ {
		// Only the characters that the secret's neighbours have no part in.
		from, to := (8*shift+5)/6, 8*(shift+len(secret))/6
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(append(make([]byte, shift), secret...))[from:to]
			spellings = append(spellings, encoded, escapeSlashes(encoded))
		}
	}
	for _, spelling := range spellings {
		if spelling != "" && !slices.ContainsFunc(m.patterns, func(p []byte) bool { return string(p) == spelling }) {
			m.patterns = append(m.patterns, []byte(spelling))
		}
	}
}

// escapeJSON leaves the quotes off. Only Go's way is to escape <, > and & too.
func escapeJSON(text string, forHTML bool) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(forHTML)
	_ = encoder.Encode(text) // a string always can be
	return strings.TrimSuffix(quoted.String()[1:], "\"\n")
}

// escapeSlashes is PHP's way with JSON.
func escapeSlashes(text string) string { return strings.ReplaceAll(text, "/", `\/`) }

// escapeUnicode is Python's and PHP's.
func escapeUnicode(text string) string {
	var escaped []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < utf8.RuneSelf {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return string(escaped)
}

// Longest is the most bytes that a secret takes, in any spelling.
func (m *Mask) Longest() (length int) {
	for _, pattern := range m.patterns {
		length = max(length, len(pattern))
	}
	return length
}

// String masks a whole text.
func (m *Mask) String(text string) string {
	masked := []byte(text)
	m.cover(masked, []byte(text))
	return string(masked)
}

// Within reports whether a text has a secret in any case of letters, as a header's name would.
func (m *Mask) Within(text string) bool {
	lower := bytes.ToLower([]byte(text))
	return slices.ContainsFunc(m.patterns, func(p []byte) bool { return len(p) <= len(text) && bytes.Contains(lower, bytes.ToLower(p)) })
}

// cover searches the original, since secrets may overlap.
func (m *Mask) cover(masked, original []byte) {
	for _, pattern := range m.patterns {
		for at := 0; ; at++ {
			skip := bytes.Index(original[at:], pattern)
			if skip < 0 {
				break
			}
			at += skip
			for i := range pattern {
				masked[at+i] = '*'
			}
		}
	}
}

// unfinished is the length of the longest end of data that could be the start of a secret.
func (m *Mask) unfinished(data []byte) (longest int) {
	for _, pattern := range m.patterns {
		for length := min(len(data), len(pattern)-1); length > longest; length-- {
			if data[len(data)-length] == pattern[0] && bytes.HasSuffix(data, pattern[:length]) {
				longest = length
			}
		}
	}
	return longest
}

// Reader masks a stream, however it is split. It holds back only an end that could start a secret, and not even that if it
// has at most leakBytes: in a conversation, nothing more may come until the end has been seen.
func (m *Mask) Reader(source io.Reader, leakBytes int) io.Reader {
	return &reader{filter: m.Filter(leakBytes), source: source, piece: make([]byte, readBytes)}
}

type reader struct {
	filter       *Filter
	source       io.Reader
	piece, ready []byte
	err          error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var n int
		n, r.err = r.source.Read(r.piece)
		r.ready = r.filter.Push(r.piece[:n])
		// A stream that broke may have done so within a secret.
		if errors.Is(r.err, io.EOF) {
			r.ready = append(r.ready, r.filter.End()...)
		}
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
