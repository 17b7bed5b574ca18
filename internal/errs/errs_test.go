package errs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestClassAndCauseSurviveWrapping(t *testing.T) {
	inner := errs.New(errs.NotFound, "no template %q: %w", "base", fs.ErrNotExist).With("template", "base")
	err := fmt.Errorf("create: %w", inner)
	if !errors.Is(err, errs.NotFound) || !errors.Is(err, fs.ErrNotExist) || errors.Is(err, errs.Conflict) {
		t.Errorf("%v must match its class and its cause, and no other class", err)
	}
	if got := errs.From(err); got != inner || got.Error() != `no template "base": file does not exist` {
		t.Errorf("From = %#v", got)
	}
}

func TestFromTakesTheOutermostClass(t *testing.T) {
	err := errs.New(errs.Invalid, "template: %w", errs.New(errs.NotFound, "no such template"))
	if got := errs.From(err).Class; got != errs.Invalid {
		t.Errorf("class = %s", got)
	}
}

func TestUnclassifiedErrorIsInternal(t *testing.T) {
	if got := errs.From(fs.ErrClosed); got.Class != errs.Internal || !errors.Is(got, fs.ErrClosed) {
		t.Errorf("From = %#v", got)
	}
}

func TestFieldNamesTheFieldAndWrapsItsCause(t *testing.T) {
	err := errs.Field("env[100%]", "cannot be read: %w", fs.ErrInvalid)
	if err.Class != errs.Invalid || err.Detail("field") != "env[100%]" || !errors.Is(err, fs.ErrInvalid) ||
		err.Message != "env[100%]: cannot be read: invalid argument" {
		t.Errorf("Field = %#v", err)
	}
}

func TestWithLeavesTheOriginalAlone(t *testing.T) {
	// Three details leave spare capacity, which the two copies must not share.
	base := errs.New(errs.Conflict, "busy").With("a", "1").With("b", "2").With("c", "3")
	left, right := base.With("side", "left"), base.With("side", "right")
	if base.Detail("side") != "" || left.Detail("side") != "left" || right.Detail("side") != "right" || left.Detail("a") != "1" {
		t.Errorf("details: %v, %v, %v", base.Details, left.Details, right.Details)
	}
}

func TestJSONKeepsClassMessageAndDetails(t *testing.T) {
	const want = `{"class":"exhausted","message":"full","details":[{"key":"limit","value":"8"}]}`
	data, err := json.Marshal(errs.New(errs.Exhausted, "full").With("limit", "8"))
	if err != nil || string(data) != want {
		t.Fatalf("got %s, %v", data, err)
	}
	var decoded *errs.Error
	if err := json.Unmarshal(data, &decoded); err != nil || !errors.Is(decoded, errs.Exhausted) || decoded.Detail("limit") != "8" {
		t.Errorf("decoded %#v, %v", decoded, err)
	}
}
