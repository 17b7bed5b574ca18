package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/config"
)

const configFlag = "config"

var (
	// serverCommands take the server's settings from the file. In any other, a flag of the same name is one client's request.
	serverCommands = []string{"serve", "doctor", "migrate", "node"}
	// helpCommands work whatever the file holds.
	helpCommands = []string{"help", "version", "completion", cobra.ShellCompRequestCmd}

	pathSettings = []string{"data", "tls-cert", "tls-key", "secrets-key", "admin-token-file", "blobs-credentials", "blobs-key", "join-token-file", "kernel", "modules", "rootfs"}
	// programSettings may also be a bare name, for PATH to find.
	programSettings = []string{"firecracker", "qemu"}
)

// applySettings gives each setting that has no flag its variable's value, or else the file's.
func (g *globals) applySettings(command *cobra.Command) (err error) {
	_, path, _ := strings.Cut(command.CommandPath(), " ")
	name, _, _ := strings.Cut(path, " ")
	if slices.Contains(helpCommands, name) {
		return nil
	} else if err := applyVariables(command.Flags()); err != nil {
		return err
	} else if g.file, err = readConfig(g.config, schemaOf(command.Root())); err != nil {
		return err
	}
	serve, _, err := command.Root().Find([]string{"serve"})
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		value, given := g.file.Values[keyOf(flag)]
		isRequest := !slices.Contains(serverCommands, name) && serve.LocalFlags().Lookup(flag.Name) != nil
		if !given || !isKey(flag) || isRequest || flag.Changed || os.Getenv(flag.Annotations[variableAnnotation][0]) != "" {
			return
		}
		if refusal := setFromFile(flag, value, g.file); refusal != nil {
			err = errors.Join(err, g.file.Blame(keyOf(flag), refusal))
		}
	})
	return err
}

func readConfig(named string, schema config.Schema) (config.File, error) {
	file, err := config.Read(cmp.Or(named, config.DefaultPath), schema)
	// Only root can be a server, and the file may have its passwords.
	closed := errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0
	if closed && named != "" {
		say("warning: going on without the configuration: %v", err)
	}
	if closed || named == "" && errors.Is(err, fs.ErrNotExist) {
		return config.Parse("", nil, schema)
	}
	return file, err
}

func isKey(flag *pflag.Flag) bool {
	return len(flag.Annotations[variableAnnotation]) > 0 && flag.Name != configFlag
}

func keyOf(flag *pflag.Flag) string { return strings.ReplaceAll(flag.Name, "-", "_") }

// eachKey visits the flags of a command, and of all below it, that the file may set.
func eachKey(command *cobra.Command, visit func(*pflag.Flag)) {
	for _, flags := range []*pflag.FlagSet{command.PersistentFlags(), command.Flags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if isKey(flag) {
				visit(flag)
			}
		})
	}
	for _, member := range command.Commands() {
		eachKey(member, visit)
	}
}

func schemaOf(root *cobra.Command) config.Schema {
	schema := config.Schema{}
	eachKey(root, func(flag *pflag.Flag) { schema[keyOf(flag)] = kindOf(flag) })
	return schema
}

func kindOf(flag *pflag.Flag) config.Kind {
	switch strings.TrimRight(flag.Value.Type(), "0123456789") {
	case "bool":
		return config.Bool
	case "int", "uint":
		return config.Whole
	case "float":
		return config.Number
	case "duration", "func":
		return config.TextOrNumber
	case "stringSlice", "stringArray":
		return config.List
	case "stringToString", new(pairs).Type():
		return config.Pairs
	default:
		return config.Text
	}
}

// setFromFile takes empty text for none, as an empty variable is.
func setFromFile(flag *pflag.Flag, value any, file config.File) (err error) {
	switch value := value.(type) {
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, item.(string))
		}
		return flag.Value.(pflag.SliceValue).Replace(items)
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			err = errors.Join(err, flag.Value.Set(key+"="+value[key].(string)))
		}
		return err
	case string:
		if value == "" {
			return nil
		} else if slices.Contains(pathSettings, flag.Name) || slices.Contains(programSettings, flag.Name) && strings.Contains(value, "/") {
			value = file.Resolve(value)
		}
		return flag.Value.Set(value)
	default:
		if flag.Value.Set(fmt.Sprint(value)) != nil {
			return fmt.Errorf("%v is out of its range", value)
		}
		return nil
	}
}
