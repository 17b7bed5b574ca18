package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/audit"
)

type auditRecords = iter.Seq2[apiv1.AuditRecord, error]

func auditCommand(g *globals) *cobra.Command {
	command := group("audit", "List who did what, oldest first", auditExportCommand(g), auditVerifyCommand(g))
	command.Example = examples("hutch audit --sandbox $id --since 1h", "hutch audit --follow --outcome refused")
	var filter client.AuditFilter
	var age time.Duration
	flags := command.Flags()
	flags.StringVar(&filter.Chain, "chain", "", "server, or a project's ID; by default your project's")
	flags.StringVar(&filter.SandboxID, "sandbox", "", "only those of the sandbox with this `ID`")
	flags.StringVar(&filter.Actor, "actor", "", "only those of this token's ID, or of admin, guest, anonymous or hutch")
	flags.StringVar(&filter.Action, "action", "", "only this action, such as file.read, or this kind, such as file")
	flags.StringVar(&filter.Outcome, "outcome", "", "only those that were ok, failed or refused")
	flags.Var(duration{&age}, "since", "only those of the last 10m, 2h or 7d")
	flags.BoolVarP(&filter.Follow, "follow", "f", false, "keep printing new records")
	asJSON := flags.Bool("json", false, "print a JSON array, or with --follow a line for each")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		} else if age > 0 {
			filter.Since = time.Now().Add(-age)
		}
		switch records := api.Audit(command.Context(), filter); {
		case !*asJSON:
			return eachRecord(records, printAuditLine)
		case filter.Follow:
			return eachRecord(records, printJSONLine)
		default:
			return printList(records, true, nil, func(apiv1.AuditRecord) []string { return nil })
		}
	}
	return command
}

func eachRecord(records auditRecords, show func(apiv1.AuditRecord) error) error {
	for record, err := range records {
		if err != nil {
			return err
		} else if err := show(record); err != nil {
			return err
		}
	}
	return nil
}

// printAuditLine quotes a value with a space, which could otherwise pass for more details.
func printAuditLine(r apiv1.AuditRecord) error {
	words := []string{fmt.Sprintf("%s  %-18s  %-7s  %s  %s ", localTime(&r.Time), r.Action, r.Outcome, r.Actor, cmp.Or(r.SandboxID, "-"))}
	for _, key := range slices.Sorted(maps.Keys(r.Details)) {
		if value := r.Details[key]; strings.Contains(value, " ") {
			words = append(words, key+"="+strconv.Quote(value))
		} else if key != audit.DetailRequestID {
			words = append(words, key+"="+value)
		}
	}
	return printLines(strings.Join(words, " "))
}

func auditExportCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use: "export", Short: "Print every chain that you may read, as JSON lines", Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			api, err := g.connect(command.Context())
			if err != nil {
				return err
			}
			return eachRecord(api.WholeAudit(command.Context()), printJSONLine)
		},
	}
}

func auditVerifyCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "verify", Short: "Check every chain that you may read, and print their heads as JSON lines", Args: takes(0, 0),
		Example: "  hutch audit verify --heads kept >new && mv new kept",
	}
	file := command.Flags().String("file", "", "check this export, and ask no server")
	headsFile := command.Flags().String("heads", "", "a `FILE` of what earlier runs printed, to which the chains must lead back")
	command.RunE = func(command *cobra.Command, _ []string) error {
		kept, err := readHeads(*headsFile, command.Flags().Changed("heads"))
		if err != nil {
			return err
		}
		records := readLines[apiv1.AuditRecord](*file)
		if !command.Flags().Changed("file") {
			api, err := g.connect(command.Context())
			if err != nil {
				return err
			}
			records = api.WholeAudit(command.Context())
		}
		verifier := audit.NewVerifier(kept)
		if err := eachRecord(records, verifier.Add); err != nil {
			return err
		}
		heads, err := verifier.Finish()
		if err != nil {
			return err
		} else if len(heads) == 0 {
			return errors.New("there is no record to check")
		}
		hint("the chains hold; keep these heads where the server cannot reach them, and pass them to --heads next time")
		for _, head := range heads {
			err = errors.Join(err, printJSONLine(head))
		}
		return err
	}
	return command
}

// readHeads refuses an empty file, which is what `--heads kept >kept` leaves.
func readHeads(path string, given bool) (heads []apiv1.AuditHead, err error) {
	if !given {
		return nil, nil
	}
	for head, err := range readLines[apiv1.AuditHead](path) {
		if err != nil {
			return nil, fmt.Errorf("--heads: %w", err)
		}
		heads = append(heads, head)
	}
	if len(heads) == 0 {
		return nil, fmt.Errorf("--heads: %s has none", path)
	}
	return heads, nil
}

// readLines refuses an unknown key, which no hash would cover.
func readLines[Item any](path string) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		file, err := os.Open(path)
		if err != nil {
			yield(none, err)
			return
		}
		defer file.Close()
		decoder := json.NewDecoder(file)
		decoder.DisallowUnknownFields()
		for number := 1; ; number++ {
			var item Item
			if err := decoder.Decode(&item); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(none, fmt.Errorf("%s: entry %d cannot be read: %w", path, number, err))
				return
			} else if !yield(item, nil) {
				return
			}
		}
	}
}
