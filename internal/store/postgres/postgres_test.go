package postgres

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzEscapedTextIsStorableAndComesBack(f *testing.F) {
	for _, seed := range []string{"", "plain é \ufffd", "\x00", "a\xff\xc3", "\U0010ff00", "\U0010ffff\x00", "\xf4\x8f\xbc"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if stored := escape(text); !utf8.ValidString(stored) || strings.Contains(stored, "\x00") || unescape(stored) != text {
			t.Errorf("%q is stored as %q", text, stored)
		}
	})
}

func TestTheEscapesNeverChange(t *testing.T) {
	if got := escape("a\x00é\xff"); got != "a\U0010ff00é\U0010ffff" {
		t.Errorf("got %q", got)
	}
}

func FuzzNoPasswordIsShown(f *testing.F) {
	const mark = "s3cr3t"
	for _, middle := range []string{"", "@", "/", "?", "#", ":", "%", "%zz", " ", "'", "\x00", ",", "[", "@h/d?x=", "%40"} {
		f.Add(middle, "host/db")
		f.Add(middle, "host:port/db?sslmode=odd")
	}
	f.Fuzz(func(t *testing.T, middle, rest string) {
		if strings.Contains(rest, mark) {
			return
		}
		login := "user:" + mark + middle + mark + "@" + rest
		for _, url := range []string{"postgres://" + login, "mysql://" + login, login, "postgres://host?sslmode=odd&password=" + mark} {
			if shown := fmt.Sprintln(Describe(url)); strings.Contains(shown, mark) {
				t.Errorf("%q shows as %s", url, shown)
			}
		}
	})
}

func TestAURLIsDescribedOrItsFaultIs(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://u:p@db.example:6432/records":         "db.example:6432/records",
		"postgresql://u@[::1]:5432":                      "[::1]:5432/u",
		"postgres://u@/d?host=/run/postgresql&port=5432": "/run/postgresql:5432/d",
		"postgres://u@h/d?sslmode=odd":                   "sslmode is invalid",
		"postgres://u:p/q@h/d":                           "%2F",
		"/var/lib/records.db":                            "must be a URL",
	} {
		if shown := fmt.Sprintln(Describe(url)); !strings.Contains(shown, want) {
			t.Errorf("%s shows as %s", url, shown)
		}
	}
}
