// Command hutch runs commands in microVM sandboxes. It is both the server and its command-line client.
package main

import (
	"os"

	"github.com/hutch-sandbox/hutch/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
