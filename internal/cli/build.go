package cli

import "github.com/spf13/cobra"

func buildCommands(*globals) []*cobra.Command { return nil }
