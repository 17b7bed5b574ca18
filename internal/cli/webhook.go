package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func webhookCommand(g *globals) *cobra.Command {
	inspect := reporting(g, &cobra.Command{Use: "inspect ID", Short: "Describe a webhook", Args: takes(1, 1)},
		func(ctx context.Context, api *client.Client, args []string) (apiv1.Webhook, error) {
			return api.Webhook(ctx, args[0])
		}, printWebhook)
	ls := listing(g, "List webhooks", (*client.Client).Webhooks, []string{"ID", "STATE", "PENDING", "EVENTS", "URL"}, func(w apiv1.Webhook) []string {
		return []string{w.ID, string(w.State), fmt.Sprint(w.Pending), eventList(w.Events), w.URL}
	})
	return group("webhook", "Have sandboxes' changes sent to a URL",
		webhookCreateCommand(g), ls, inspect, webhookUpdateCommand(g), webhookRotateCommand(g), webhookTestCommand(g), webhookDeliveriesCommand(g),
		forEach(g, "rm", "Delete webhooks, with the deliveries that wait", (*client.Client).DeleteWebhook))
}

// addEventFlag returns what gives the events once the flags are parsed: nil if there was no flag, and an empty list for all.
func addEventFlag(flags *pflag.FlagSet) func() ([]apiv1.WebhookEventType, error) {
	names := flags.StringSlice("event", nil, fmt.Sprintf("all, or some of %s", apiv1.WebhookEventType("").Values()))
	return func() (events []apiv1.WebhookEventType, _ error) {
		if slices.Equal(*names, []string{"all"}) {
			return []apiv1.WebhookEventType{}, nil
		} else if flags.Changed("event") && len(*names) == 0 {
			return nil, errors.New("--event: must not be empty")
		}
		for _, name := range *names {
			events = append(events, apiv1.WebhookEventType(name))
		}
		return events, nil
	}
}

func webhookCreateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "create URL", Short: "Create a webhook, and print its ID and then its secret", Args: takes(1, 1),
		Example: "  hutch webhook create https://app.example.com/hooks --event sandbox.failed,sandbox.deleted",
	}
	var r apiv1.CreateWebhookRequest
	flags := command.Flags()
	events := addEventFlag(flags)
	flags.StringVar(&r.SandboxID, "sandbox", "", "only the events of the sandbox with this `ID`")
	flags.BoolVar(&r.Disabled, "disabled", false, "send nothing until it is enabled")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (w apiv1.Webhook, err error) {
		r.URL = args[0]
		if flags.Changed("sandbox") && r.SandboxID == "" {
			return w, errors.New("--sandbox: must not be empty")
		} else if r.Events, err = events(); err != nil {
			return w, err
		}
		return api.CreateWebhook(ctx, r)
	}, func(w apiv1.Webhook) error {
		if hint("the secret cannot be shown again"); w.ExpiresAt != nil {
			hint("the webhook ends with your token, at " + localTime(w.ExpiresAt))
		}
		return printLines(w.ID, w.Secret)
	})
}

func webhookUpdateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "update ID [URL]", Short: "Change a webhook's URL or events, or turn it off or on", Args: takes(1, 2)}
	flags := command.Flags()
	events := addEventFlag(flags)
	disable := flags.Bool("disable", false, "send it nothing")
	enable := flags.Bool("enable", false, "send it events again; like a new URL, this ties it to your token")
	command.MarkFlagsMutuallyExclusive("disable", "enable")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (w apiv1.Webhook, err error) {
		var r apiv1.UpdateWebhookRequest
		if len(args) > 1 {
			r.URL = &args[1]
		}
		if *disable || *enable {
			r.Disabled = disable
		}
		if r.Events, err = events(); err != nil {
			return w, err
		} else if r.URL == nil && r.Disabled == nil && r.Events == nil {
			return w, errors.New("nothing to change: give a URL, --event, --disable or --enable")
		}
		return api.UpdateWebhook(ctx, args[0], r)
	}, printWebhook)
}

func webhookRotateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "rotate ID", Short: "Give a webhook a new secret, and print that", Args: takes(1, 1)}
	overlap := defaultOverlap
	command.Flags().Var(duration{&overlap}, "overlap", "how long deliveries are signed with the old secret too")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Webhook, error) {
		return api.RotateWebhook(ctx, args[0], apiv1.RotateWebhookRequest{Overlap: apiv1.Duration(overlap)})
	}, func(w apiv1.Webhook) error { return printLines(w.Secret) })
}

func webhookTestCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "test ID", Short: "Send a webhook a test event, and fail unless it is taken", Args: takes(1, 1)}
	var sent apiv1.WebhookDelivery
	command.PostRunE = func(*cobra.Command, []string) error {
		if sent.State != apiv1.DeliverySucceeded {
			return exitError{code: exitFailure}
		}
		return nil
	}
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (_ apiv1.WebhookDelivery, err error) {
		sent, err = api.TestWebhook(ctx, args[0])
		return sent, err
	}, func(d apiv1.WebhookDelivery) error { return printLines(string(d.State) + ": " + lastAnswer(d)) })
}

func webhookDeliveriesCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "deliveries ID", Short: "List a webhook's deliveries, newest first", Args: takes(1, 1)}
	asJSON := command.Flags().Bool("json", false, "print a JSON array, with each event and attempt")
	var filter client.DeliveryFilter
	command.Flags().StringVar((*string)(&filter.State), "state", "", "only those that are pending, succeeded or failed")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		header := []string{"SEQUENCE", "TIME", "EVENT", "SANDBOX", "STATE", "ATTEMPTS", "NEXT", "ANSWER"}
		return printList(api.WebhookDeliveries(command.Context(), args[0], filter), *asJSON, header, func(d apiv1.WebhookDelivery) []string {
			return []string{
				fmt.Sprint(d.Event.Sequence), localTime(&d.Event.Timestamp), string(d.Event.Type), cmp.Or(d.Event.Data.SandboxID, "-"),
				string(d.State), strconv.Itoa(len(d.Attempts)), localTime(d.NextAttemptAt), lastAnswer(d),
			}
		})
	}
	return command
}

func lastAnswer(d apiv1.WebhookDelivery) string {
	if len(d.Attempts) == 0 {
		return "none yet"
	}
	last := d.Attempts[len(d.Attempts)-1]
	return cmp.Or(last.Error, fmt.Sprintf("%d in %d ms", last.Status, last.DurationMS))
}

func eventList(events []apiv1.WebhookEventType) string {
	return cmp.Or(strings.Trim(fmt.Sprint(events), "[]"), "all")
}

func printWebhook(w apiv1.Webhook) error {
	return printTable([][]string{
		{"id", w.ID}, {"url", w.URL}, {"state", string(w.State)}, {"events", eventList(w.Events)}, {"sandbox", *cmp.Or(w.SandboxID, new("any"))},
		{"token", *cmp.Or(w.TokenID, new("the admin token"))}, {"expires", localTime(w.ExpiresAt)}, {"overlap ends", localTime(w.OverlapEndsAt)},
		{"pending", fmt.Sprint(w.Pending)}, {"dropped", fmt.Sprint(w.Dropped)},
	})
}
