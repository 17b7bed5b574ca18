package control

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var errWrongVolumePass = errs.New(errs.Unauthorized, "the volume's token is missing or wrong: connect to the volume again")

// volumePass is a pass for one volume's files. It is sealed and carries its holder, so that giving one out stores nothing. Clients
// keep it, which makes the JSON a stored format.
type volumePass struct {
	Project string           `json:"project"`
	Holder  store.PassHolder `json:"holder"`
}

// passName cannot be a secret's.
func passName(volume string) string { return "pass for " + volume }

// VolumePass returns a new one. It stands for the caller's token, and ends with that one's secret.
func (c *Control) VolumePass(ctx context.Context, nameOrID string) (string, error) {
	who, err := permit(ctx, apiv1.ScopeVolumesRead)
	if err != nil {
		return "", err
	}
	record, err := c.usableVolume(ctx, who, "volume", nameOrID)
	if err != nil {
		return "", err
	}
	return c.options.Vault.Seal(passName(record.ID), inJSON(volumePass{who.project.ID, who.holder()}))
}

// EnterByVolumePass is Enter for a request that has one, for the volume with that ID.
func (c *Control) EnterByVolumePass(ctx context.Context, id, sealed string) (_ context.Context, leave func(error), err error) {
	who := &caller{}
	conclude := func(outcome error) { c.recordRefusal(ctx, who.project.ID, who.token.ID, outcome) }
	defer func() { conclude(err) }()
	var pass volumePass
	if text, err := c.options.Vault.Open(passName(id), sealed); err != nil || json.Unmarshal([]byte(text), &pass) != nil {
		return nil, nil, c.limitGuesses(ctx, errWrongVolumePass)
	} else if err := c.identifyHolder(ctx, who, pass.Project, pass.Holder); err != nil {
		return nil, nil, c.limitGuesses(ctx, err)
	} else if err := c.attend(ctx, pass.Project); err != nil {
		return nil, nil, err
	}
	record, err := c.usableVolume(ctx, who, "volume", id)
	if err = firstError(c.limitRate(who), err); err != nil {
		return nil, nil, err
	}
	scopes := slices.DeleteFunc([]apiv1.Scope{apiv1.ScopeVolumesRead, apiv1.ScopeVolumesWrite}, func(s apiv1.Scope) bool { return who.require(s) != nil })
	who.admin, who.token.Grant.Scopes, who.token.Grant.Volumes = false, scopes, []string{record.Name}
	visiting, end, err := c.beginVisit(ctx, who.visit)
	if err != nil {
		return nil, nil, err
	}
	return context.WithValue(visiting, callerKey{}, who), func(outcome error) { conclude(outcome); end() }, nil
}
