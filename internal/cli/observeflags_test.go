package cli

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNoTextBeginsALineOfTheLog(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"\n", "\r", "\x1b[2K", "\u2028", `"`, `\`, "\xff", " level=ERROR", `"}`, "a"})
	rapid.Check(t, func(t *rapid.T) {
		var out bytes.Buffer
		log, err := newLog(&out, rapid.SampledFrom([]string{"text", "json"}).Draw(t, "format"), "warn")
		if err != nil {
			t.Fatal(err)
		}
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), "")
		log.Info("below the level")
		log.Warn(text, "detail", text, "error", errors.New(text))
		if line, ends := strings.CutSuffix(out.String(), "\n"); !ends || strings.ContainsAny(line, "\n\r\x1b\u2028") {
			t.Fatalf("the log has %q", &out)
		}
	})
}

func TestUnknownLogSettingsAreRefused(t *testing.T) {
	for flag, values := range map[string][2]string{"--log-format": {"xml", "info"}, "--log-level": {"json", "loud"}} {
		if _, err := newLog(io.Discard, values[0], values[1]); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%q gave %v", values, err)
		}
	}
}
