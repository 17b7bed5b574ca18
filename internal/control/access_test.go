package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withoutNode returns a Control that has only its store, and a context of the admin token's.
func withoutNode(t *testing.T) (*Control, context.Context) {
	records, err := store.Open(t.Context(), testpg.Location(t))
	check(t, err)
	t.Cleanup(func() { check(t, records.Close()) })
	c := &Control{store: records, log: slog.Default(), options: Options{Audit: audit.Open(records, slog.Default())}}
	t.Cleanup(c.options.Audit.Close)
	check(t, c.SetAdminToken(t.Context(), "admin"))
	return c, enter(t, c, "admin")
}

func TestTokensOnPostgreSQL(t *testing.T) {
	testpg.Start(t).RunSuite(t, "MintedToken|Derivation|StreamToken")
}

func enter(t *testing.T, c *Control, token string) context.Context {
	t.Helper()
	ctx, leave, err := c.Enter(t.Context(), token, "")
	check(t, err)
	t.Cleanup(func() { leave(nil) })
	return ctx
}

func TestEveryMethodChecksItsCaller(t *testing.T) {
	// These are the server's own, or take a token, or take what another call has given.
	exempt := []string{"Close", "Quiet", "Ready", "SetAdminToken", "Enter", "EnterByPass", "EnterByVolumePass", "ReceiveUpload", "AuthorizeSession", "SignIn", "Await", "OpenStream", "DialPort"}
	exempt = append(exempt, "AttendSession") // which only finds the replica
	c, _ := withoutNode(t)
	v := &visit{ctx: t.Context()}
	scopeless := context.WithValue(context.WithValue(t.Context(), visitKey{}, v), callerKey{}, &caller{visit: v})
	for method, call := range reflect.ValueOf(c).Methods() {
		if slices.Contains(exempt, method.Name) {
			continue
		}
		for want, ctx := range map[errs.Class]context.Context{errs.Unauthorized: t.Context(), errs.Forbidden: scopeless} {
			args := []reflect.Value{reflect.ValueOf(ctx)}
			for i := 1; i < call.Type().NumIn(); i++ {
				args = append(args, reflect.Zero(call.Type().In(i)))
			}
			results := call.Call(args)
			err, _ := reflect.TypeAssert[error](results[len(results)-1])
			if !errors.Is(err, want) && (method.Name != "Identity" && method.Name != "ConsoleLink" || want != errs.Forbidden) {
				t.Errorf("%s gave %v, want %s", method.Name, err, want)
			}
		}
	}
}

var (
	someNames = rapid.SampledFrom([]string{"a", "b", "c"})
	someIDs   = rapid.SampledFrom([]string{"", "", "one", "two"})
	someRules = rapid.SliceOfN(rapid.Map(
		rapid.SampledFrom([]string{"*.test", "*.a.test", "a.test", "a.test:443", "b.a.test:80,443", "192.0.2.0/24", "192.0.2.1:443"}),
		func(text string) egress.Rule {
			rule, _ := egress.ParseRule(text)
			return rule
		}), 0, 2)
)

func drawSize(t *rapid.T, least int) (size runtime.Size) {
	for _, d := range dimensions {
		*d.of(&size) = rapid.IntRange(least, 3).Draw(t, d.name)
	}
	return size
}

func drawGrant(t *rapid.T) store.Grant {
	bound := rapid.OneOf(rapid.Just[[]string](nil), rapid.Just([]string{}), rapid.SliceOfN(someNames, 1, 3))
	g := store.Grant{Scopes: rapid.SliceOfN(rapid.SampledFrom(apiv1.Scope("").Values()[:3]), 1, 3).Draw(t, "scopes")}
	// Most requests leave most bounds out, and few that are drawn whole would be granted.
	for _, set := range rapid.SliceOfN(rapid.SampledFrom([]func(){
		func() { g.Templates = bound.Draw(t, "templates") },
		func() { g.Secrets = bound.Draw(t, "secrets") },
		func() { g.Volumes = bound.Draw(t, "volumes") },
		func() { g.SandboxID = someIDs.Draw(t, "sandbox") },
		func() {
			g.Egress = &egress.Ceiling{Allow: someRules.Draw(t, "allow"), Profiles: rapid.SliceOfN(someNames, 0, 2).Draw(t, "profiles")}
		},
		func() { g.Size = drawSize(t, 0) },
	}), 0, 3).Draw(t, "bounds") {
		set()
	}
	return g
}

