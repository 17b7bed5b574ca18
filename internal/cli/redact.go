package cli

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

// addRedactFlag takes names and not values, which other users and the shell's history would see. Its result is to be called
// with the variables that the other flags gave.
func addRedactFlag(flags *pflag.FlagSet) func(given map[string]string) ([]string, error) {
	names := flags.StringSlice("redact", nil, "mask the value of the variable `KEY` in the output: one that is given here, or else yours")
	return func(given map[string]string) (values []string, err error) {
		for i, name := range *names {
			value, found := given[name]
			if !found {
				value, found = os.LookupEnv(name)
			}
			if !found {
				// It is not repeated, since it may be the value.
				return nil, fmt.Errorf("--redact: item %d is not the name of a variable that is set", i+1)
			}
			values = append(values, value)
		}
		return values, nil
	}
}
