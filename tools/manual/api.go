package main

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// commonFrom is how many routes a parameter must have to be explained only once.
const commonFrom = 5

func apiReference(d document) string {
	var page markdown
	page.add("# API reference")
	page.add("Every route and type of the native API, as a server gives them at `/openapi.json`. " +
		"[The API](../api.md) explains operations, streams, errors and limits, and [Projects and tokens](../access.md#scopes) the scopes.")
	routes := d.routes()
	var contents []string
	for _, r := range routes {
		_, title := topicOf(r.path)
		contents = append(contents, linkTo(title, title))
	}
	page.add("%s · %s", strings.Join(slices.Compact(contents), " · "), linkTo("Types", "Types"))
	page.add("A call that fails answers with an %s, or with a %s if it takes a session's token. Many routes share these parameters:",
		typeLink("Error"), typeLink("StreamErrorResponse"))
	common := commonParameters(routes)
	addParameters(&page, common)
	lastTitle := ""
	for _, r := range routes {
		if _, title := topicOf(r.path); title != lastTitle {
			page.add("## %s", title)
			lastTitle = title
		}
		addRoute(&page, r, common)
	}
	page.add("## Types")
	page.add("A field in **bold** is required in a request, and is always there in a reply. A duration is a string such as `30s`, `1.5h` or `7d`, " +
		"and a time is one in RFC 3339.")
	for _, name := range slices.Sorted(maps.Keys(d.Components.Schemas)) {
		addType(&page, name, d.Components.Schemas[name])
	}
	return page.String()
}

func commonParameters(routes []route) (common []parameter) {
	uses := map[parameter]int{}
	for _, r := range routes {
		for _, p := range r.Parameters {
			if uses[p]++; uses[p] == commonFrom && p.In != "path" && !p.Required {
				common = append(common, p)
			}
		}
	}
	return common
}

func addRoute(page *markdown, r route, common []parameter) {
	page.add("### `%s /v1%s`", r.method, r.path)
	page.add("%s", prose(r.Summary))
	var facts, shared []string
	switch {
	case r.Scope == nil:
		facts = append(facts, "Token: the session's")
	case *r.Scope == string(apiv1.ScopeSelf):
		facts = append(facts, "Scope: none is needed")
	case *r.Scope == string(apiv1.ScopeAdmin):
		facts = append(facts, "Token: the admin token")
	default:
		facts = append(facts, "Scope: "+code(*r.Scope))
	}
	var own []parameter
	for _, p := range r.Parameters {
		if slices.Contains(common, p) {
			shared = append(shared, code(p.Name))
		} else if p.In != "path" {
			own = append(own, p)
		}
	}
	if len(shared) > 0 {
		facts = append(facts, "Takes: "+strings.Join(shared, ", "))
	}
	if len(r.RequestBody.Content) > 0 {
		facts = append(facts, "Request: "+r.RequestBody.String())
	}
	for _, status := range slices.Sorted(maps.Keys(r.Responses)) {
		if !strings.HasSuffix(status, "XX") {
			facts = append(facts, "Reply: "+status+", "+r.Responses[status].String())
		}
	}
	page.add("- %s", strings.Join(facts, "\n- "))
	addParameters(page, own)
}

func addParameters(page *markdown, parameters []parameter) {
	var rows [][]string
	for _, p := range parameters {
		kind := p.Schema.Type
		if p.Required {
			kind += ", required"
		}
		rows = append(rows, []string{code(p.Name), p.In, kind, prose(p.Description)})
	}
	page.addTable([]string{"Parameter", "In", "Type", "Meaning"}, rows)
}

func (b body) String() string {
	var forms []string
	for _, mediaType := range slices.Sorted(maps.Keys(b.Content)) {
		s := b.Content[mediaType].Schema
		switch data := s.Properties["data"]; {
		case mediaType == "application/json":
			forms = append(forms, s.String())
		case data != nil && data.Content != nil:
			forms = append(forms, code(mediaType)+" of "+data.Content.String())
		default:
			forms = append(forms, code(mediaType))
		}
	}
	return strings.Join(forms, ", or ")
}

func addType(page *markdown, name string, s *schema) {
	page.add("### %s", name)
	if len(s.Enum) > 0 {
		page.add("One of `%s`.", strings.Join(s.Enum, "`, `"))
	} else if len(s.Properties) == 0 {
		page.add("An object with no fields.")
	}
	var rows [][]string
	for _, field := range slices.Sorted(maps.Keys(s.Properties)) {
		property := s.Properties[field]
		shown, kind := code(field), property.String()
		if slices.Contains(s.Required, field) {
			shown = "**" + shown + "**"
			if property.Nullable {
				kind += ", or null"
			}
		}
		rows = append(rows, []string{shown, kind, prose(property.Description)})
	}
	page.addTable([]string{"Field", "Type", "Meaning"}, rows)
}

func typeLink(name string) string { return linkTo(name, name) }

func (s *schema) String() string {
	switch {
	case len(s.AllOf) == 1:
		return s.AllOf[0].String()
	case s.Ref != "":
		return typeLink(path.Base(s.Ref))
	case s.Items != nil:
		return "list of " + s.Items.String()
	case s.AdditionalProperties != nil:
		return "map of " + s.AdditionalProperties.String()
	case s.Format == "date-time":
		return "time"
	case s.Format == "byte":
		return "base64"
	case s.Pattern == apiv1.DurationPattern:
		return "duration"
	default:
		return cmp.Or(s.Type, "any")
	}
}
