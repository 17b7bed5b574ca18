package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	defaultTimeoutSeconds = 120
	maxTimeoutSeconds     = 3600

	// inBestShell takes the command as an argument, so that only the second shell reads it. One pipe keeps the output in order.
	inBestShell = `exec 2>&1; command -v bash >/dev/null && exec bash -c -- "$1" bash; exec sh -c -- "$1" sh`
)

type commandArguments struct {
	Command        string `json:"command" jsonschema:"For bash, or for sh where there is no bash."`
	Cwd            string `json:"cwd,omitempty" jsonschema:"The directory. The default is the one where the file tools' relative paths start."`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty" jsonschema:"The default is 120, and the most 3600."`
}

func timeoutOf(seconds int) (apiv1.Duration, error) {
	if seconds < 0 || seconds > maxTimeoutSeconds {
		return 0, fmt.Errorf("timeout_seconds must be from 1 to %d", maxTimeoutSeconds)
	}
	return apiv1.Duration(time.Duration(cmp.Or(seconds, defaultTimeoutSeconds)) * time.Second), nil
}

func runCommand(ctx context.Context, s sandbox, a commandArguments) (reply, error) {
	timeout, err := timeoutOf(a.TimeoutSeconds)
	if err != nil {
		return reply{}, err
	}
	// Created first, so that a call which is given up on always has the ID of what it must end.
	command, err := s.api.CreateCommand(ctx, s.id,
		apiv1.CreateCommandRequest{Command: []string{"sh", "-c", inBestShell, "sh", a.Command}, Cwd: a.Cwd, Timeout: timeout})
	if err != nil {
		return reply{}, err
	}
	printed := s.newOutput(ctx)
	exit, err := command.Copy(ctx, printed, printed)
	answer := printed.finish()
	if err != nil {
		ending, release := lingering(ctx)
		defer release()
		_ = s.api.Kill(ending, s.id, command.ID) // it may not have started, and has a timeout
		return answer, err
	}
	answer.failed = exit.ExitCode != 0
	if exit.OutputTruncated {
		answer.note("some of the output was lost")
	}
	if exit.ExitReason != "" {
		answer.note("exit code %d: %s", exit.ExitCode, cmp.Or(limitsMet[exit.ExitReason], string(exit.ExitReason)))
	} else {
		answer.note("exit code %d", exit.ExitCode)
	}
	answer.noteDenials(exit.EgressDenied)
	return answer, nil
}

type previewArguments struct {
	Port int `json:"port"`
}

func previewPort(ctx context.Context, s sandbox, a previewArguments) (reply, error) {
	session, err := s.api.OpenPort(ctx, s.id, apiv1.CreatePortSessionRequest{Port: a.Port})
	if err != nil {
		return reply{}, err
	} else if session.Attach == nil || session.Attach.PreviewURL == "" {
		return reply{}, errors.New("this server has no previews")
	}
	return reply{text: session.Attach.PreviewURL}, nil
}
