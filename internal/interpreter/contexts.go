package interpreter

import (
	"context"
	"regexp"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/guest"
)

// Languages are also the IDs of the default contexts. A template may lack the last two.
var Languages = []string{
	apiv1.LanguagePython, apiv1.LanguageJavaScript, apiv1.LanguageTypeScript, apiv1.LanguageBash, apiv1.LanguageR, apiv1.LanguageJava,
}

var contextID = regexp.MustCompile(`^[a-z0-9_-]{1,64}$`)

const maxCwdBytes = 4096

// Change is what can be done to a context.
type Change string

// The changes.
const (
	Interrupt Change = "interrupt"
	Restart   Change = "restart"
	Delete    Change = "delete"
)

// Create starts a context, and returns it with its whole folder. It may be repeated.
func (s Site) Create(ctx context.Context, agent *guest.Client, wanted apiv1.CodeContext) (apiv1.CodeContext, error) {
	made, err := s.ask(ctx, agent, request{Op: "create", Context: wanted.ID, Language: wanted.Language, Cwd: wanted.Cwd})
	if err != nil {
		return apiv1.CodeContext{}, err
	} else if len(made) != 1 || made[0].ID != wanted.ID || made[0].Language != wanted.Language {
		return apiv1.CodeContext{}, violation("another context than was asked for")
	}
	return made[0], nil
}

// Contexts lists them all.
func (s Site) Contexts(ctx context.Context, agent *guest.Client) ([]apiv1.CodeContext, error) {
	return s.ask(ctx, agent, request{Op: "list"})
}

// Change makes one to a context.
func (s Site) Change(ctx context.Context, agent *guest.Client, id string, change Change) error {
	_, err := s.ask(ctx, agent, request{Op: string(change), Context: id})
	return err
}

func (s Site) ask(ctx context.Context, agent *guest.Client, r request) (contexts []apiv1.CodeContext, err error) {
	_, err = s.send(ctx, agent, r, &reader{}, func(e event) (last bool, err error) {
		contexts, err = contextsIn(e)
		return true, err
	})
	return contexts, err
}

func contextsIn(e event) ([]apiv1.CodeContext, error) {
	if e.Type != "contexts" || slices.ContainsFunc(e.Contexts, func(c apiv1.CodeContext) bool {
		return !contextID.MatchString(c.ID) || !slices.Contains(Languages, c.Language) || len(c.Cwd) > maxCwdBytes
	}) {
		return nil, violation("impossible contexts")
	}
	return e.Contexts, nil
}
