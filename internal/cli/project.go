package cli

import (
	"context"
	"fmt"
	"iter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func projectCommand(g *globals) *cobra.Command {
	remove := forEach(g, "rm", "Delete projects that have no sandboxes or snapshots, with their tokens, secrets and templates", (*client.Client).DeleteProject)
	remove.Use = "rm NAME..."
	return group("project", "Keep sandboxes, templates and secrets apart, within quotas",
		projectCreateCommand(g), projectUpdateCommand(g), remove,
		listing(g, "List projects, with what they use of their quotas", (*client.Client).Projects, projectHeader, projectRow))
}

// listing makes the command ls.
func listing[Item any](
	g *globals, summary string, items func(*client.Client, context.Context) iter.Seq2[Item, error], header []string, row func(Item) []string,
) *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: summary, Args: takes(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		return printList(items(api, command.Context()), *asJSON, header, row)
	}
	return command
}

// addQuotaFlags returns what puts the flags that were given into a quota.
func addQuotaFlags(flags *pflag.FlagSet) func(*apiv1.Quota) {
	flags.Int("sandboxes", 0, "the most sandboxes, in any state; 0 is no limit")
	flags.Int("snapshots", 0, "the most snapshots")
	flags.Int("vcpu", 0, "the most processors, of all its sandboxes together")
	flags.Int("memory", 0, "the most memory, in `MiB`")
	flags.Int("disk", 0, "the most disk, in `MiB`")
	flags.Int("requests-per-second", 0, "the most requests, of all its tokens together; 0 is the server's limit")
	return func(q *apiv1.Quota) {
		for name, value := range map[string]*int{
			"sandboxes": &q.Sandboxes, "snapshots": &q.Snapshots, "vcpu": &q.VCPU, "memory": &q.MemoryMiB, "disk": &q.DiskMiB,
			"requests-per-second": &q.RequestsPerSecond,
		} {
			if flags.Changed(name) {
				*value, _ = flags.GetInt(name) // it was added as one
			}
		}
	}
}

func projectCreateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Short: "Create a project", Args: takes(1, 1),
		Example: examples(`hutch project create shop --sandboxes 20 --memory 32768`),
	}
	applyFlags := addQuotaFlags(command.Flags())
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Project, error) {
		request := apiv1.CreateProjectRequest{Name: args[0]}
		applyFlags(&request.Quota)
		return api.CreateProject(ctx, request)
	}, printProject)
}

func projectUpdateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "update NAME", Short: "Change those parts of a project's quota that are given", Args: takes(1, 1)}
	applyFlags := addQuotaFlags(command.Flags())
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Project, error) {
		project, err := api.Project(ctx, args[0])
		if err != nil {
			return project, err
		}
		applyFlags(&project.Quota)
		return api.SetQuota(ctx, project.ID, project.Quota)
	}, printProject)
}

var projectHeader = []string{"NAME", "SANDBOXES", "SNAPSHOTS", "VCPU", "MEMORY (MiB)", "DISK (MiB)", "REQUESTS/S"}

func printProject(p apiv1.Project) error { return printTable([][]string{projectHeader, projectRow(p)}) }

func projectRow(p apiv1.Project) []string {
	share := func(used, most int) string { return fmt.Sprintf("%d/%s", used, limit(most)) }
	u, q := p.Usage, p.Quota
	return []string{
		p.Name, share(u.Sandboxes, q.Sandboxes), share(u.Snapshots, q.Snapshots), share(u.VCPU, q.VCPU), share(u.MemoryMiB, q.MemoryMiB),
		share(u.DiskMiB, q.DiskMiB), limit(q.RequestsPerSecond),
	}
}

// limit shows 0 as none.
func limit(most int) string {
	if most == 0 {
		return "-"
	}
	return fmt.Sprint(most)
}
