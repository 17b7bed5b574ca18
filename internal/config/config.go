// Package config reads the configuration file. It is TOML, with a key for each setting and the table [network].
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// DefaultPath is read, if it exists, when no other file is named.
const DefaultPath = "/etc/hutch/hutch.toml"

const (
	maxFileBytes = 1 << 20
	networkTable = "network"
)

// File is a checked configuration.
type File struct {
	// Path is absolute, or empty if there is no file.
	Path string
	// Values has a bool, an int64, a float64, a string, a []any or a map[string]any for each setting that the file gives.
	Values  map[string]any
	Network egress.Operator

	lines map[string]int // by dotted key
}

// Read reads a file that may have those settings.
func Read(path string, settings Schema) (File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return File{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return File{}, err
	} else if len(text) > maxFileBytes {
		return File{}, fmt.Errorf("%s has more than %d bytes, and so is no configuration", path, maxFileBytes)
	}
	return Parse(path, text, settings)
}

// Parse is Read, for the text of the file at path. An empty text gives the defaults.
func Parse(path string, text []byte, settings Schema) (File, error) {
	f := File{Path: path}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err == nil {
		err = toml.Unmarshal(text, &f.Values)
	}
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		return f, fmt.Errorf("%s, line %d: %s", path, line, strings.TrimPrefix(err.Error(), "toml: "))
	} else if err != nil {
		return f, fmt.Errorf("%s: %w", path, err)
	}
	f.lines = linesOfKeys(text)
	if err := f.check("", f.Values, withNetwork(settings)); err != nil {
		return f, err
	}
	delete(f.Values, networkTable)
	f.Network, err = f.parseNetwork(text)
	return f, err
}

func withNetwork(settings Schema) Schema {
	return settings.with(networkTable, reflect.TypeFor[egress.Settings]())
}

func (f File) parseNetwork(text []byte) (egress.Operator, error) {
	whole := struct {
		Network egress.Settings `toml:"network"`
	}{egress.DefaultSettings()}
	if err := toml.Unmarshal(text, &whole); err != nil {
		return egress.Operator{}, f.Blame(networkTable, err)
	}
	whole.Network.CAFile = f.Resolve(whole.Network.CAFile)
	operator, err := egress.NewOperator(whole.Network)
	if err == nil {
		return operator, nil
	}
	var failures error
	for failure := range strings.SplitSeq(err.Error(), "\n") {
		key, problem, _ := strings.Cut(failure, ": ")
		failures = errors.Join(failures, f.Blame(networkTable+"."+key, errors.New(problem)))
	}
	return operator, failures
}

// Resolve has a relative path start at the file's folder, since a server's working folder is nobody's choice.
func (f File) Resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.Path), path)
}

// Blame adds to an error the file, the line and the dotted key that it comes from.
func (f File) Blame(key string, err error) error {
	// An item of a list or of an inline table has the line of what holds it.
	holder := key
	for f.lines[holder] == 0 && holder != "" {
		holder = holder[:max(0, strings.LastIndexAny(holder, ".["))]
	}
	return fmt.Errorf("%s, line %d: %.200s: %w", f.Path, f.lines[holder], key, err)
}
