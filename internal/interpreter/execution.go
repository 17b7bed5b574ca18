package interpreter

import (
	"context"
	"encoding/json"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
)

// Execution is code on its way through a context.
type Execution struct {
	Site
	ID, Context, Code string
	Env               map[string]string
	Timeout           time.Duration
	// Hide masks all of its output, and may be nil.
	Hide *mask.Mask
	// Emit gets CodeEventAccepted, and then the output.
	Emit func(apiv1.CodeEvent) error

	// End is set once Follow has succeeded.
	End apiv1.ExecutionEnd

	sent, failed bool
	events       reader
	filters      map[apiv1.CodeEventType]*mask.Filter
}

// Follow starts the code, and returns at its end. Called again after guest.ErrDisconnected, it goes on where it was.
func (x *Execution) Follow(ctx context.Context, agent *guest.Client) error {
	r := request{Op: "run", Execution: x.ID, TimeoutSeconds: x.Timeout.Seconds(), Resume: x.sent, Skip: x.events.events}
	if !x.sent {
		r.Context, r.Code, r.ExecutionEnv = x.Context, x.Code, x.Env
	}
	sent, err := x.send(ctx, agent, r, &x.events, x.handle)
	x.sent = x.sent || sent
	return err
}

// MayRun reports whether the guest may have the code.
func (x *Execution) MayRun() bool { return x.sent }

// Abandon stops the code as its timeout would.
func (x *Execution) Abandon(ctx context.Context, agent *guest.Client) error {
	_, err := x.ask(ctx, agent, request{Op: "abandon", Execution: x.ID, Resume: true})
	return err
}

func (x *Execution) handle(e event) (last bool, err error) {
	shown := apiv1.CodeEvent{Type: apiv1.CodeEventType(e.Type)}
	switch first := x.events.events == 1; {
	case first != (shown.Type == apiv1.CodeEventAccepted):
		return true, violation("an execution that is not accepted once, and first")
	case first:
	case shown.Type == apiv1.CodeEventStdout, shown.Type == apiv1.CodeEventStderr:
		return false, x.emitText(shown.Type, x.filter(shown.Type, e.Text))
	case shown.Type == apiv1.CodeEventResult && e.Result != nil && e.Result.Data != nil:
		shown.Result = &apiv1.CodeResult{Main: e.Result.Main, Data: x.maskBundle(e.Result.Data)}
	case shown.Type == apiv1.CodeEventError && e.Error != nil && !x.failed:
		x.failed = true
		shown.Error = &apiv1.CodeError{Name: x.mask(e.Error.Name), Value: x.mask(e.Error.Value), Traceback: x.mask(e.Error.Traceback)}
	case shown.Type == apiv1.CodeEventEnd:
		return true, x.end(e)
	default:
		return true, violation("an event that an execution cannot have")
	}
	return false, x.Emit(shown)
}

func (x *Execution) end(e event) error {
	x.End.Context, x.End.ExecutionCount, x.End.TimedOut, x.End.StateLost = x.Context, int(e.Count), e.TimedOut, e.StateLost
	x.End.OutputTruncated = x.End.OutputTruncated || e.Truncated
	for _, stream := range []apiv1.CodeEventType{apiv1.CodeEventStdout, apiv1.CodeEventStderr} {
		// A cut may have fallen within a value.
		if filter := x.filters[stream]; filter != nil && !e.Truncated {
			if err := x.emitText(stream, string(filter.End())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *Execution) emitText(stream apiv1.CodeEventType, text string) error {
	if text == "" {
		return nil
	}
	return x.Emit(apiv1.CodeEvent{Type: stream, Text: text})
}

func (x *Execution) filter(stream apiv1.CodeEventType, text string) string {
	if x.Hide == nil {
		return text
	} else if x.filters == nil {
		x.filters = map[apiv1.CodeEventType]*mask.Filter{apiv1.CodeEventStdout: x.Hide.Filter(0), apiv1.CodeEventStderr: x.Hide.Filter(0)}
	}
	return string(x.filters[stream].Push([]byte(text)))
}

func (x *Execution) mask(text string) string {
	if x.Hide == nil {
		return text
	}
	return x.Hide.String(text)
}

// maskBundle drops JSON that is none once it is masked, as when a marked value is a number.
func (x *Execution) maskBundle(forms bundle) map[string]any {
	if x.Hide == nil {
		return forms
	}
	masked := map[string]any{}
	for mediaType, form := range forms {
		switch form := form.(type) {
		case string:
			// A short value can occur in base64 by chance, and stars there would spoil the image.
			if mediaType != apiv1.MediaPNG && mediaType != apiv1.MediaJPEG {
				form = x.mask(form)
			}
			masked[x.mask(mediaType)] = form
		case json.RawMessage:
			if form = json.RawMessage(x.mask(string(form))); json.Valid(form) {
				masked[x.mask(mediaType)] = form
			} else {
				x.End.OutputTruncated = true
			}
		}
	}
	return masked
}
