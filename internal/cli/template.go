package cli

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/node"
)

// shortDigestBytes is as much of a digest as a reference needs.
const shortDigestBytes = len("sha256:") + 12

func templateCommands(g *globals) []*cobra.Command {
	command := group("template", "Import, build and manage templates",
		templateImportCommand(g), templateLsCommand(g), templateInspectCommand(g), templateTagCommand(g),
		templateRmCommand(g), templatePruneCommand(g),
	)
	command.AddCommand(buildCommands(g)...)
	return []*cobra.Command{command}
}

// addTemplateSettings adds the server's.
func addTemplateSettings(flags *pflag.FlagSet, o *control.TemplateOptions) {
	flags.BoolVar(&o.RequirePinned, "require-pinned", false, "refuse to pull an image, or build on a base, that names no digest")
	flags.StringVar(&o.DefaultRegistry, "default-registry", "", "the registry of an image that names none; by default Docker's")
	flags.StringSliceVar(&o.InsecureRegistries, "insecure-registry", nil, "a HOST[:PORT] to pull from over plain HTTP")
	asSettings(flags, "require-pinned", "default-registry", "insecure-registry")
	addTemplateCacheSetting(flags, &o.CacheMiB)
}

func addTemplateCacheSetting(flags *pflag.FlagSet, mib *uint32) {
	flags.Uint32Var(mib, "template-cache-mib", node.DefaultCacheMiB, "the disk space for root images and boot snapshots")
	asSettings(flags, "template-cache-mib")
}

func templateLsCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List templates, by name", Args: takes(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		templates, rows := []apiv1.Template{}, [][]string{{"NAME", "TAG", "DIGEST", "SIZE", "STORED"}}
		for t, err := range api.Templates(command.Context()) {
			if err != nil {
				return err
			}
			templates = append(templates, t)
			for _, v := range t.Variants {
				tag, tagged := strings.CutPrefix(v.Reference, t.Name+":")
				if !tagged {
					tag = "-"
				}
				rows = append(rows, []string{
					t.Name, tag, fmt.Sprintf("%.*s", shortDigestBytes, v.ContentHash), inMiB(v.ArtifactSizeBytes), localTime(&v.BuiltAt),
				})
			}
		}
		if *asJSON {
			return printJSON(templates)
		}
		return printTable(rows)
	}
	return command
}

func templateInspectCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "inspect NAME[:TAG]", Short: "Show a template's settings, and all its inputs by digest", Args: takes(1, 1)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		t, err := api.Template(command.Context(), args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(t)
		}
		var rows [][]string
		for _, variant := range t.Variants {
			rows = append(append(rows, nil), variantRows(variant)...)
		}
		return printTable(rows[min(1, len(rows)):])
	}
	return command
}

func variantRows(v apiv1.TemplateVariant) (rows [][]string) {
	add := func(name, value string) {
		if value != "" && value != "[]" {
			rows = append(rows, []string{name, value})
		}
	}
	addPairs := func(name string, values map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			add(name, key+"="+values[key])
		}
	}
	add("reference", v.Reference)
	add("digest", v.ContentHash)
	add("stored", localTime(&v.BuiltAt))
	for _, input := range v.Inputs {
		add("input", strings.TrimSpace(input.Digest+" "+input.Kind+" "+input.Name))
	}
	for _, layer := range v.Layers {
		add("layer", layer.Digest+" "+inMiB(layer.SizeBytes))
	}
	c := v.Config
	add("user", c.User)
	add("workdir", c.WorkDir)
	addPairs("env", c.Env)
	add("start", fmt.Sprintf("%q", c.Start))
	add("ready", fmt.Sprintf("%q", c.Ready))
	if c.ReadyTimeout != 0 {
		add("ready timeout", time.Duration(c.ReadyTimeout).String())
	}
	add("entrypoint", fmt.Sprintf("%q", c.Entrypoint))
	add("cmd", fmt.Sprintf("%q", c.Cmd))
	add("ports", strings.Join(c.ExposedPorts, " "))
	addPairs("label", c.Labels)
	for _, s := range v.Snapshots {
		add("boot snapshot", fmt.Sprintf("%d vCPU, %d MiB of memory", s.VCPU, s.MemoryMiB))
	}
	return rows
}

func templateTagCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "tag SOURCE NAME[:TAG]", Short: "Give a template another name or tag", Args: takes(2, 2)}
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err == nil {
			_, err = api.TagTemplate(command.Context(), args[1], args[0])
		}
		return err
	}
	return command
}

func templateRmCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "rm NAME[:TAG]...", Short: "Remove whole names, or single tags or digests, that no sandbox uses", Args: takes(1, math.MaxInt),
	}
	command.RunE = func(command *cobra.Command, args []string) (failures error) {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		for _, reference := range args {
			_, err := api.DeleteTemplate(command.Context(), reference)
			failures = errors.Join(failures, err)
		}
		return failures
	}
	return command
}

func templatePruneCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "prune", Short: "Remove all that has neither a tag nor a sandbox, the cache of builds included", Args: takes(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		cleanup, err := api.PruneTemplates(command.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cleanup)
		case cleanup.Deferred:
			say("the data goes later: after the imports and builds under way, or from a bucket at its hourly collection")
		default:
			say("freed %s (templates: %d, layers: %d)", inMiB(cleanup.FreedBytes), cleanup.Templates, cleanup.Layers)
		}
		return nil
	}
	return command
}

func inMiB(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
