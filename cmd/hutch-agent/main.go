// Command hutch-agent is the first process of every guest. hutch puts it in the initramfs; nobody runs it by hand.
package main

import (
	"fmt"
	"os"

	"github.com/hutch-sandbox/hutch/internal/agent"
)

func main() {
	fmt.Fprintln(os.Stderr, "hutch-agent:", agent.Run())
	os.Exit(1)
}
