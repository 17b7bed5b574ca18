package mcp

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const maxImages = 8

type codeArguments struct {
	Code           string `json:"code"`
	Language       string `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript, bash, or r or java if the template has them. Each keeps its own state."`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty" jsonschema:"The default is 120, and the most 3600."`
}

func runCode(ctx context.Context, s sandbox, a codeArguments) (reply, error) {
	timeout, err := timeoutOf(a.TimeoutSeconds)
	if err != nil {
		return reply{}, err
	}
	execution, err := s.api.RunCode(ctx, s.id, apiv1.RunCodeRequest{Code: a.Code, Language: a.Language, Timeout: timeout})
	if refusal(err).Detail("reason") == apiv1.ReasonNoInterpreter {
		return reply{}, fmt.Errorf("this sandbox has no interpreter, so write a file and use run_command. For one, the user can run "+
			"`hutch setup %s` on the server, and connect again with that template or with none", apiv1.InterpreterTemplate)
	} else if err != nil {
		return reply{}, err
	}
	return presentExecution(execution, s.newOutput(ctx)), nil
}

func presentExecution(e apiv1.Execution, printed *output) reply {
	var images []*sdk.ImageContent
	printLines(printed, e.Stdout)
	printLines(printed, e.Stderr)
	for _, result := range e.Results {
		switch image := imageOf(result); {
		case image == nil:
			forms := fmt.Sprintf("[a result that has only the forms %q]", slices.Sorted(maps.Keys(result.Data)))
			printLines(printed, cmp.Or(result.Text(apiv1.MediaMarkdown), result.Text(apiv1.MediaText), forms))
		case len(images) == maxImages, len(image.Data) > maxImageBytes:
			fmt.Fprintf(printed, "[an image is left out: a call shows %d, of up to %d MiB each]\n", maxImages, maxImageBytes>>20)
		default:
			images = append(images, image)
			fmt.Fprintf(printed, "[image %d]\n", len(images))
		}
	}
	if e.Error != nil {
		printLines(printed, e.Error.Traceback)
		if !strings.Contains(e.Error.Traceback, e.Error.Name) || !strings.Contains(e.Error.Traceback, e.Error.Value) {
			printLines(printed, e.Error.Name+": "+e.Error.Value)
		}
	}
	answer := printed.finish()
	answer.images, answer.failed = images, e.Error != nil || e.TimedOut || e.StateLost
	if e.OutputTruncated {
		answer.note("some of the output was lost: write so much to a file")
	}
	if e.TimedOut {
		answer.note("it timed out, and was interrupted: raise timeout_seconds, or do less at once")
	}
	if e.StateLost {
		answer.note("the interpreter has ended, so its variables and imports are gone; files are kept")
	}
	if answer.noteDenials(e.EgressDenied); answer.text == "" {
		answer.note("it ran, with no output")
	}
	return answer
}

func printLines(to io.Writer, text string) {
	if text != "" {
		fmt.Fprintln(to, strings.TrimSuffix(text, "\n"))
	}
}

// imageOf is nil for a result that has none.
func imageOf(result apiv1.CodeResult) *sdk.ImageContent {
	for _, form := range imageTypes {
		data := result.Bytes(form)
		if mediaType, isImage := imageType(data); isImage && isWhole(data, mediaType) {
			return &sdk.ImageContent{MIMEType: mediaType, Data: data}
		}
	}
	return nil
}
