package postgres

import (
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text takes no NUL and only UTF-8, and SQLite's takes any bytes. So each other byte is stored as the private-use
// character firstEscape+byte, as is each byte of such a character. This is a stored format.
const firstEscape = utf8.MaxRune - 0xff

func isEscape(r rune) bool { return r >= firstEscape }

func escape(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return r == 0 || isEscape(r) }) {
		return text
	}
	var stored strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == 0 || isEscape(r) || r == utf8.RuneError && size == 1 {
			r, size = firstEscape+rune(text[0]), 1
		}
		stored.WriteRune(r)
		text = text[size:]
	}
	return stored.String()
}

func unescape(stored string) string {
	if !strings.ContainsFunc(stored, isEscape) {
		return stored
	}
	var text strings.Builder
	for _, r := range stored {
		if isEscape(r) {
			text.WriteByte(byte(r - firstEscape))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}