// abilities tries a grant on one drawn sandbox, by every rule that a call would meet.
func abilities(t *rapid.T) func(store.Grant) map[string]bool {
	id, scope, secret := someIDs.Draw(t, "id"), rapid.SampledFrom(apiv1.Scope("").Values()[:3]).Draw(t, "scope"), someNames.Draw(t, "secret")
	sandbox := store.Settings{Template: someNames.Draw(t, "template") + ":tag", Size: drawSize(t, 1), Network: &egress.Policy{}}
	if rapid.Bool().Draw(t, "has a network") {
		sandbox.Network.Default = rapid.SampledFrom([]egress.Action{"", egress.Deny, egress.Allow, egress.Learn}).Draw(t, "default")
		sandbox.Network.Allow, sandbox.Network.Profiles = someRules.Draw(t, "rules"), rapid.SliceOfN(someNames, 0, 1).Draw(t, "profiles")
	}
	if rapid.Bool().Draw(t, "has a secret") {
		sandbox.Network.SecretRules = []egress.SecretRule{{Swaps: []egress.Swap{{Secret: secret}}}}
	}
	volume := someNames.Draw(t, "volume")
	if rapid.Bool().Draw(t, "has a volume") {
		sandbox.Volumes = []store.VolumeMount{{Name: volume}}
	}
	return func(g store.Grant) map[string]bool {
		who := &caller{token: store.Token{Grant: g}}
		_, sizeErr := who.sizeFor(sandbox.Size, image.Size{})
		return map[string]bool{
			"scope": who.require(scope) == nil, "see": who.sees("", id), "create": who.mayCreate() == nil, "size": sizeErr == nil,
			"template": who.mayUseTemplate("", sandbox.Template) == nil, "secret": who.mayUseSecret("", secret) == nil,
			"volume": who.mayUseVolume("", volume) == nil, "use": checkFit(g, sandbox) == nil,
		}
	}
}

func TestAMintedTokenIsNeverWider(t *testing.T) {
	granted := 0
	rapid.Check(t, func(t *rapid.T) {
		for parent := drawGrant(t); rapid.IntRange(0, 20).Draw(t, "goes on") > 0; {
			asked := drawGrant(t)
			child, err := narrow(parent, asked)
			if err != nil {
				continue
			}
			granted++
			for range 10 {
				try := abilities(t)
				parents, askeds := try(parent), try(asked)
				for ability, has := range try(child) {
					if has != (parents[ability] && askeds[ability]) {
						t.Fatalf("%s: %+v asked for %+v, and got %+v", ability, parent, asked, child)
					}
				}
			}
			if _, err := narrow(child, child); err != nil {
				t.Fatalf("%+v cannot mint its like: %v", child, err)
			}
			parent = child
		}
	})
	if granted < 10 { // -short draws a fifth of the cases
		t.Errorf("only %d requests were granted", granted)
	}
}

func TestDerivationIsBoundedInDepthAndTime(t *testing.T) {
	c, ctx := withoutNode(t)
	request := TokenRequest{Grant: store.Grant{Scopes: []apiv1.Scope{apiv1.ScopeTokens}, Secrets: []string{}}}
	first, secret, err := c.MintToken(ctx, request)
	request.Lifetime, request.Grant.Secrets = maxDuration, nil
	for generation := 1; generation < maxGenerations && err == nil; generation++ {
		var token store.Token
		if token, secret, err = c.MintToken(enter(t, c, secret), request); !token.ExpiresAt.Equal(first.ExpiresAt) || token.Grant.Secrets == nil {
			t.Errorf("generation %d is %+v", generation, token)
		}
	}
	check(t, err)
	last := enter(t, c, secret)
	if _, _, err := c.MintToken(last, request); !errors.Is(err, errs.OverQuota) {
		t.Errorf("one more gave %v", err)
	}
	_, err = c.RevokeToken(ctx, first.ID)
	if check(t, err); !errors.Is(context.Cause(last), errs.Unauthorized) {
		t.Errorf("the last generation's request ended with %v", context.Cause(last))
	}
}

func TestWrongTokensCostBoundedMemory(t *testing.T) {
	var c Control
	guess := func(address string) error {
		return c.limitGuesses(WithOrigin(t.Context(), Origin{Address: netip.MustParseAddr(address)}), errUnknownToken)
	}
	limited := false
	for i := range 3 * bucketsPerGeneration {
		if err := guess(fmt.Sprintf("2001:db8:1:%x::1", i)); !errors.Is(err, errs.Unauthorized) {
			t.Fatalf("a new network got %v", err)
		}
		limited = errors.Is(guess(fmt.Sprintf("2001:db8::%x", i)), errs.RateLimited) || limited
	}
	if kept := len(c.guesses.recent) + len(c.guesses.idle); kept > 2*bucketsPerGeneration || !limited {
		t.Errorf("%d buckets are kept; one network's many addresses were limited: %t", kept, limited)
	}
}
