package apiv1

import (
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// DurationPattern matches the text of a Duration.
const DurationPattern = `^([0-9]{1,20}(?:\.[0-9]{1,20})?)([smhd])$`

var (
	durationPattern = regexp.MustCompile(DurationPattern)
	durationUnits   = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// Duration is positive, and written as a decimal number and one of s, m, h and d: "30s", "1.5m".
type Duration time.Duration

// ParseDuration reads a Duration's text.
func ParseDuration(text string) (Duration, error) {
	if match := durationPattern.FindStringSubmatch(text); match != nil {
		exact, _ := new(big.Rat).SetString(match[1]) // the pattern has checked it
		exact.Mul(exact, big.NewRat(int64(durationUnits[match[2]]), 1))
		if nanoseconds := new(big.Int).Quo(exact.Num(), exact.Denom()); nanoseconds.IsInt64() && nanoseconds.Sign() > 0 {
			return Duration(nanoseconds.Int64()), nil
		}
	}
	return 0, fmt.Errorf("%.64q is not a positive duration such as 30s, 1.5m, 2h or 7d", text)
}

// String gives the duration in seconds.
func (d Duration) String() string {
	seconds := big.NewRat(int64(d), int64(time.Second)).FloatString(9)
	return strings.TrimSuffix(strings.TrimRight(seconds, "0"), ".") + "s"
}

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements json.Unmarshaler. It fails with the one kind of error that is told its field's name.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var text *string
	err := json.Unmarshal(data, &text)
	if err == nil && text != nil {
		*d, err = ParseDuration(*text)
	}
	if err != nil {
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.64s", data), Type: reflect.TypeFor[Duration]()}
	}
	return nil
}
