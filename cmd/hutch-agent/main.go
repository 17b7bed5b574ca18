// Command hutch-agent is the first process of every guest. hutch puts it in the initramfs; nobody runs it by hand.
//
// A guest's processors never change, so Go need not keep counting them.
//
//go:debug updatemaxprocs=0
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
