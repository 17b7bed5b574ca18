package egress

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

const maxDecodings = 4

var (
	escape     = regexp.MustCompile(`%([[:xdigit:]]{2}|[uU][[:xdigit:]]{4})`)
	dotSegment = regexp.MustCompile(`(^|[/\\;?#\x00])\.{2,}($|[/\\;?#\x00])`)
	// overlong has the UTF-8 that is forbidden, and that some servers decode even so.
	overlong = strings.NewReplacer("\xc0\xae", ".", "\xc0\xaf", "/", "\xc1\x9c", `\`, "\xe0\x80\xae", ".", "\xe0\x80\xaf", "/")
	// methodParameter is for a raw query, since url.ParseQuery drops pairs that others read. PHP takes a dot for an underscore.
	methodParameter = regexp.MustCompile(`(?i)(^|[&;])[+ ]*[_.](http)?method($|[=&;[\x00])`)
)

// SecretRule puts secrets into some of the HTTPS requests to one host, which may be a wildcard.
type SecretRule struct {
	ID         string   `json:"id,omitempty"`
	Host       string   `json:"host"`
	Port       uint16   `json:"port"`
	PathPrefix string   `json:"path_prefix,omitempty"`
	Methods    []string `json:"methods,omitempty"`
	Headers    []Header `json:"headers,omitempty"`
	Swaps      []Swap   `json:"swaps,omitempty"`
}

// Header is set to a secret, or else to Value. A request may give only SecretID, from which the name is then filled in.
type Header struct {
	Name     string `json:"name"`
	Secret   string `json:"secret"`
	SecretID string `json:"secret_id,omitempty"`
	Prefix   string `json:"prefix,omitempty"`
	Suffix   string `json:"suffix,omitempty"`
	Value    string `json:"value,omitempty"`
}

// Swap puts a secret in the place of its placeholder, in one header or in any.
type Swap struct {
	Secret string `json:"secret"`
	Env    string `json:"env,omitempty"`
	Header string `json:"header,omitempty"`
}

// Placeholder stands for a secret in a guest. It need not be hard to guess, since only a rule makes it mean anything.
func Placeholder(secret string) string { return "hutch-secret-" + secret + "-placeholder" }

// Secrets returns the names of the rule's.
func (r SecretRule) Secrets() (names []string) {
	for _, header := range r.Headers {
		if header.Secret != "" {
			names = append(names, header.Secret)
		}
	}
	for _, swap := range r.Swaps {
		names = append(names, swap.Secret)
	}
	return names
}

// Covers reports whether a request to the rule's host is one for its secrets.
func (r SecretRule) Covers(request *http.Request) bool {
	// An opaque target is sent as it is, and may name another host.
	return request.URL.Opaque == "" &&
		(len(r.Methods) == 0 || slices.Contains(r.Methods, request.Method) && !overridesMethod(request)) &&
		(r.PathPrefix == "" || below(request.URL.EscapedPath(), r.PathPrefix) && !overridesPath(request))
}

// overridesMethod knows the ways in which frameworks let one method stand for another, short of reading the body.
func overridesMethod(request *http.Request) bool {
	query, _ := decodeFully(request.URL.RawQuery)
	return hasAny(request.Header, "X-Http-Method-Override", "X-Http-Method", "X-Method-Override") || methodParameter.MatchString(query)
}

func overridesPath(request *http.Request) bool {
	return hasAny(request.Header, "X-Original-Url", "X-Rewrite-Url")
}

func hasAny(header http.Header, names ...string) bool {
	for name := range header {
		// Under CGI the two are one.
		if slices.Contains(names, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			return true
		}
	}
	return false
}

// below takes the path as it is sent. It must not climb out of the prefix, however often a server decodes it.
func below(path, prefix string) bool {
	rest, found := strings.CutPrefix(path, prefix)
	return found && (rest == "" || rest[0] == '/') && !climbs(rest)
}

func climbs(path string) bool {
	path, settled := decodeFully(path)
	// Parsers of URLs drop tabs and line ends, and Windows drops the spaces and dots that end a name.
	path = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, overlong.Replace(path))
	return !settled || dotSegment.MatchString(norm.NFKC.String(path))
}

// decodeFully does what a chain of lenient servers would, each decoding the parts that it can.
func decodeFully(text string) (decoded string, settled bool) {
	for range maxDecodings {
		decoded = escape.ReplaceAllStringFunc(text, func(found string) string {
			digits := strings.TrimLeft(found, "%uU")
			code, _ := strconv.ParseUint(digits, 16, 16) // the pattern has seen to that
			if len(digits) == 2 {
				return string([]byte{byte(code)})
			}
			return string(rune(code))
		})
		if decoded == text {
			return decoded, true
		}
		text = decoded
	}
	return decoded, false
}
