package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const variableAnnotation = "variable"

// asSettings lets each flag also be given as a variable, and in the configuration file: --data-listen as HUTCH_DATA_LISTEN, and data_listen.
func asSettings(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		variable := "HUTCH_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag := flags.Lookup(name)
		flag.Annotations = map[string][]string{variableAnnotation: {variable}}
		flag.Usage += " [$" + variable + "]"
	}
}

func applyVariables(flags *pflag.FlagSet) (failures error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[variableAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if err := flag.Value.Set(value); err != nil {
					failures = errors.Join(failures, fmt.Errorf("%s: %w", variable, err))
				}
			}
		}
	})
	return failures
}

// duration is a flag that takes Go's durations, such as 500ms and 1h30m, the API's, such as 7d, and plain seconds.
type duration struct{ value *time.Duration }

func (d duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil {
		withUnit := text
		if strings.Trim(text, "0123456789.") == "" {
			withUnit += "s"
		}
		var other apiv1.Duration
		other, err = apiv1.ParseDuration(withUnit)
		parsed = time.Duration(other)
	}
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 30s, 1h30m or 7d", text)
	}
	*d.value = parsed
	return nil
}

func (d duration) String() string {
	const day = 24 * time.Hour
	switch value := *d.value; {
	case value == 0:
		return ""
	case value%day == 0:
		return fmt.Sprintf("%dd", value/day)
	case value%time.Hour == 0:
		return fmt.Sprintf("%dh", value/time.Hour)
	case value%time.Minute == 0:
		return fmt.Sprintf("%dm", value/time.Minute)
	default:
		return value.String()
	}
}

func (duration) Type() string { return "duration" }

// pairs is a repeated flag of KEY=VALUE. Unlike pflag's own, it takes any value as it is, commas and quotes included.
type pairs struct {
	values map[string]string
	// inherit lets a bare KEY take the value that it has in this program's environment.
	inherit bool
}

func (p *pairs) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found && p.inherit {
		value, found = os.LookupEnv(key)
	}
	if !found {
		return errors.New("it must be KEY=VALUE")
	}
	if p.values == nil {
		p.values = map[string]string{}
	}
	p.values[key] = value
	return nil
}

func (*pairs) String() string { return "" }

func (*pairs) Type() string { return "KEY=VALUE" }

// given is nil for a flag that was left out.
func given(flags *pflag.FlagSet, name string, value *int) *int {
	if flags.Changed(name) {
		return value
	}
	return nil
}
