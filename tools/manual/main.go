// Command manual writes the parts of the manual that come from the code. Run it at the top of the repository.
//
// With no flag it rewrites the references in docs/reference. With -man it writes man pages instead.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/internal/api"
)

const (
	referenceFolder = "docs/reference"
	generatedNote   = "<!-- `make docs` writes this page from the code. Do not edit it. -->\n\n"
)

// pages are texts, by the names of their files.
type pages map[string]string

func main() {
	manFolder := flag.String("man", "", "write a man page for each command into this `folder`, dated by SOURCE_DATE_EPOCH or today")
	printsDocument := flag.Bool("openapi", false, "print the OpenAPI document")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*manFolder, *printsDocument); err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func run(manFolder string, printsDocument bool) error {
	if printsDocument {
		return json.NewEncoder(os.Stdout).Encode(api.Document())
	} else if manFolder != "" {
		date, err := sourceDate()
		if err != nil {
			return err
		}
		return manPages(commandTree(), date).write(manFolder)
	}
	if _, err := os.Stat("go.mod"); err != nil {
		return errors.New("run this at the top of the repository")
	}
	all, err := references()
	if err != nil {
		return err
	}
	return all.write(referenceFolder)
}

func references() (pages, error) {
	api, err := readDocument()
	if err != nil {
		return nil, err
	}
	return pages{"cli.md": generatedNote + cliReference(commandTree()), "api.md": generatedNote + apiReference(api)}, nil
}

func sourceDate() (time.Time, error) {
	epoch := os.Getenv("SOURCE_DATE_EPOCH")
	if epoch == "" {
		return time.Now().UTC(), nil
	}
	seconds, err := strconv.ParseInt(epoch, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("SOURCE_DATE_EPOCH: %q is not a number of seconds", epoch)
	}
	return time.Unix(seconds, 0).UTC(), nil
}

func (p pages) write(folder string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	for name, text := range p {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
