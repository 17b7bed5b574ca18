package build

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// accounts is a base that a recipe has nothing to add to.
var accounts = []string{
	"etc/passwd=root:x:0:0::/root:/bin/sh\nuser:x:7:8::/home/user:/bin/sh\n", "etc/group=staff:x:50:\n", "etc/sudoers.d/user=rule",
}

// follow gives every CopyStep the same upload. The outcome lacks the last layer, which hands the files over.
func follow(t testing.TB, host Host, upload []byte, actions ...Action) (o outcome) {
	host.Upload = func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(upload)), nil }
	recipe := Recipe{Base: "local", Start: "serve"}
	for _, action := range actions {
		recipe.Steps = append(recipe.Steps, Step{Action: action})
	}
	if o.err = recipe.Check(); o.err != nil {
		return o
	}
	b, err := PrepareRecipe(host, Request{}, recipe)
	must(t, err)
	defer b.Close()
	if o.Template, o.err = b.Run(t.Context(), func(Event) {}); o.err == nil {
		o.Layers = o.Layers[:len(o.Layers)-1]
	}
	return o
}

func TestARecipeCopies(t *testing.T) {
	host := newHost(t, accounts)
	upload := tarOf(t, "src/a=1", "src/link->a", "src/[id]/b=2")
	const home = "home/(755)(7:8) home/user/(755)(7:8) "
	for want, step := range map[string]CopyStep{
		"a=1(7:8)":                           {Source: "src/a", Dest: "/"},
		"b=1(600)(0:50)":                     {Source: "./src/a", Dest: "/b", Owner: "root:staff", Mode: new(int64(0o600))},
		"l->a(7:8)":                          {Source: "src/link", Dest: "/l"},
		"b=2(7:8)":                           {Source: "src/[id]", Dest: "/"},
		home + "home/user/$A 'b\nc=1(7:8)":   {Source: "src/a", Dest: "$A 'b\nc"},
		"[id]/(755) [id]/b=2 a=1 link->a":    {Source: "src/**/*", Dest: "/", Owner: "root"},
		"to/(755)(7:8) to/link->a(7:8)":      {Source: "src/link", Dest: "/to/."},
		home + "home/user/link->a(7:8)":      {Source: "src/link", Dest: "."},
		"above=1(7:8)":                       {Source: "../src/a", Dest: "../../../above"},
		"src/(755) src/[id]/(755) src/[id]/": {Source: "*", Dest: "/", Owner: "0"},
	} {
		step.Upload = "key"
		if got := lastLayer(t, host, follow(t, host, upload, step)); !strings.HasPrefix(got, want) {
			t.Errorf("%+v:\n got %s\nwant %s", step, got, want)
		}
	}
	// One key may come with other files, and then the cache must not answer.
	step := CopyStep{Upload: "key", Source: "src/a", Dest: "/"}
	equal(t, "a second upload", lastLayer(t, host, follow(t, host, tarOf(t, "src/a=2"), step)), "a=2(7:8)")
}

func TestARecipeAddsAccounts(t *testing.T) {
	host := newHost(t, []string{"etc/passwd=app:x:1000:1001::/:/bin/sh", "etc/group=g:x:1001:\n", "etc/shadow=", "etc/skel/.profile=p", "bin/bash=b"})
	equal(t, "the default account", lastLayer(t, host, follow(t, host, nil)), "etc/(755) etc/group=g:x:1001:\nuser:x:1002:\n(7:8) "+
		"etc/passwd=app:x:1000:1001::/:/bin/sh\nuser:x:1002:1002::/home/user:/bin/bash\n(7:8) etc/shadow=user:!:::::::\n(7:8) "+
		"etc/sudoers.d/(755) etc/sudoers.d/user=user ALL=(ALL:ALL) NOPASSWD: ALL\n(440) "+
		"home/(755) home/user/(755)(1002:1002) home/user/.profile=p(1002:1002)")
	made := follow(t, host, nil, UserStep("g"), WorkDirStep("a"), WorkDirStep("b"))
	equal(t, "a new user's folder", lastLayer(t, host, made), "a/(755)(1003:1001) a/b/(755)(1003:1001)")
	equal(t, "the settings", made.Config.User+" "+made.Config.WorkDir, "g /a/b")
}

func TestARecipeHandsItsFilesOver(t *testing.T) {
	host := newHost(t, append([]string{"home/user/", "home/user/own=1", "usr/local/bin/tool=t"}, accounts...))
	made := follow(t, host, tarOf(t, "a=2", "b=>a"), CopyStep{Upload: "key", Source: ".", Dest: ".", Owner: "root"})
	made.Layers = made.Layers[:len(made.Layers)+1]
	equal(t, "the last layer", lastLayer(t, host, made),
		"code/(777) home/(755) home/user/(7:8) home/user/a=2(7:8) home/user/b=>home/user/a(7:8) usr/(755) usr/local/(777) usr/local/bin/(777)")
}

func TestARecipesVariablesReachOnlyItsCommands(t *testing.T) {
	made := follow(t, newHost(t, accounts), nil, EnvStep{{"A", "1"}}, EnvStep{{"A", "2"}, {"B", `$A ${C:-x} "$HOME" '$USER' \$(id) $PATH`}})
	must(t, made.err)
	equal(t, "B", made.Config.PlaceOfStart().Env["B"], `1 x "/home/user" 'user' \$(id) `+dockerfile.DefaultPath)
	equal(t, "the variables of sandboxes", len(made.Config.Env), 0)
}

func TestAValueWithoutVariablesStaysAsItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOf(rapid.RuneFrom([]rune("\"'\\`\n\r\t {}<#;aé\ufffd"))).Draw(t, "value")
		if got, err := dockerfile.ExpandText(value, nil); got != value || err != nil {
			t.Fatalf("%q became %q, %v", value, got, err)
		}
	})
}

func TestARecipesFaultNamesItsStep(t *testing.T) {
	host := newHost(t, accounts)
	for want, action := range map[string]Action{
		"the command is empty":     RunStep{},
		"without NUL":              RunStep{Line: "a\x00"},
		"must not contain =":       EnvStep{{"A=B", ""}},
		"the value of \"A\"":       EnvStep{{"A", "${B"}},
		"a new one's name":         UserStep("a\nroot"),
		"the upload has no \"b\"":  CopyStep{Upload: "key", Source: "b", Dest: "/"},
		"has no \"nobody\"":        CopyStep{Upload: "key", Source: "a", Dest: "/", Owner: "nobody"},
		"is a file, and a folder ": WorkDirStep("/etc/passwd"),
	} {
		err := follow(t, host, tarOf(t, "a=1"), UserStep("root"), action).err
		if err == nil || errs.From(err).Detail(DetailStep) != "2" || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want step 2 and %q", action, err, want)
		}
	}
}

func FuzzParseAccounts(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\nshort:x:5\n\n:::")
	f.Fuzz(func(t *testing.T, text string) {
		all := parseAccounts(text)
		for _, a := range all {
			if a.id < 0 || a.id == freeID(all) || strings.ContainsAny(a.name+a.home, ":\n") {
				t.Errorf("%q gave %+v", text, a)
			}
		}
	})
}
