package interpreter

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
)

const (
	maxForms          = 64
	maxMediaTypeBytes = 255
	maxContexts       = 64
)

// event is a line from the interpreter. Type says which other fields count.
type event struct {
	Type   string           `json:"type"`
	Text   string           `json:"text"`
	Reason string           `json:"reason"`
	Error  *apiv1.CodeError `json:"error"`
	Result *struct {
		Main bool   `json:"main"`
		Data bundle `json:"data"`
	} `json:"result"`
	Contexts contextList `json:"contexts"`

	Count     uint32 `json:"count"`
	TimedOut  bool   `json:"timed_out"`
	StateLost bool   `json:"state_lost"`
	Truncated bool   `json:"truncated"`
}

func (e event) refusal() error {
	message := guest.PlainText(e.Text)
	switch e.Reason {
	case "unknown_context":
		return errs.New(errs.NotFound, "%s", message).With("resource", "context")
	case "missing_language":
		return errMissingLanguage(message)
	case "bad_directory":
		return errs.Field("cwd", "%s", message)
	case "too_many_contexts":
		return errs.New(errs.Conflict, "%s", message).With("reason", e.Reason)
	case "unknown_execution":
		return errs.New(errs.Conflict, "the execution was lost, as it is when a sandbox is rolled back").With("reason", "execution_lost")
	default:
		return errs.New(errs.Guest, "the sandbox's interpreter failed: %s", message)
	}
}

// bundle has strings, and any other value as a json.RawMessage: decoded, that could take many times its size.
type bundle map[string]any

func (b *bundle) UnmarshalJSON(data []byte) error {
	*b = bundle{}
	return eachMember(data, '{', maxForms, func(in *json.Decoder) error {
		key, err := in.Token()
		mediaType, _ := key.(string)
		if err != nil || len(mediaType) > maxMediaTypeBytes {
			return errors.New("not a media type")
		}
		var value json.RawMessage
		if err := in.Decode(&value); err != nil {
			return err
		} else if value[0] != '"' {
			(*b)[mediaType] = value
			return nil
		}
		var text string
		err = json.Unmarshal(value, &text)
		(*b)[mediaType] = text
		return err
	})
}

type contextList []apiv1.CodeContext

func (l *contextList) UnmarshalJSON(data []byte) error {
	*l = nil
	return eachMember(data, '[', maxContexts, func(in *json.Decoder) error {
		*l = append(*l, apiv1.CodeContext{})
		return in.Decode(&(*l)[len(*l)-1])
	})
}

// eachMember bounds an object or a list while it is decoded.
func eachMember(data []byte, opening json.Delim, most int, decode func(*json.Decoder) error) error {
	in := json.NewDecoder(bytes.NewReader(data))
	if start, err := in.Token(); err != nil || start != opening {
		return errors.New("a value of the wrong kind")
	}
	for count := 0; in.More(); count++ {
		if count == most {
			return errors.New("too many members")
		} else if err := decode(in); err != nil {
			return err
		}
	}
	return nil
}
