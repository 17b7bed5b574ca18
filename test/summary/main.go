// Command summary reads the output of `go test -json`. It prints what failed, and every skipped test with its reason,
// which `go test` by itself would pass over in silence.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

// slowSeconds is where a test is named, since all together have a budget.
const slowSeconds = 15

func main() {
	if err := summarize(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func summarize(in io.Reader, out io.Writer) error {
	var skipped strings.Builder
	printed, counts := map[string]string{}, map[string]int{}
	for events := json.NewDecoder(in); events.More(); {
		var e event
		if err := events.Decode(&e); err != nil {
			return err
		}
		name := e.Package + " " + e.Test
		if e.Test != "" {
			counts[e.Action]++
		}
		switch {
		case e.Action == "build-output":
			fmt.Fprint(out, e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			printed[name] += e.Output
		case e.Action == "skip" && e.Test != "":
			skipped.WriteString(printed[name])
			delete(printed, name)
		case e.Action == "pass" && e.Test != "":
			if e.Elapsed >= slowSeconds && !strings.Contains(e.Test, "/") {
				fmt.Fprintf(out, "slow\t%s\t%.0fs\n", e.Test, e.Elapsed)
			}
			delete(printed, name)
		case e.Action == "pass":
			fmt.Fprintf(out, "ok  \t%s\t%.3fs\n", e.Package, e.Elapsed)
		case e.Action == "fail":
			counts["any failure"]++
			// A package that timed out or crashed leaves its last words with tests that never ended.
			for other, text := range printed {
				if other == name || e.Test == "" && strings.HasPrefix(other, name) {
					fmt.Fprint(out, text)
					delete(printed, other)
				}
			}
		}
	}
	if skipped.Len() > 0 {
		fmt.Fprintf(out, "\nSKIPPED, AND SO NOT TESTED:\n%s\n", &skipped)
	}
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", counts["pass"], counts["fail"], counts["skip"])
	if counts["any failure"] > 0 || counts["pass"] == 0 {
		return errors.New("the tests failed")
	}
	return nil
}
