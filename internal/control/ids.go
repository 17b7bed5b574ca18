package control

import (
	"strings"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// idKind is the prefix of an ID. The rest is a UUID of version 7, so that IDs sort by age.
type idKind string

const (
	sandboxID   idKind = "sbx_"
	operationID idKind = "op_"
	snapshotID  idKind = "snap_"
	processID   idKind = "proc_"
	terminalID  idKind = "term_"
	portID      idKind = "port_"
	projectID   idKind = "prj_"
	volumeID    idKind = "vol_"
	tokenID     idKind = "tok_"
	webhookID   idKind = "wh_"
	eventID     idKind = "evt_"

	codeContextID idKind = "ctx_"
)

const uuidLength = 36

func (k idKind) new() string { return string(k) + uuid.Must(uuid.NewV7()).String() }

func (k idKind) check(field, id string) error {
	if rest, ok := strings.CutPrefix(id, string(k)); !ok || len(rest) != uuidLength || uuid.Validate(rest) != nil {
		return errs.Field(field, "%.64q is not an ID: it must be %s and a UUID", id, k)
	}
	return nil
}

// checkSessionID takes a session of any kind.
func checkSessionID(field, id string) error {
	if terminalID.check(field, id) == nil || portID.check(field, id) == nil {
		return nil
	}
	return processID.check(field, id)
}
