package apiv1

import "time"

const (
	// DefaultProject is the one that the admin token acts in, unless a request has HeaderProject.
	DefaultProject = "default"
	// HeaderProject holds a project's name or ID.
	HeaderProject = "Hutch-Project"
)

// Scope is a kind of call that a token may make. None implies another.
type Scope string

// The scopes.
const (
	ScopeRead           Scope = "sandboxes:read"
	ScopeCreate         Scope = "sandboxes:create"
	ScopeManage         Scope = "sandboxes:manage"
	ScopeExec           Scope = "sandboxes:exec"
	ScopeRun            Scope = "run"
	ScopeFilesRead      Scope = "files:read"
	ScopeFilesWrite     Scope = "files:write"
	ScopeTemplatesRead  Scope = "templates:read"
	ScopeTemplatesWrite Scope = "templates:write"
	ScopeSecretsRead    Scope = "secrets:read"
	ScopeSecretsWrite   Scope = "secrets:write"
	ScopeSecretsUse     Scope = "secrets:use"
	ScopeVolumesRead    Scope = "volumes:read"
	ScopeVolumesWrite   Scope = "volumes:write"
	ScopeTokens         Scope = "tokens"
	ScopeAudit          Scope = "audit"
	ScopeWebhooks       Scope = "webhooks"

	// ScopeSelf is every token's, and ScopeAdmin the admin token's alone. Neither can be asked for.
	ScopeSelf  Scope = "self"
	ScopeAdmin Scope = "admin"
)

// Values lists the scopes that a token can be given.
func (Scope) Values() []Scope {
	return []Scope{
		ScopeRead, ScopeCreate, ScopeManage, ScopeExec, ScopeRun, ScopeFilesRead, ScopeFilesWrite, ScopeTemplatesRead,
		ScopeTemplatesWrite, ScopeSecretsRead, ScopeSecretsWrite, ScopeSecretsUse, ScopeVolumesRead, ScopeVolumesWrite, ScopeTokens, ScopeAudit,
		ScopeWebhooks,
	}
}

// The values of the detail "reason" in a refusal of a token.
const (
	ReasonMissingScope = "missing_scope"
	ReasonBeyondBounds = "beyond_bounds"
	ReasonTokenRevoked = "token_revoked"
	ReasonTokenRotated = "token_rotated"
)

// Bounds limit what a token's scopes reach. One that is left out is the minting token's; an empty list allows nothing.
type Bounds struct {
	Templates []string `json:"templates,omitzero" doc:"Names, with no tag."`
	Secrets   []string `json:"secrets,omitzero" doc:"Names."`
	Volumes   []string `json:"volumes,omitzero" doc:"Names."`
	SandboxID string   `json:"sandbox_id,omitempty" doc:"The token sees no other sandbox, and creates none."`

	VCPU      int `json:"vcpu,omitempty" doc:"The most that a sandbox may have, as are the next two."`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`

	Egress *EgressCeiling `json:"egress,omitempty" doc:"{} is no network."`
}

// EgressCeiling holds a token to policies that deny by default, and allow no more than this.
type EgressCeiling struct {
	Allow    []Destination `json:"allow,omitempty" doc:"Each of a policy's rules must be within one of these."`
	Profiles []string      `json:"profiles,omitempty"`
}

// CreateTokenRequest mints a token that is no wider than the caller's. Unknown keys are refused.
type CreateTokenRequest struct {
	Name      string   `json:"name,omitempty"`
	Scopes    []Scope  `json:"scopes"`
	ExpiresIn Duration `json:"expires_in,omitempty" doc:"30 days by default. It never outlasts the minting token."`
	Bounds    Bounds   `json:"bounds,omitzero"`
}

// RotateTokenRequest gives a token a new secret.
type RotateTokenRequest struct {
	Overlap Duration `json:"overlap,omitempty" doc:"How long the old secret goes on working: 7 days at most, and by default not at all."`
}

// Token describes one.
type Token struct {
	ID       string  `json:"id"`
	Name     *string `json:"name"`
	ParentID *string `json:"parent_id" doc:"Null if the admin token minted it."`
	State    string  `json:"state" doc:"active, expired or revoked."`
	Scopes   []Scope `json:"scopes"`
	Bounds   Bounds  `json:"bounds"`
	Secret   string  `json:"token,omitempty" doc:"The bearer. Only in the reply that makes it."`

	CreatedAt     time.Time  `json:"created_at"`
	ExpiresAt     time.Time  `json:"expires_at"`
	OverlapEndsAt *time.Time `json:"overlap_ends_at" doc:"When the secret before the last rotation stops working."`
	RevokedAt     *time.Time `json:"revoked_at"`
}

// Identity says who the caller is.
type Identity struct {
	Project Project `json:"project"`
	Token   *Token  `json:"token" doc:"Null for the admin token."`
}

// Project holds sandboxes, templates, secrets and tokens that no other project can see.
type Project struct {
	ID        string       `json:"id"`
	Name      string       `json:"name"`
	Quota     Quota        `json:"quota"`
	Usage     ProjectUsage `json:"usage"`
	CreatedAt time.Time    `json:"created_at"`
}

// Quota bounds a project's sandboxes together, in whatever state they are. 0 is no limit.
type Quota struct {
	Sandboxes int `json:"sandboxes,omitempty"`
	VCPU      int `json:"vcpu,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty" doc:"A snapshot counts with the disk of its sandbox."`
	Snapshots int `json:"snapshots,omitempty"`

	RequestsPerSecond int `json:"requests_per_second,omitempty" doc:"0 is the server's limit."`
}

// ProjectUsage is what counts against a Quota.
type ProjectUsage struct {
	Sandboxes int `json:"sandboxes"`
	Snapshots int `json:"snapshots"`
	Size
}

// CreateProjectRequest asks for a project. Unknown keys are refused.
type CreateProjectRequest struct {
	Name  string `json:"name" doc:"Up to 63 lower-case letters, digits and hyphens."`
	Quota Quota  `json:"quota,omitzero"`
}

// UpdateProjectRequest replaces all of a project's quota. Unknown keys are refused.
type UpdateProjectRequest struct {
	Quota *Quota `json:"quota"`
}
