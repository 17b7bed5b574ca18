package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func codeCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "code [flags] ID [CODE]",
		Short: "Run code in a sandbox's interpreter, which keeps its variables",
		Long: "Run code, by default from standard input, in a sandbox of the template " + apiv1.InterpreterTemplate +
			". The exit code is 1 after an exception, and 124 after a timeout.",
		Example:     "  hutch code $id 'x = 6'\n  hutch code $id 'x * 7'",
		Args:        takes(1, 2),
		Annotations: map[string]string{passesExitCode: "yes"},
	}
	var request apiv1.RunCodeRequest
	var printer codePrinter
	flags, env := command.Flags(), pairs{inherit: true}
	flags.StringVarP(&request.Language, "language", "l", "", "python (the default), javascript, typescript, bash, r or java")
	flags.StringVar(&request.Context, "context", "", "a context's ID, in place of the language's default one")
	flags.Var(duration{(*time.Duration)(&request.Timeout)}, "timeout", "interrupt the code after this long, by default 5m")
	flags.VarP(&env, "env", "e", "a variable, for this code alone; a bare KEY passes yours on")
	flags.StringVar(&printer.folder, "images", "", "save the PNG images that it shows in this `folder`")
	asJSON, redact := flags.Bool("json", false, "print the output and the results as JSON, once the code has ended"), addRedactFlag(flags)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if request.Code, err = codeIn(args[1:]); err != nil {
			return err
		} else if request.Redact, err = redact(env.values); err != nil {
			return err
		}
		request.Env = env.values
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		execution, err := waking(ctx, api, args[0], func() (execution apiv1.Execution, err error) {
			if *asJSON {
				return api.RunCode(ctx, args[0], request)
			}
			execution.ExecutionEnd, err = api.StreamCode(ctx, args[0], request, printer.print)
			execution.Error = printer.failure
			return execution, err
		})
		if err == nil && *asJSON {
			err = printJSON(execution)
		}
		if err != nil {
			return outcome(ctx, apiv1.Exit{}, err)
		}
		return codeOutcome(execution)
	}
	return command
}

func codeIn(args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	code, err := io.ReadAll(os.Stdin)
	return string(code), err
}

func codeOutcome(execution apiv1.Execution) error {
	for _, line := range describeEgress(execution.EgressReport) {
		say("%s", line)
	}
	switch {
	case execution.TimedOut:
		return exitError{errors.New("the code timed out"), exitTimedOut}
	case execution.OutputTruncated:
		return errors.New("some of the code's output was over the limit, and was lost")
	case execution.Error != nil:
		return exitError{code: 1}
	default:
		return nil
	}
}

type codePrinter struct {
	folder  string
	failure *apiv1.CodeError
}

func (p *codePrinter) print(event apiv1.CodeEvent) (err error) {
	switch {
	case event.Type == apiv1.CodeEventStdout:
		_, err = fmt.Fprint(exactStdout(), event.Text)
	case event.Type == apiv1.CodeEventStderr:
		_, err = fmt.Fprint(exactStderr(), event.Text)
	case event.Error != nil:
		p.failure = event.Error
		_, err = fmt.Fprintln(exactStderr(), event.Error.Traceback)
	case event.Result != nil:
		if text := event.Result.Text(apiv1.MediaText); text != "" {
			_, err = fmt.Fprintln(exactStdout(), text)
		}
		err = cmp.Or(err, p.save(event.Result.Bytes(apiv1.MediaPNG)))
	}
	return err
}

func (p *codePrinter) save(image []byte) error {
	if image == nil || p.folder == "" {
		return nil
	} else if err := os.MkdirAll(p.folder, 0o777); err != nil {
		return err
	}
	for n := 1; ; n++ {
		file, err := os.OpenFile(filepath.Join(p.folder, fmt.Sprintf("%d.png", n)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, os.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		say("saving %s", file.Name())
		_, err = file.Write(image)
		return errors.Join(err, file.Close())
	}
}
