package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

const defaultOverlap = 10 * time.Minute

// usualScopes are enough to make and use sandboxes.
var usualScopes = []apiv1.Scope{
	apiv1.ScopeRead, apiv1.ScopeCreate, apiv1.ScopeManage, apiv1.ScopeExec, apiv1.ScopeRun, apiv1.ScopeFilesRead, apiv1.ScopeFilesWrite,
}

func tokenCommand(g *globals) *cobra.Command {
	return group("token", "Mint, rotate and revoke tokens",
		tokenCreateCommand(g), tokenLsCommand(g), tokenInspectCommand(g), tokenRotateCommand(g),
		forEach(g, "revoke", "End tokens, those that derive from them, and all that they have open", (*client.Client).RevokeToken))
}

// reporting makes a command that fetches one thing, and prints it with show or as JSON.
func reporting[Item any](
	g *globals, command *cobra.Command, fetch func(context.Context, *client.Client, []string) (Item, error), show func(Item) error,
) *cobra.Command {
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		item, err := fetch(command.Context(), api, args)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(item)
		}
		return show(item)
	}
	return command
}

func tokenCreateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "create", Short: "Mint a token that is no wider than yours, and print it", Args: takes(0, 0),
		Example: "  hutch token create --project shop --scope all\n  hutch token create --sandbox $ID --scope sandboxes:exec --expires-in 1h",
	}
	var r apiv1.CreateTokenRequest
	flags := command.Flags()
	flags.StringVar(&r.Name, "name", "", "a name to know it by")
	scopes := flags.StringSlice("scope", nil,
		fmt.Sprintf("all, or some of %s; by default those of yours that make and use sandboxes", apiv1.Scope("").Values()))
	flags.Var(duration{(*time.Duration)(&r.ExpiresIn)}, "expires-in", "how long it is valid: 30d by default, and never longer than yours")
	bounds := addBoundFlags(flags)
	return reporting(g, command, func(ctx context.Context, api *client.Client, _ []string) (token apiv1.Token, err error) {
		// An unset variable in a script must not give a token for more than was meant.
		for _, name := range []string{"scope", "expires-in", "sandbox", "vcpu", "memory", "disk"} {
			if flags.Changed(name) && slices.Contains([]string{"", "0", "[]"}, flags.Lookup(name).Value.String()) {
				return token, fmt.Errorf("--%s: must not be empty or 0", name)
			}
		}
		if r.Bounds, err = bounds(); err != nil {
			return token, err
		} else if r.Scopes, err = chooseScopes(ctx, api, *scopes); err != nil {
			return token, err
		}
		return api.CreateToken(ctx, r)
	}, printSecret)
}

// addBoundFlags returns what is to be called once the flags are parsed.
func addBoundFlags(flags *pflag.FlagSet) func() (apiv1.Bounds, error) {
	var b apiv1.Bounds
	flags.StringSliceVar(&b.Templates, "template", nil, "it may use only these templates; '' is none")
	flags.StringSliceVar(&b.Secrets, "secret", nil, "it may use only these secrets; '' is none")
	flags.StringSliceVar(&b.Volumes, "volume", nil, "it may use only these volumes; '' is none")
	flags.StringVar(&b.SandboxID, "sandbox", "", "it sees only the sandbox with this `ID`")
	flags.IntVar(&b.VCPU, "vcpu", 0, "the most processors that a sandbox may have")
	flags.IntVar(&b.MemoryMiB, "memory", 0, "the most memory, in `MiB`")
	flags.IntVar(&b.DiskMiB, "disk", 0, "the most disk, in `MiB`")
	allow := flags.StringArray("allow", nil, "a `HOST[:PORT]` that its sandboxes may be allowed; with this or --profile, all others are ruled out")
	profiles := flags.StringSlice("profile", nil, "the operator's allow lists that its sandboxes may use")
	offline := flags.Bool("no-network", false, "its sandboxes may have no network")
	return func() (apiv1.Bounds, error) {
		some := flags.Changed("allow") || flags.Changed("profile")
		if some && *offline {
			return b, errors.New("--no-network: cannot be given with --allow or --profile")
		} else if !some && !*offline {
			return b, nil
		}
		b.Egress = &apiv1.EgressCeiling{Profiles: *profiles}
		return b, inFlag("--allow", egress.AddRules(&b.Egress.Allow, *allow...))
	}
}

