package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/pelletier/go-toml/v2/unstable"
)

// Kind is a type of value, in the words of an error.
type Kind string

// The kinds.
const (
	Bool         Kind = "true or false, without quotes"
	Whole        Kind = "a whole number, without quotes"
	Number       Kind = "a number, without quotes"
	Text         Kind = "text in quotes"
	TextOrNumber Kind = "text in quotes, or a number"
	List         Kind = `a list such as ["a", "b"]`
	Pairs        Kind = `a table such as { a = "b" }`

	// table has the keys that the schema lists below it, and namedLists has any.
	table      Kind = "a table"
	namedLists Kind = "a table of lists"
)

// maxComparedBytes bounds the search for the nearest key.
const maxComparedBytes = 100

// Schema has the kind of each key.
type Schema map[string]Kind

// with returns a copy that also has a Go type's keys, by their toml tags.
func (s Schema) with(key string, of reflect.Type) Schema {
	all := Schema{}
	maps.Copy(all, s)
	all[key] = map[reflect.Kind]Kind{
		reflect.Bool: Bool, reflect.Int: Whole, reflect.String: Text, reflect.Slice: List, reflect.Pointer: List, reflect.Map: namedLists, reflect.Struct: table,
	}[of.Kind()]
	if of.Kind() == reflect.Struct {
		for field := range of.Fields() {
			all = all.with(key+"."+field.Tag.Get("toml"), field.Type)
		}
	}
	return all
}

func (k Kind) admits(value any) bool {
	isNotText := func(item any) bool { return !Text.admits(item) }
	switch value := value.(type) {
	case bool:
		return k == Bool
	case int64:
		return k == Whole || k == Number || k == TextOrNumber
	case float64:
		return k == Number || k == TextOrNumber
	case string:
		return k == Text || k == TextOrNumber
	case []any:
		return k == List && !slices.ContainsFunc(value, isNotText)
	case map[string]any:
		return k == table || k == namedLists || k == Pairs && !slices.ContainsFunc(slices.Collect(maps.Values(value)), isNotText)
	default:
		return false
	}
}

// check reports every key below prefix that is unknown or has the wrong type. It never repeats a value, which may be a password.
func (f File) check(prefix string, values map[string]any, schema Schema) (failures error) {
	byLine := func(a, b string) int { return cmp.Or(f.lines[prefix+a]-f.lines[prefix+b], strings.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(values), byLine) {
		key, value := prefix+name, values[name]
		kind := schema[key]
		if schema[strings.TrimSuffix(prefix, ".")] == namedLists {
			kind = List
		} else if strings.Contains(name, ".") { // in quotes, and so not the dotted key that it looks like
			kind = ""
		}
		switch {
		case kind == "":
			failures = errors.Join(failures, f.Blame(key, schema.unknown(prefix, name)))
		case !kind.admits(value):
			failures = errors.Join(failures, f.Blame(key, fmt.Errorf("must be %s", kind)))
		case kind == table || kind == namedLists:
			failures = errors.Join(failures, f.check(key+".", value.(map[string]any), schema))
		}
	}
	return failures
}

// unknown compares the keys' last parts, since a key is often right, but below the wrong table.
func (s Schema) unknown(prefix, name string) error {
	name = strings.ToLower(name[:min(len(name), maxComparedBytes)])
	distance := func(key string) int {
		last := strings.LastIndex(key, ".") + 1
		edits := 2 * levenshtein.Distance(name, key[last:], nil)
		if key[:last] != prefix {
			edits++
		}
		return edits
	}
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(s)), func(a, b string) int { return distance(a) - distance(b) })
	if prefix != "" && !strings.Contains(nearest, ".") {
		nearest += ", which belongs above the first table"
	}
	return fmt.Errorf("there is no such setting; the nearest is %s", nearest)
}

// linesOfKeys is for text that is valid TOML.
func linesOfKeys(text []byte) map[string]int {
	lines := map[string]int{}
	var parser unstable.Parser
	var header string
	line, counted := 1, 0
	for parser.Reset(text); parser.NextExpression(); {
		expression, key := parser.Expression(), ""
		if expression.Kind == unstable.KeyValue {
			key = header
		}
		for parts := expression.Key(); parts.Next(); key += "." {
			for ; counted < int(parts.Node().Raw.Offset); counted++ {
				if text[counted] == '\n' {
					line++
				}
			}
			key += string(parts.Node().Data)
			lines[key] = cmp.Or(lines[key], line)
		}
		if expression.Kind != unstable.KeyValue {
			header = key
		}
	}
	return lines
}
