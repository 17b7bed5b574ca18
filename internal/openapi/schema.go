// Package openapi describes Go types as OpenAPI 3.0 schemas, by the rules that package apiv1 states.
package openapi

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const referencePrefix = "#/components/schemas/"

// Object is a part of a document.
type Object = map[string]any

// Components holds the named schemas that Of has met.
type Components map[string]Object

var fixedSchemas = map[reflect.Type]func() Object{
	reflect.TypeFor[time.Time]():      func() Object { return Object{"type": "string", "format": "date-time"} },
	reflect.TypeFor[[]byte]():         func() Object { return Object{"type": "string", "format": "byte"} },
	reflect.TypeFor[apiv1.Duration](): func() Object { return Object{"type": "string", "pattern": apiv1.DurationPattern} },
	reflect.TypeFor[map[string]any](): func() Object { return Object{"type": "object", "additionalProperties": true} },
}

// Of returns a type's schema, which the caller may change. It panics on a kind of type that the API does not use.
func (c Components) Of(t reflect.Type) Object {
	if fixed := fixedSchemas[t]; fixed != nil {
		return fixed()
	}
	if values, isEnum := t.MethodByName("Values"); isEnum && t.Kind() == reflect.String {
		return c.named(t, func() Object {
			return Object{"type": "string", "enum": values.Func.Call([]reflect.Value{reflect.Zero(t)})[0].Interface()}
		})
	}
	switch t.Kind() {
	case reflect.Pointer:
		return c.Of(t.Elem())
	case reflect.Struct:
		return c.named(t, func() Object { return c.object(t) })
	case reflect.Slice:
		return Object{"type": "array", "items": c.Of(t.Elem())}
	case reflect.Map:
		return Object{"type": "object", "additionalProperties": c.Of(t.Elem())}
	case reflect.String:
		return Object{"type": "string"}
	case reflect.Bool:
		return Object{"type": "boolean"}
	case reflect.Int, reflect.Int64, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return Object{"type": "integer", "format": "int64"}
	case reflect.Float64:
		return Object{"type": "number", "format": "double"}
	default:
		panic(fmt.Sprintf("no schema for %s", t))
	}
}

// HasRequired reports whether {} is not a value of a struct's schema.
func (c Components) HasRequired(t reflect.Type) bool { return c.resolve(c.Of(t))["required"] != nil }

// AllowNulls makes each optional member within a schema nullable, as it is in a request.
func (c Components) AllowNulls(schema Object) {
	schema = c.resolve(schema)
	for _, key := range []string{"items", "additionalProperties"} {
		if inner, has := schema[key].(Object); has {
			c.AllowNulls(inner)
		}
	}
	properties, _ := schema["properties"].(Object)
	required, _ := schema["required"].([]string)
	for name, property := range properties {
		if c.AllowNulls(property.(Object)); !slices.Contains(required, name) {
			properties[name] = annotated(property.(Object), "nullable", true)
		}
	}
}

// resolve follows a reference, if the schema is one.
func (c Components) resolve(schema Object) Object {
	if only, wraps := schema["allOf"].([]Object); wraps {
		schema = only[0]
	}
	if reference, refers := schema["$ref"].(string); refers {
		return c[strings.TrimPrefix(reference, referencePrefix)]
	}
	return schema
}

func annotated(schema Object, key string, value any) Object {
	if schema["$ref"] != nil { // whose siblings are ignored
		schema = Object{"allOf": []Object{schema}}
	}
	schema[key] = value
	return schema
}

func (c Components) named(t reflect.Type, describe func() Object) Object {
	name := t.Name()
	if generic, argument, ok := strings.Cut(name, "["); ok {
		name = strings.TrimSuffix(argument[strings.LastIndex(argument, ".")+1:], "]") + generic
	}
	if c[name] == nil {
		c[name] = describe()
	}
	return Object{"$ref": referencePrefix + name}
}

func (c Components) object(t reflect.Type) Object {
	properties := Object{}
	var required []string
	for _, field := range reflect.VisibleFields(t) {
		if field.Anonymous {
			continue
		}
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		properties[name] = c.property(field) // VisibleFields leaves out one that an outer field hides
		inOptionalPart := len(field.Index) > 1 && t.Field(field.Index[0]).Type.Kind() == reflect.Pointer
		if options == "" && !inOptionalPart && field.Tag.Get("required") != "false" {
			required = append(required, name)
		}
	}
	schema := Object{"type": "object", "properties": properties}
	if required != nil {
		schema["required"] = required
	}
	return schema
}

func (c Components) property(field reflect.StructField) Object {
	schema := c.Of(field.Type)
	if field.Type.Kind() == reflect.Pointer || field.Tag.Get("nullable") == "true" {
		schema = annotated(schema, "nullable", true)
	}
	if description := field.Tag.Get("doc"); description != "" {
		schema = annotated(schema, "description", description)
	}
	return schema
}
