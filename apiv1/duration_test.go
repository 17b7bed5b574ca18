package apiv1

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s": 30 * time.Second, "1.5m": 90 * time.Second, "0.001s": time.Millisecond, "7d": 168 * time.Hour, "010h": 10 * time.Hour,
		"": 0, "0s": 0, "0.0000000001s": 0, "-1s": 0, "30": 0, "1ms": 0, "1e3s": 0, ".5s": 0, "1.s": 0, "1s\n": 0, "999999d": 0,
	} {
		if got, err := ParseDuration(text); time.Duration(got) != want || (err != nil) != (want == 0) {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestADurationSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var back Duration
		d := Duration(rapid.Int64Range(1, math.MaxInt64).Draw(t, "nanoseconds"))
		if text, err := json.Marshal(d); err != nil || json.Unmarshal(text, &back) != nil || back != d {
			t.Fatalf("%d became %s (%v), and then %d", d, text, err, back)
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	f.Add("1.5m")
	f.Add("99999999999999999999d")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(d.String()); d <= 0 || again != d {
				t.Errorf("%q gave %d, and its text %d, %v", text, d, again, err)
			}
		}
	})
}
