package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	recordFormat   = 1
	maxRecordBytes = 1 << 20
	maxEpoch       = 1<<32 - 1 // a .pyc file holds its source's time in 32 bits
)

// None of these admits a leading dash, a space, a quote or a pattern, so a value cannot be taken for anything else.
var (
	digestPattern  = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	namePattern    = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]{0,127}$`)
	versionPattern = regexp.MustCompile(`^[0-9][A-Za-z0-9.+~:-]{0,127}$`)
	releasePattern = regexp.MustCompile(`^[0-9][!-~]{0,63}$`)
	uriPattern     = regexp.MustCompile(`^https?://[A-Za-z0-9._:-]+(/[A-Za-z0-9._~+%:/-]*)?$`)
)

var errNewerRecord = errors.New("upgrade hutch")

// Record says what a run made, and holds what it takes to make the same again.
type Record struct {
	Format   int            `json:"format"`
	Kernel   KernelRecord   `json:"kernel"`
	Template TemplateRecord `json:"template"`
}

// KernelRecord describes the guest kernel.
type KernelRecord struct {
	Release  string    `json:"release"`
	Digest   string    `json:"digest"`
	Stamp    string    `json:"stamp,omitempty"` // of the user's files, to tell whether they have changed
	Packages []Package `json:"packages,omitempty"`
}

// TemplateRecord describes the template "base". One made from the user's tar has only a digest and a stamp.
type TemplateRecord struct {
	Digest    string    `json:"digest"`
	Stamp     string    `json:"stamp,omitempty"`
	Suite     string    `json:"suite,omitempty"`
	Epoch     int64     `json:"source_date_epoch,omitempty"`
	Sources   []Source  `json:"guest_sources,omitempty"` // for apt in the guest; the host never contacts them
	Requested []string  `json:"requested,omitempty"`     // the other packages are essential, or dependencies
	Packages  []Package `json:"packages,omitempty"`
}

// Package is one version of a distribution's package.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

func (p Package) String() string { return p.Name + "=" + p.Version }

// Source is one line of apt's sources.list.
type Source struct {
	URI       string `json:"uri"`
	Suite     string `json:"suite"`
	Component string `json:"component"`
}

// ReadRecord reads and checks a record, which a user may have edited.
func ReadRecord(path string) (Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return Record{}, errs.New(errs.Invalid, "cannot read the record: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordBytes+1))
	if err != nil {
		return Record{}, errs.New(errs.Invalid, "cannot read the record: %w", err)
	}
	record, err := parseRecord(data)
	if err != nil {
		return Record{}, errs.New(errs.Invalid, "cannot use the record %s: %w", path, err)
	}
	return record, nil
}

// readPrevious takes a damaged record for none, since setup is how a data folder is repaired.
func readPrevious(path string) (Record, error) {
	record, err := ReadRecord(path)
	if errors.Is(err, errNewerRecord) {
		return Record{}, err
	}
	return record, nil
}

func parseRecord(data []byte) (Record, error) {
	if len(data) > maxRecordBytes {
		return Record{}, fmt.Errorf("it is larger than %d MiB", maxRecordBytes>>20)
	}
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		return Record{}, errors.New("it is in UTF-16: save it as UTF-8")
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// The format is read first, since a newer one may have another shape.
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return Record{}, explainJSON(data, err)
	}
	if head.Format > recordFormat {
		return Record{}, fmt.Errorf("it has format %d, and this hutch reads up to %d: %w",
			head.Format, recordFormat, errNewerRecord)
	} else if head.Format < 1 {
		return Record{}, errors.New(`it states no "format": give a setup.json that hutch wrote`)
	}
	var record Record
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&record); err != nil {
		return Record{}, explainJSON(data, err)
	}
	if err := checkKeysDiffer(json.NewDecoder(bytes.NewReader(data)), data); err != nil {
		return Record{}, err
	}
	if err := record.validate(); err != nil {
		return Record{}, err
	}
	return record, nil
}

// checkKeysDiffer reads one value. Of two keys that differ at most in case, package json silently takes the last.
func checkKeysDiffer(decoder *json.Decoder, data []byte) error {
	start, err := decoder.Token()
	if _, nested := start.(json.Delim); !nested {
		return err
	}
	for seen := map[string]bool{}; decoder.More(); {
		if start == json.Delim('{') {
			token, err := decoder.Token()
			if err != nil {
				return err
			}
			key := strings.ToLower(fmt.Sprint(token))
			if seen[key] {
				return fmt.Errorf("line %d: %q is given twice: keep one", lineAt(data, decoder.InputOffset()), key)
			}
			seen[key] = true
		}
		if err := checkKeysDiffer(decoder, data); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(int(offset), len(data))], []byte("\n"))
}

func explainJSON(data []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not JSON: %w", lineAt(data, syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %s cannot be a JSON %s",
			lineAt(data, mismatch.Offset), strings.TrimSpace("the value "+mismatch.Field), mismatch.Value)
	}
	return err
}

// checker keeps the first problem that it is told of.
type checker struct{ err error }

func (c *checker) require(ok bool, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

func (c *checker) match(field, value string, pattern *regexp.Regexp, what string) {
	c.require(pattern.MatchString(value), "%s: %.80q is not %s", field, value, what)
}

func (c *checker) packages(field string, packages []Package) (names map[string]bool) {
	names = map[string]bool{}
	for _, p := range packages {
		c.match(field, p.Name, namePattern, "a package's name")
		c.match(field, p.Version, versionPattern, "a version of "+p.Name)
		c.require(!names[p.Name], "%s: %s is listed twice", field, p.Name)
		names[p.Name] = true
	}
	return names
}

func (r Record) validate() error {
	const digest = "sha256: and 64 lower-case hexadecimal digits"
	var c checker
	c.match("kernel.release", r.Kernel.Release, releasePattern, "a kernel's release")
	c.match("kernel.digest", r.Kernel.Digest, digestPattern, digest)
	c.packages("kernel.packages", r.Kernel.Packages)

	t := r.Template
	c.match("template.digest", t.Digest, digestPattern, digest)
	names := c.packages("template.packages", t.Packages)
	for _, name := range t.Requested {
		c.require(names[name], "template.requested: %.80q has no version in template.packages", name)
	}
	for _, source := range t.Sources {
		c.match("template.guest_sources", source.URI, uriPattern, "an http or https address without credentials")
		c.match("template.guest_sources", source.Suite, namePattern, "a suite")
		c.match("template.guest_sources", source.Component, namePattern, "a component")
	}
	if len(t.Packages) > 0 {
		c.match("template.suite", t.Suite, namePattern, "a suite")
		c.require(t.Epoch > 0 && t.Epoch <= maxEpoch, "template.source_date_epoch: %d is not seconds since 1970", t.Epoch)
		c.require(len(t.Requested) > 0, "template.requested: it lists no package")
	}
	return c.err
}

// sameAs looks past the digest, which a user who edits a version leaves as it was.
func (k KernelRecord) sameAs(other KernelRecord) bool {
	return k.Digest == other.Digest && slices.Equal(k.Packages, other.Packages)
}

func (t TemplateRecord) sameAs(other TemplateRecord) bool {
	return t.Digest == other.Digest && t.Suite == other.Suite && t.Epoch == other.Epoch &&
		slices.Equal(t.Sources, other.Sources) && slices.Equal(t.Requested, other.Requested) &&
		slices.Equal(t.Packages, other.Packages)
}
