package cli

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestDurationFlag(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "1h30m": 90 * time.Minute, "7d": 168 * time.Hour, "1.5": 1500 * time.Millisecond, "0": 0,
		"": refused, "-1s": refused, "soon": refused, "1m5": refused, "..": refused,
	} {
		var got time.Duration
		if err := (duration{&got}).Set(text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%q gave %s, %v", text, got, err)
		}
	}
}

func TestAFlagBeatsItsVariable(t *testing.T) {
	t.Setenv("HUTCH_DATA_LISTEN", "variable")
	t.Setenv("HUTCH_LISTEN", "variable")
	t.Setenv("HUTCH_INSECURE_HTTP", "perhaps")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	listen, dataListen := flags.String("listen", "", ""), flags.String("data-listen", "", "")
	flags.Bool("insecure-http", false, "")
	asSettings(flags, "listen", "data-listen", "insecure-http")
	if err := flags.Parse([]string{"--listen", "flag"}); err != nil {
		t.Fatal(err)
	}
	if err := applyVariables(flags); err == nil || *listen != "flag" || *dataListen != "variable" {
		t.Errorf("got %q, %q, %v", *listen, *dataListen, err)
	}
}
