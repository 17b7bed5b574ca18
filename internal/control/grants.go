package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const maxBoundNames = 256

// dimensions are the parts of a size, by their names in a request.
var dimensions = []struct {
	name string
	of   func(*runtime.Size) *int
}{
	{"vcpu", func(s *runtime.Size) *int { return &s.VCPU }},
	{"memory_mib", func(s *runtime.Size) *int { return &s.MemoryMiB }},
	{"disk_mib", func(s *runtime.Size) *int { return &s.DiskMiB }},
}

// beyond refuses one field of a request for the token's bounds.
func beyond(field, format string, args ...any) error {
	return errs.New(errs.Forbidden, "%s: %s", field, fmt.Sprintf(format, args...)).With("field", field).With("reason", apiv1.ReasonBeyondBounds)
}

// within takes nil as no bound.
func within(bound []string, name string) bool { return bound == nil || slices.Contains(bound, name) }

func checkSize(prefix string, size, caps runtime.Size) error {
	for _, d := range dimensions {
		if has, most := *d.of(&size), *d.of(&caps); most != 0 && has > most {
			return beyond(prefix+d.name, "is %d, and the token's cap is %d", has, most)
		}
	}
	return nil
}

func checkEgress(prefix string, policy egress.Policy, ceiling *egress.Ceiling) error {
	if key, value := ceiling.Excess(policy); key != "" {
		return beyond(prefix+key, "%.300s is beyond the token's egress ceiling", value)
	}
	return nil
}

// checkFit refuses a sandbox that a token with the grant could not have made, or it could go beyond its bounds by using another's.
func checkFit(g store.Grant, s store.Settings) error {
	err := firstError(checkSize("", s.Size, g.Size), checkEgress("network_policy.egress.", s.Policy(), g.Egress))
	if name := image.NameOf(s.Template); !within(g.Templates, name) {
		err = beyond("template", "the token may not use %s", name)
	}
	for _, rule := range s.Policy().SecretRules {
		for _, name := range rule.Secrets() {
			if !within(g.Secrets, name) {
				err = beyond("network_policy", "the token may not use the secret %s", name)
			}
		}
	}
	for _, m := range s.Volumes {
		if !within(g.Volumes, m.Name) {
			err = beyond("volumes", "the token may not use the volume %s", m.Name)
		}
	}
	if err != nil {
		return errs.New(errs.Forbidden, "the sandbox is beyond the token's bounds: %v", err).With("reason", apiv1.ReasonBeyondBounds)
	}
	return nil
}

func checkGrant(g store.Grant) error {
	known := apiv1.Scope("").Values()
	if len(g.Scopes) == 0 {
		return errs.Field("scopes", "needs at least one of %s", known)
	}
	checks := []error{
		checkRange("bounds.templates", new(len(g.Templates)), 0, maxBoundNames), checkRange("bounds.secrets", new(len(g.Secrets)), 0, maxBoundNames),
		checkRange("bounds.volumes", new(len(g.Volumes)), 0, maxBoundNames),
	}
	for _, scope := range g.Scopes {
		if !slices.Contains(known, scope) {
			return errs.Field("scopes", "%.64q is not one of %s", scope, known)
		}
	}
	for _, name := range g.Templates {
		if image.CheckTag(name) != nil || image.NameOf(name) != name {
			return errs.Field("bounds.templates", "%.64q is not a template's name, with no tag or digest", name)
		}
	}
	for _, name := range g.Secrets {
		checks = append(checks, checkSecretName("bounds.secrets", name))
	}
	for _, name := range g.Volumes {
		checks = append(checks, checkVolumeName("bounds.volumes", name))
	}
	for _, d := range dimensions {
		if most := d.of(&g.Size); *most != 0 {
			checks = append(checks, checkRange("bounds."+d.name, most, *d.of(&minSize), *d.of(&maxSize)))
		}
	}
	if g.SandboxID != "" {
		checks = append(checks, sandboxID.check("bounds.sandbox_id", g.SandboxID))
	}
	return firstError(checks...)
}

// narrow gives what was asked for, with the parent's bounds where it has none. It refuses anything wider than the parent.
func narrow(parent, asked store.Grant) (g store.Grant, err error) {
	g = store.Grant{Scopes: sortedSet(asked.Scopes), SandboxID: cmp.Or(asked.SandboxID, parent.SandboxID)}
	for _, scope := range g.Scopes {
		if !slices.Contains(parent.Scopes, scope) {
			return g, beyond("scopes", "the minting token lacks %s", scope)
		}
	}
	if g.SandboxID != cmp.Or(parent.SandboxID, g.SandboxID) {
		return g, beyond("bounds.sandbox_id", "the minting token is for %s alone", parent.SandboxID)
	}
	if g.Templates, err = narrowNames("bounds.templates", parent.Templates, asked.Templates); err != nil {
		return g, err
	}
	if g.Secrets, err = narrowNames("bounds.secrets", parent.Secrets, asked.Secrets); err != nil {
		return g, err
	}
	if g.Volumes, err = narrowNames("bounds.volumes", parent.Volumes, asked.Volumes); err != nil {
		return g, err
	}
	if g.Egress = cmp.Or(asked.Egress, parent.Egress); asked.Egress != nil {
		err = checkEgress("bounds.egress.", asked.Egress.Policy(), parent.Egress)
	}
	for _, d := range dimensions {
		*d.of(&g.Size) = cmp.Or(*d.of(&asked.Size), *d.of(&parent.Size))
	}
	return g, firstError(err, checkSize("bounds.", g.Size, parent.Size))
}

func narrowNames(field string, parent, asked []string) ([]string, error) {
	if asked == nil {
		return parent, nil
	}
	for _, name := range asked {
		if !within(parent, name) {
			return nil, beyond(field, "the minting token may not use %s", name)
		}
	}
	return sortedSet(asked), nil
}

// sortedSet keeps an empty list apart from nil.
func sortedSet[Item cmp.Ordered](items []Item) []Item {
	items = slices.Clone(items)
	slices.Sort(items)
	return slices.Compact(items)
}