func chooseScopes(ctx context.Context, api *client.Client, asked []string) (scopes []apiv1.Scope, err error) {
	switch {
	case len(asked) == 0:
		scopes = slices.Clone(usualScopes)
	case slices.Equal(asked, []string{"all"}):
		scopes = apiv1.Scope("").Values()
	default:
		for _, scope := range asked {
			scopes = append(scopes, apiv1.Scope(scope))
		}
		return scopes, nil
	}
	me, err := api.Identity(ctx)
	return slices.DeleteFunc(scopes, func(s apiv1.Scope) bool { return me.Token != nil && !slices.Contains(me.Token.Scopes, s) }), err
}

func printSecret(token apiv1.Token) error {
	hint(fmt.Sprintf("this is %s, which expires at %s; it cannot be shown again", token.ID, localTime(&token.ExpiresAt)))
	return printLines(token.Secret)
}

func tokenRotateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "rotate ID", Short: "Give a token a new secret, and print that", Args: takes(1, 1)}
	overlap := defaultOverlap
	command.Flags().Var(duration{&overlap}, "overlap", "how long the old secret goes on working")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Token, error) {
		return api.RotateToken(ctx, args[0], apiv1.RotateTokenRequest{Overlap: apiv1.Duration(overlap)})
	}, printSecret)
}

func tokenLsCommand(g *globals) *cobra.Command {
	return listing(g, "List your token and those that derive from it", (*client.Client).Tokens,
		[]string{"ID", "STATE", "EXPIRES", "NAME", "SCOPES"}, func(t apiv1.Token) []string {
			return []string{t.ID, t.State, localTime(&t.ExpiresAt), shown(t.Name), scopeList(t.Scopes)}
		})
}

func scopeList(scopes []apiv1.Scope) string {
	if len(scopes) == len(apiv1.Scope("").Values()) {
		return "all"
	}
	return strings.Trim(fmt.Sprint(scopes), "[]")
}

func tokenInspectCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "inspect [ID]", Short: "Describe a token, by default yours, and its project", Args: takes(0, 1)}
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Identity, error) {
		identity, err := api.Identity(ctx)
		if err == nil && len(args) > 0 {
			identity.Token = new(apiv1.Token)
			*identity.Token, err = api.Token(ctx, args[0])
		}
		return identity, err
	}, func(identity apiv1.Identity) error {
		return printTable(append([][]string{{"project", identity.Project.Name}}, tokenRows(identity.Token)...))
	})
}

func tokenRows(t *apiv1.Token) [][]string {
	if t == nil {
		return [][]string{{"token", "the admin token, which may do everything"}}
	}
	names := func(bound []string) string {
		if bound == nil {
			return "any"
		}
		return fmt.Sprint(bound)
	}
	b, network := t.Bounds, "any"
	if ceiling, _ := egress.ParseCeiling(b.Egress, ""); ceiling != nil { // the server has checked it
		network = fmt.Sprintf("%s, and the profiles %s", ceiling.Allow, ceiling.Profiles)
	}
	return [][]string{
		{"id", t.ID}, {"name", shown(t.Name)}, {"state", t.State}, {"parent", shown(t.ParentID)}, {"expires", localTime(&t.ExpiresAt)},
		{"scopes", scopeList(t.Scopes)}, {"sandbox", cmp.Or(b.SandboxID, "any")}, {"templates", names(b.Templates)}, {"secrets", names(b.Secrets)},
		{"volumes", names(b.Volumes)},
		{"vcpu", limit(b.VCPU)}, {"memory in MiB", limit(b.MemoryMiB)}, {"disk in MiB", limit(b.DiskMiB)}, {"egress", network},
	}
}
