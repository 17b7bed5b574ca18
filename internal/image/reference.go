package image

import (
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// DefaultTag is what a bare name means.
const DefaultTag = "latest"

const maxReferenceBytes = 384

var (
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9._-]{1,255}$`)
	tagPattern    = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
	prefixPattern = regexp.MustCompile(`^sha256:[0-9a-fA-F]{12,64}$`)
)

// ref is a name with either a tag or the start of a digest.
type ref struct {
	name   string
	tag    string
	prefix string
}

func parseReference(text string) (ref, error) {
	if len(text) > maxReferenceBytes {
		return ref{}, errs.Field("template", "is %d bytes long; the limit is %d", len(text), maxReferenceBytes)
	}
	var r ref
	if name, prefix, pinned := strings.Cut(text, "@"); pinned {
		if !prefixPattern.MatchString(prefix) {
			return ref{}, errs.Field("template", "in %q, write sha256: and 12 to 64 hexadecimal digits after @", text)
		}
		r = ref{name: name, prefix: strings.ToLower(prefix)}
	} else if name, tag, tagged := strings.Cut(text, ":"); tagged {
		if !tagPattern.MatchString(tag) {
			return ref{}, errs.Field("template", "in %q, the tag must be letters, digits, '.', '_' or '-'", text)
		}
		r = ref{name: name, tag: tag}
	} else {
		r = ref{name: text, tag: DefaultTag}
	}
	if !namePattern.MatchString(r.name) {
		return ref{}, errs.Field("template", "%q is not name, name:tag or name@sha256:<hex>, "+
			"with a name of 1 to 255 letters, digits, '.', '_' or '-'", text)
	}
	return r, nil
}

// NameOf returns a valid reference's name.
func NameOf(reference string) string { return reference[:strings.IndexAny(reference+":", ":@")] }

func (r ref) String() string {
	if r.prefix != "" {
		return r.name + "@" + r.prefix
	}
	return r.name + ":" + r.tag
}
